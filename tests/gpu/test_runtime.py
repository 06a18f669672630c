"""The device, its memory and its failures; and the emulator's own checks."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensortach as tt
from tensortach.base.errors import DeviceError

CHECK = "from tensortach.backend import _core; _core.cuda.check()"


def test_bytes_come_back_as_they_went(core):
    values, back = np.arange(1000, dtype=np.float32), np.zeros(1000, np.float32)
    before = core.cuda.memory_in_use()
    buffer = core.cuda.Buffer(values.nbytes)
    assert core.cuda.memory_in_use() - before == 4000
    core.cuda.upload(buffer.address, values)
    core.cuda.download(back, buffer.address)
    np.testing.assert_array_equal(back, values)
    del buffer
    assert core.cuda.memory_in_use() == before


def test_page_locked_memory_may_change_once_it_is_uploaded():
    tt.wait_for_gpu()  # It makes the context current.
    driver, values = ctypes.CDLL("libcuda.so.1"), np.ones(2**22, np.float32)
    start = ctypes.c_void_p(values.ctypes.data)
    assert driver.cuMemHostRegister_v2(start, ctypes.c_size_t(values.nbytes), 0) == 0
    try:
        there = tt.Tensor.from_numpy(values).to("cuda")
        values[-1] = 2
        assert there[-1].item() == 1
    finally:
        assert driver.cuMemHostUnregister(start) == 0


@pytest.mark.parametrize("size", [2**45, 2**64 - 1])
def test_running_out_of_memory_leaves_the_gpu_usable(core, size):
    before = core.cuda.memory_in_use()
    with pytest.raises(MemoryError, match=f"GPU is out of memory: {size} bytes"):
        core.cuda.Buffer(size)
    assert core.cuda.memory_in_use() == before
    assert core.cuda.Buffer(8).address


def test_the_controls_reach_the_driver(emulator):
    assert tt.has_gpu()
    for control, call in [
        (tt.wait_for_gpu, "cuStreamSynchronize"),
        (tt.trim_gpu_pool, "cuMemPoolTrimTo"),
    ]:
        before = emulator.call_count(call)
        control()
        assert emulator.call_count(call) == before + 1


def test_the_manuals_example():
    page = (Path(__file__).parents[2] / "docs/gpu.md").read_text()
    exec(page.split("```python")[1].split("```")[0], names := {})
    assert names["on_gpu"].shape == (100, 16)


def test_a_forked_child_is_told_why_it_has_no_gpu():
    script = f"""{CHECK}
import os
held = _core.cuda.Buffer(8)
if os.fork() == 0:
    del held
    _core.cuda.Buffer(8)
os.wait()
_core.cuda.synchronize()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0
    assert "does not survive fork" in done.stderr


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("CUDA_VISIBLE_DEVICES", "", "cuInit gives CUDA error 100"),
        ("EMULATED_GPU_MAJOR", "7", "compute capability is 7.0, below 8.0"),
        ("EMULATED_GPU_DRIVER", "10020", "the driver is for CUDA 10.2"),
    ],
)
def test_a_gpu_that_cannot_serve_says_why(emulator, variable, value, cause):
    environment = {**os.environ, variable: value}
    done = subprocess.run([sys.executable, "-c", CHECK], capture_output=True, env=environment)
    assert cause in done.stderr.decode().splitlines()[-1]


def test_a_failed_call_is_named(core, emulator):
    emulator.fail_call("cuStreamSynchronize")
    with pytest.raises(DeviceError, match="cuStreamSynchronize gives CUDA error 701"):
        core.cuda.synchronize()
    core.cuda.synchronize()


def test_a_thread_keeps_the_context_that_it_chose(core, emulator):
    core.cuda.check()
    emulator.driver.cuCtxPushCurrent_v2(ctypes.c_void_p(1234))
    core.cuda.Buffer(8)
    current = ctypes.c_void_p()
    assert emulator.driver.cuCtxPopCurrent_v2(ctypes.byref(current)) == 0
    assert current.value == 1234


FOUND = [
    "",
    "no barrier since",
    "no barrier since",
    "32 of 64 threads reach __syncthreads",
    "no barrier since",
    "outside the 256 of shared memory",
    "store of 4 bytes",
    "load of 4 bytes",
    "misaligned",
    "do not reach one warp function together",
]


@pytest.mark.parametrize(("fault", "report"), list(enumerate(FOUND)))
def test_the_emulator_finds_planted_faults(core, emulator, fault, report):
    buffer, on_host = core.cuda.Buffer(16), np.zeros(1, np.float32)
    pointers = map(ctypes.c_void_p, (buffer.address, on_host.ctypes.data))
    emulator.driver.emulator_plant_fault(fault, *pointers)
    found = emulator.recover()
    assert report in found
    assert bool(found) == bool(report)
