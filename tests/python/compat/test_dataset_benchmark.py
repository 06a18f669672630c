"""Benchmarks over a data set, as a program written for them uses them."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import tensortach as tt
from onnx_graphs import graph_model
from tensortach import bench
from tensortach.base import cuda_driver
from tensortach.bench import BatchBenchmarkResult, BenchmarkResult, Framework

ROWS = np.arange(5, dtype=np.float32)[:, None] * np.ones(4, np.float32)


@pytest.fixture
def model(tmp_path):
    """Exported for a batch of 1."""
    graph = graph_model(["y = Gemm(x, w, b)"], shape=(1, 4), w=(4, 3), b=(3,))
    onnx.save(graph, path := tmp_path / "net.onnx")
    return str(path)


class Recorder(bench.BenchmarkRunner):
    batch_size, num_cores, device, framework = 2, 1, "cpu", Framework.unknown
    model = framework_info = package_versions = iterations = warmup_iterations = None
    framework_args = property(lambda self: {"mine": 1})
    inference_provider = bench.FrameworkInferenceProviderInfo(
        name="a", description="", device="cpu"
    )

    def __init__(self, iterations, warmup_iterations):
        self.iterations, self.warmup_iterations, self.seen = iterations, warmup_iterations, []

    def run_batch(self, batch, seconds=1.0):
        (rows,) = batch.values()
        self.seen.append(rows[:, 0].tolist())
        return BatchBenchmarkResult.from_result(seconds, len(rows))


def test_the_summary():
    result = BenchmarkResult.from_results([float(s) for s in range(100, 0, -1)], batch_size=4)
    fields = result.dict()
    assert [fields[f"batch_times_median_{p}"] for p in (90, 95, 99)] == [45.5, 48, 50]
    assert [fields[f"batch_times_p{p}"] for p in (90, 95, 99)] == [90, 95, 99]
    assert (result.batch_times_mean, result.batch_times_median) == (50.5, 50.5)
    assert result.batch_times_std == pytest.approx((9999 / 12) ** 0.5)
    assert (result.items_per_second, result.ms_per_item) == (400 / 5050, 12625)
    assert BenchmarkResult.from_results([2.0, 1.0], 1).batch_times_median_90 == 1
    with pytest.raises(TypeError, match="batch_size"):
        BenchmarkResult.from_results([1.0])
    for times, size, named in (
        ([], 1, "results"),
        ([0.0], 1, "batch_time"),
        ([1], 0, "batch_size"),
    ):
        with pytest.raises(ValueError, match=named):
            BenchmarkResult.from_results(times, size)


def as_loader(rows):
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.tensor(rows)), 3)


@pytest.mark.parametrize(
    "form", [np.copy, list, iter, as_loader, lambda rows: [{"x": row} for row in rows]]
)
def test_a_runner_of_the_users(form, capsys):
    runner = Recorder(0, 1)
    result = runner.run(form(ROWS), "mine", {}, True, seconds=0.5)
    assert runner.seen == [[0, 1], [0, 1], [2, 3], [4, 0]]
    assert (result.num_batches, result.items_per_second) == (3, 4)
    assert "mine: 4/4" in capsys.readouterr().err
    runner = Recorder(3, 1)
    assert len(list(runner.run_iter(form(ROWS)))) == 3
    assert runner.seen == [[0, 1], [2, 3], [4, 0], [1, 2]]
    assert runner.benchmark_config.framework_args == {"mine": 1}


def test_a_label_is_left_out_only_if_the_model_has_no_input_for_it(model):
    labelled = torch.utils.data.TensorDataset(torch.tensor(ROWS), torch.arange(5))
    for source in (model, torch.nn.Linear(4, 3)):
        runner = bench.RuntimeBenchmarkRunner(source, 5)
        ((rows,),) = (batch.values() for batch in runner.load_data(labelled))
        np.testing.assert_array_equal(rows, ROWS)
        assert runner.run(labelled).num_items == 5
    (batch,) = bench.RuntimeBenchmarkRunner(lambda x, length: x, 5).load_data(labelled)
    assert len(batch) == 2


def test_an_own_load_data_is_gone_round():
    runner = Recorder(3, 0)
    runner.load_data = lambda data, step: ({"x": data[at : at + 1]} for at in range(0, 5, step))
    runner.run(ROWS, load_data_kwargs={"step": 3})
    assert runner.seen == [[0], [3], [0]]
    with pytest.raises(TypeError, match="abstract"):
        bench.BenchmarkRunner()


@pytest.mark.parametrize(
    ("source", "framework", "provider", "expected", "runtime"),
    [
        (None, None, None, "onnx", "onnxruntime"),
        (None, "openvino", None, "openvino", "openvino"),
        (None, Framework.tensortach, "CPUExecutionProvider", "tensortach", "tensortach"),
        (None, None, "numpy", "unknown", "numpy"),
        (torch.nn.Linear(4, 3), None, None, "pytorch", "torch"),
        (tt.MLP([4, 3]), None, None, "tensortach", "tensortach"),
        (np.tanh, None, None, "unknown", "python"),
    ],
)
def test_save_load_and_rerun(source, framework, provider, expected, runtime, model, tmp_path):
    source, first, second = source or model, tmp_path / "new" / "1.json", tmp_path / "2.json"
    bench.save_benchmark_results(
        source, ROWS, 2, 0, 1, framework, provider, save_path=first, framework_args={"threads": 1}
    )
    bench.load_and_run_benchmark(source, ROWS, first.read_text(), second)
    info, again = map(bench.load_benchmark_info, (first, str(second)))
    assert (info.framework, info.benchmark.num_items, info.config.num_cores) == (expected, 6, 1)
    assert info.config.inference_provider.description == f"{runtime} on the CPU"
    assert again.config == info.config


def test_run_batch_takes_a_batch_of_the_users_and_leaves_their_logging(model, monkeypatch, capfd):
    monkeypatch.setattr(logging.root, "handlers", [])
    runner = bench.RuntimeBenchmarkRunner(onnx.load(model), framework_args={"precision": "int8"})
    assert [runner.run_batch(b).batch_size for b in (ROWS, {"x": ROWS[:2]})] == [5, 2]
    assert runner.framework_info.inference_providers[0].properties["precision"] == "int8"
    assert (logging.root.handlers, capfd.readouterr().err) == ([], "")


def test_files_as_people_save_them(model, tmp_path, capsys):
    info = bench.save_benchmark_results(model, None, 1, 2, 0, "onnx")
    text, path = capsys.readouterr().out, tmp_path / "saved.json"
    extended = text.replace("{\n", '{"extra": 1,\r\n').replace(
        'versions": {"extra": 1,', 'versions": {'
    )
    extended = extended.replace('properties": {"extra": 1,', 'properties": {')
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(extended.encode(encoding))
        assert bench.load_benchmark_info(path) == info
    assert bench.load_benchmark_info("\ufeff" + text) == info
    foreign = json.dumps(json.loads(text) | {"framework": "deepsparse"})
    assert bench.load_benchmark_info(foreign).framework is Framework.deepsparse
    with pytest.raises(ValueError, match="cannot run the framework 'deepsparse'"):
        bench.load_and_run_benchmark(model, None, foreign)
    for content, message in ((text[:200], "is cut off"), ("{}", "is not a benchmark's result")):
        path.write_text(content)
        with pytest.raises(ValueError, match=f"saved.json {message}"):
            bench.load_benchmark_info(path)


def test_the_command(exit_status, model, tmp_path, capsys):
    assert (
        exit_status("bench", "--show-progress", "--model", str(tmp_path), "--batch-size", "8") == 0
    )
    out, err = capsys.readouterr()
    assert (json.loads(out)["benchmark"]["num_batches"], "13/13" in err) == (13, True)
    (tmp_path / "samples").mkdir()
    for index, row in enumerate(ROWS):
        np.savez(f"samples/{index}.npz", row)
    flags = "--data samples --iterations 7 --warmup-iterations 2 --framework onnx --provider cpu"
    flags += " --device cpu --save-path out.json --show-progress False"
    assert exit_status("bench", "--model", model, *flags.split()) == 0
    assert capsys.readouterr() == ("", "")
    assert bench.load_benchmark_info("out.json").benchmark.num_batches == 7


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--framework caffe", "unknown framework 'caffe'"),
        ("--provider tpu", "unknown provider 'tpu'"),
        ("--provider cpu --device gpu", "does not run on device"),
        ("--device gpu", "no usable GPU"),
        ("--batch-size 0", "batch_size"),
        ("--precision int4", "unknown precision"),
        ("--model absent.onnx", "absent.onnx"),
        ("--model zoo:cv/mobilenet", "June 2025"),
        ("--data wide.npy", "wide.npy has shape (2, 5)"),
        ("--save-path net.onnx", "it is an input"),
    ],
)
def test_bad_input_keeps_the_earlier_file(flags, message, exit_status, model, capsys, monkeypatch):
    monkeypatch.setattr(cuda_driver, "_LIBRARY", "libabsent.so")
    cuda_driver._driver.cache_clear()
    np.save("wide.npy", np.ones((2, 5)))
    Path("earlier.json").write_text(earlier := '{"package_versions": {}}')
    assert (
        exit_status("bench", "--model", model, "--save-path", "earlier.json", *flags.split()) == 2
    )
    assert message in capsys.readouterr().err
    assert Path("earlier.json").read_text() == earlier


def test_every_export_is_there_and_pydantic_waits_until_it_is_needed():
    assert all(hasattr(bench, name) for name in bench.__all__)
    code = "import sys, tensortach.bench, tensortach.cli\n"
    code += "print({'pydantic', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_batch_that_comes_round_again_has_its_own_values():
    seen = set()

    def model(x):
        seen.add(float(x[0, 0]))
        x *= 2

    bench.RuntimeBenchmarkRunner(model, 2, warmup_iterations=3).run(np.ones((2, 3), np.float32))
    assert seen == {1}
