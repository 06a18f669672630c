"""GPU regions, their track in the trace, and the GPU's memory."""

import ctypes
import io
import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import tensortach as tt
from profiling_helpers import calls_by_path
from tensortach.base.errors import DeviceError

WAITS = ("cuEventSynchronize", "cuStreamSynchronize", "cuCtxSynchronize")


@pytest.fixture
def x():
    return tt.Tensor(np.ones((24, 24), np.float32)).to("cuda")


def profile_of(x, calls=3, **options):
    profiler = tt.Profiler(**options)
    with tt.Timer(profiler, "outer"), tt.Timer(profiler, "step"):
        for _ in range(calls):
            x @ x
    return profiler


def test_the_gpus_time_is_kept_apart_from_the_hosts(x):
    profiler = profile_of(x)
    assert calls_by_path(profiler) == {"outer": 1, "outer/step": 1, "outer/step/gpu: matmul": 3}
    outer, step, kernel = map(profiler.get, ("outer", "step", "gpu: matmul"))
    assert outer.gpu_s == step.gpu_s == kernel.gpu_s == kernel.total_s > 0
    assert step.self_s == step.total_s
    assert kernel.flops == 3 * 2 * 24**3
    profiler.print_summary(table := io.StringIO())
    assert "GFLOP/s    GPU\n" in table.getvalue()
    assert table.getvalue().splitlines()[-1].split()[:4] == ["gpu:", "matmul", "3", "100%"]


def test_nothing_waits_for_a_kernel(x, emulator):
    profiler = profile_of(x, 1)
    before = [emulator.call_count(name) for name in WAITS]
    with tt.Timer(profiler, "more"):
        for _ in range(20):
            x @ x
    assert [emulator.call_count(name) for name in WAITS] == before
    assert profiler.get("gpu: matmul").calls == 21


FIRST_CALLS = """
import sys, numpy as np, tensortach as tt
x = tt.Tensor(np.ones((8, 8), np.float32), device="cuda")
with tt.Timer(profiler := tt.Profiler(), "first"):
    {}
profiler.save_trace(sys.argv[1])
print(profiler.get("first").gpu_s)
"""


@pytest.mark.parametrize(
    "statement",
    [
        "x @ x",
        "tt.MLP([8, 136, 2]).cuda()(x, 'float16')",
        "tt.MLP([8, 2]).cuda().fit(x, [0, 1] * 4, 1)",
    ],
)
def test_loading_code_is_not_gpu_time(emulator, tmp_path, statement):
    """Each load of a module, of cuBLASLt or of its heuristics takes 1,000 s on the GPU's clock."""
    command = [sys.executable, "-c", FIRST_CALLS.format(statement), tmp_path / "trace.json"]
    printed = subprocess.check_output(
        command, env=os.environ | {"EMULATED_GPU_LOAD_SECONDS": "1000"}
    )
    assert float(printed) < 500
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = {event["name"]: event["dur"] for event in events if event["name"].startswith("gpu: ")}
    spans.pop("gpu: train_step", None)  # It encloses other spans.
    assert max(spans.values()) < 500e6


def test_the_emulator_stamps_an_event_at_once_on_an_idle_stream(x, emulator):
    driver, events = emulator.driver, [ctypes.c_void_p() for _ in range(2)]
    tt.wait_for_gpu()
    for event in events:
        assert driver.cuEventCreate(ctypes.byref(event), 0) == 0
        assert driver.cuEventRecord(event, None) == 0
        time.sleep(0.02)
    tt.wait_for_gpu()
    milliseconds = ctypes.c_float()
    assert driver.cuEventElapsedTime_v2(ctypes.byref(milliseconds), *events) == 0
    assert milliseconds.value > 10


def test_no_event_is_recorded_while_nobody_watches(x, emulator):
    before = emulator.call_count("cuEventRecord")
    assert calls_by_path(profile_of(x, kernels=False)) == {"outer": 1, "outer/step": 1}
    x @ x
    assert emulator.call_count("cuEventRecord") == before


def test_more_kernels_than_events_are_all_counted(x):
    assert profile_of(x[:1, :1], 1100).get("gpu: matmul").calls == 1100


def test_the_trace_has_a_track_for_the_gpu(x, tmp_path):
    profile_of(x).save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (track,) = (event for event in events if event["ph"] == "M")
    assert track["args"] == {"name": "GPU stream 0"}
    kernels = [event for event in events if event["ph"] == "X" and event["tid"] == track["tid"]]
    assert [event["name"] for event in kernels] == ["gpu: matmul"] * 3
    (step,) = (event for event in events if event["name"] == "step")
    assert step["ts"] < kernels[0]["ts"] < kernels[1]["ts"] < step["ts"] + 60e6


def test_a_profiler_may_be_reset_or_dropped_with_kernels_under_way(x):
    profile_of(x)
    profiler = profile_of(x)
    with tt.Timer(profiler, "open"):
        profiler.reset()
        x @ x
    assert calls_by_path(profiler) == {"open": 1, "open/gpu: matmul": 1}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_the_parents_kernels_alone(x):
    profiler = profile_of(x)
    if not (child := os.fork()):
        os._exit(len(profiler.tree()))
    assert os.waitpid(child, 0)[1] == 0
    assert profiler.get("gpu: matmul").calls == 3


def test_an_event_that_fails_is_an_error_and_the_next_region_works(x, emulator):
    emulator.fail_call("cuEventRecord")
    with pytest.raises(DeviceError, match="cuEventRecord"):
        profile_of(x)
    assert profile_of(x).get("gpu: matmul").calls == 3


def test_the_tracker_sees_the_pool():
    with tt.MemoryTracker() as tracker:
        tt.Tensor(np.zeros(1000, np.float32)).to("cuda")
        kept = tt.Tensor(np.zeros(10, np.float32)).to("cuda")
    assert tracker.report()["parts"]["gpu"] == {"peak_bytes": 4000, "current_bytes": 40}
    assert kept.device == "cuda"
