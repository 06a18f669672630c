"""Our engine in `race`, `profile` and `benchmark`, on the GPU."""

import json

import numpy as np
import pytest

import tensortach as tt

pytest.importorskip("pydantic")

from tensortach import bench
from tensortach.base.errors import InputError
from tensortach.measure.schedule import Plan
from tensortach.measure.task import MetricsRequest
from tensortach.models.eager import ModelFunction
from tensortach.models.loading import load_model
from tensortach.racing.candidates import choose_candidates
from tensortach.racing.race import run_race
from tensortach.runtimes.adapter import Setup
from tensortach.runtimes.callables import CallableSession

STAGES = {"to_gpu", "compute", "to_cpu"}


def small_module():
    return tt.nn.Sequential(tt.Linear(4, 8), tt.GELU(), tt.Linear(8, 3))


def test_a_race_has_our_rows_with_their_stages_and_leaves_the_model_where_it_was():
    model = small_module().to("cuda")
    entries = choose_candidates(["tensortach"], None, "cuda")
    plan = Plan(processes=1, min_processes=1, rounds=2)
    rows = run_race(load_model(model), [2], 1, entries, plan, MetricsRequest("cuda"))[
        "measurements"
    ]
    assert [(row["precision"], row["device"], row["status"]) for row in rows] == [
        ("float32", "cuda", "ok"),
        ("float16", "cuda", "ok"),
    ]
    assert all(set(row["stages_s"]) == STAGES for row in rows)
    assert 0 < rows[1]["error"]["relative"] < 4e-3
    assert {parameter.device for parameter in model.parameters()} == {"cuda"}


@pytest.mark.parametrize("make", [lambda: tt.MLP([4, 8, 3]), small_module])
def test_benchmark_finds_the_models_device(make):
    results = bench.benchmark(make().to("cuda"), np.ones((2, 4), np.float32), num_runs=2)
    assert (results["device"], results["flops"]) == ("cuda", 4 * 8 + 8 * 3)
    timing, memory = results["timing"]["batch_size_2"], results["memory"]["batch_size_2"]
    assert set(timing) == {"cpu_to_gpu", "on_device_inference", "gpu_to_cpu", "total"}
    assert memory["source"] == "tensortach's GPU pool"
    assert memory["max_inference_bytes"] >= memory["pre_inference_bytes"] + 2 * (4 + 3) * 4


def test_benchmark_times_a_function_on_the_gpu_only_if_it_may_wait():
    model, x = small_module().to("cuda"), np.ones((2, 4), np.float32)
    with pytest.raises(InputError, match="lie on a GPU: pass get_device_fn"):
        bench.benchmark(lambda x: model(x), x, num_runs=2)
    results = bench.benchmark(lambda x: model(x), x, num_runs=2, get_device_fn=lambda _: "cuda")
    assert results["device"] == "cuda"


def test_a_functions_tensors_on_the_gpu_are_read_only_if_it_is_waited_for():
    model, feed = (
        ModelFunction(lambda x: tt.Tensor(x).cuda() + 1),
        {"x": np.ones((1, 2), np.float32)},
    )
    waiting, hasty = (CallableSession(model, Setup(device=device)) for device in ("cuda", "cpu"))
    function, arguments = waiting.bind(feed)
    assert waiting.outputs(function(*arguments))[0].tolist() == [[2, 2]]
    with pytest.raises(InputError, match="only --device cuda waits"):
        hasty.outputs(function(*arguments))


def test_profile_gives_the_kernels_time(exit_status, capsys):
    tt.MLP([4, 8, 3]).save("model.safetensors")
    arguments = "model.safetensors", "--device", "cuda", "--runtime", "tensortach", "--json"
    assert exit_status("profile", *arguments) == 0
    profile = json.loads(capsys.readouterr().out)
    assert profile["measurement"]["device"] == "cuda"
    assert [operator["name"] for operator in profile["operators"]] == ["MatMul"]


def test_info_names_the_card(exit_status, capsys):
    assert exit_status("info") == 0
    assert " GiB, " in capsys.readouterr().out
