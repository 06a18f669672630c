"""Races and profiles of modules, callables and users' runtimes; and what a survey measures."""

import json
import os
import shutil
import subprocess
import sys
import time
import types
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import race_helpers as helpers
import tensortach as tt
import torch_models
from onnx_graphs import graph_model, normal_rows
from race_helpers import FakeClock, Workload, by_name, quick_race
from tensortach import bench
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.measure import metrics
from tensortach.measure.loop import BlockOptions
from tensortach.measure.memory import load_and_track
from tensortach.measure.task import MetricsRequest, Task
from tensortach.measure.workload_runner import WorkloadRunner
from tensortach.models.loading import load_model
from tensortach.racing.candidates import choose_candidates
from tensortach.racing.model_converter import ModelConverter
from tensortach.racing.operators import profile_operators
from tensortach.racing.race import run_race
from tensortach.report.operators import print_profile
from tensortach.report.race import print_race
from tensortach.runtimes import RUNTIMES

MODELS = Path(torch_models.__file__)
MINILM = "hf:Xenova/all-MiniLM-L6-v2"


def test_a_module_in_a_file_races_on_every_runtime():
    record = quick_race(f"{MODELS}:TwoInputs", precisions=["float32"], shapes=["input_ids=1x12"])
    rows = by_name(record)
    assert record["verdicts"][0]["reference"] == "torch float32"
    assert {name: (row["status"], row["in_process"]) for name, row in rows.items()} == {
        f"{runtime} float32": ("ok", False)
        for runtime in ("tensortach", "onnxruntime", "openvino", "torch")
    }
    assert max(row["error"]["relative"] for row in rows.values()) < 1e-5
    inputs = load_model(torch_models.TwoInputs()).rows.arrays
    assert (inputs["input_ids"].max(), inputs["attention_mask"].min()) == (49, 1)


def test_a_module_that_cannot_be_sent_is_measured_here_and_left_as_it_was(capsys):
    class Local(torch.nn.Sequential):
        pass

    torch.manual_seed(0)
    module = Local(torch.nn.Linear(16, 32), torch.nn.BatchNorm1d(32), torch.nn.Linear(32, 4))
    module[2].eval()
    x = torch.randn(50, 16)
    labels = Local(*module[:1], *module[2:])(x).argmax(1).numpy()
    labels[:10] = (labels[:10] + 1) % 4
    threads, cpus = torch.get_num_threads(), os.sched_getaffinity(0)
    torch.set_num_threads(3)
    try:
        record = quick_race(
            module, x, [2], ["torch"], survey=MetricsRequest(idle_s=0.001), labels=labels
        )
        assert (torch.get_num_threads(), os.sched_getaffinity(0)) == (3, cpus)
    finally:
        torch.set_num_threads(threads)
    assert [part.training for part in module] == [True, True, False]
    assert (type(module[0]), module[0].weight.dtype) == (torch.nn.Linear, torch.float32)
    rows = record["measurements"]
    assert [(row["precision"], row["threads"], row["in_process"]) for row in rows] == [
        (precision, 1, True) for precision in ("float32", "bfloat16", "int8")
    ]
    assert (rows[0]["accuracy"], rows[0]["cost"]["macs"]) == (0.8, 2 * (16 * 32 + 32 * 4))
    assert all(1e-4 < row["error"]["relative"] < 0.05 for row in rows[1:])
    print_race(json.loads(json.dumps(record)))
    printed = " ".join(capsys.readouterr().out.split())
    assert "torch was measured in the calling process" in printed
    assert "load 1st call after idle memory CPU" in printed
    assert " 80.0%" in printed


def test_a_callable_gets_its_inputs_by_name_or_position():
    def model(a, scale=2.0, *, b):
        assert (a.dtype, a.shape, b.shape, scale) == (np.float64, (4, 3), (4, 1), 2.0)
        return {"sum": a + b}

    record = quick_race(model, {"b": np.ones((9, 1)), "a": np.ones((9, 3))}, [4])
    (row,) = record["measurements"]
    assert (row["name"], row["status"], row["threads"]) == ("python float32", "ok", None)
    with pytest.raises(InputError, match="give --shape"):
        bench.race(model)


@pytest.mark.parametrize("kind", ["numpy", "torch", "module"])
@pytest.mark.parametrize("factor", [1, 2])
def test_a_model_that_writes_to_its_input_is_timed_on_the_same_values(kind, factor):
    seen = set()

    class Scale(torch.nn.Module):
        def forward(self, x):
            seen.add(float(x[0, 0]))
            x *= factor
            return x

    x = np.full((4, 3), 5, np.float32)
    model, data = (Scale(), x) if kind == "module" else (Scale().forward, x)
    loaded = load_model(model, torch.tensor(data) if kind == "torch" else data)
    seen.clear()
    record = run_race(loaded, [1], 1, [], helpers.QUICK)
    assert (seen, record["measurements"][0]["status"]) == ({5}, "ok")
    assert any("writes to its input" in note for note in record["notes"]) == (factor == 2)


def test_a_lazy_module_needs_a_shape_and_then_counts():
    with pytest.raises(InputError, match="give --shape"):
        bench.count(torch.nn.LazyLinear(3))
    assert bench.count(torch.nn.LazyLinear(3), shapes="2x6").macs == 36


def test_our_transformer_races_at_every_precision():
    rows = by_name(quick_race(tt.Transformer(50, 16, 2, 1, 32, 8), runtimes=["tensortach"]))
    assert [row["status"] for row in rows.values()] == ["ok"] * 3


def test_a_registered_runtime_races_and_is_checked(monkeypatch):
    monkeypatch.setitem(RUNTIMES, "reference", None)

    def load(path, precision, threads, device):
        evaluator = pytest.importorskip("onnx.reference").ReferenceEvaluator(path)
        return lambda feed: evaluator.run(None, feed)

    bench.register_runtime("reference", load)
    row = by_name(quick_race(tt.MLP([4, 3]), runtimes=["reference"]))["reference float32"]
    assert (row["status"], row["error"]["top1_agreement"]) == ("ok", 1)
    with pytest.raises(InputError, match="not a built-in one"):
        bench.register_runtime("torch", load)


def test_loaders_of_one_name_are_told_apart_by_their_files(tmp_path):
    """The verdict and the export find a candidate by its name."""
    for name, factor in (("right", 1), ("wrong", 2)):
        (tmp_path / f"{name}.py").write_text(
            "from onnx.reference import ReferenceEvaluator\n"
            "def load(path, **settings):\n"
            "    run = ReferenceEvaluator(path).run\n"
            f"    return lambda feed: {factor} * run(None, feed)[0]\n"
        )
    right, wrong = (f"{tmp_path / name}.py:load" for name in ("right", "wrong"))
    rows = by_name(quick_race(tt.MLP([4, 3]), runtimes=[right, wrong]))
    errors = [rows[f"{name} float32"]["error"]["relative"] for name in (right, wrong)]
    assert errors == pytest.approx([0, 1], abs=1e-5)
    assert [c.name for c in choose_candidates([right, right], None)] == ["load float32"]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (f"{MODELS}", "name what to take"),
        (f"{MODELS}:absent", "has no 'absent'"),
        ("absent.py:model", "no such Python file"),
        (f"{MODELS}:Block", "raises TypeError"),
        ("hf:owner", "not of the form"),
        ("hf:owner/name/pytorch_model.bin", "not an .onnx file"),
        ("zoo:cv/classification", "deprecated in June 2025"),
        ("model.pt", "never unpickled: give a PyTorch module as file.py:attribute"),
    ],
)
def test_a_model_that_cannot_be_had_is_named(model, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({}, "model.pt")
    with pytest.raises(InputError, match=cause):
        bench.race(model)


def test_a_hub_model_with_external_data(tmp_path, monkeypatch):
    (remote := tmp_path / "remote/fp32").mkdir(parents=True)
    graph = graph_model(["y = MatMul(x, w)"], w=(4, 300))
    onnx.save(graph, remote / "net.onnx", save_as_external_data=True, location="net.data")

    def download(repository, file, local_dir=None):
        path = (local_dir or tmp_path / "cache") / file
        path.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copy if local_dir else os.symlink)(remote.parent / file, path)
        return str(path)

    hub = types.SimpleNamespace(
        hf_hub_download=download,
        list_repo_files=lambda repository: ["README.md", "fp32/net.onnx", "fp32/net.data"],
        try_to_load_from_cache=lambda repository, file: None,
    )
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    monkeypatch.setenv("TENSORTACH_HOME", str(tmp_path / "home"))
    assert bench.count("hf:owner/name").params == 1200


def test_a_crash_while_preparing_stays_in_its_worker(tmp_path):
    loaded = load_model(tt.MLP([2, 2]))
    with pytest.raises(UnsupportedModelError, match="signal 11"):
        ModelConverter(loaded, 1, 1, "cpu", tmp_path).isolate(helpers.segfault)


def test_a_scaled_pipeline_on_mnist_is_not_recommended_at_a_bad_int8(tmp_path, mnist):
    from skl2onnx import to_onnx
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    pixels, labels = mnist
    digits = (pixels / 255).astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), MLPClassifier((32,), max_iter=5, random_state=0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pipeline.fit(digits, labels + 100)
    onnx.save(to_onnx(pipeline, digits[:1]), tmp_path / "model.onnx")
    data = {"X": digits, "y": labels + 100}
    record = quick_race(tmp_path / "model.onnx", data, [100], ["tensortach"], ["float32", "int8"])
    rows, (verdict,) = by_name(record), record["verdicts"]
    assert rows["tensortach int8"]["error"]["top1_agreement"] < 0.99
    assert list(verdict["rejected"]) == ["tensortach int8"]
    assert verdict["recommended"].endswith("float32")
    expected = pipeline.score(digits, labels + 100)
    assert rows["tensortach float32"]["accuracy"] == pytest.approx(expected, abs=1e-3)


def test_hot_calls_cold_calls_the_load_and_the_first_call_are_apart():
    clock = FakeClock()

    class Drowsy(Workload):
        last_ns = None

        def load(self):
            clock.advance(2)

        def function(self):
            is_first = self.last_ns is None
            is_cold = not is_first and clock.now_ns - self.last_ns >= 50e6
            clock.advance(0.3 if is_first else 0.005 if is_cold else 0.001)
            self.last_ns = clock.now_ns

    runner = WorkloadRunner(Task(Drowsy), BlockOptions(), clock)
    runner.load()
    assert set(runner.block()) == {0.001}
    assert runner.measure_metrics().startup_s == {"load": 2, "first_call": 0.3}
    cold = Drowsy()
    cold.function()
    idle = metrics.time_after_idle(cold.function, (), 0.05, clock, clock.advance)
    assert (set(idle["samples_s"]), idle["latency_s"]["median"]) == ({0.005}, 0.005)


@pytest.mark.parametrize("ones", [np.ones, torch.ones])
def test_memory_that_a_call_fills_and_frees_is_its_peak(ones):
    workload = Workload()
    workload.function = lambda: ones(2**25, dtype=float).sum()
    memory = load_and_track(workload, "cpu").memory
    assert memory["call_peak_bytes"] == pytest.approx(2**28, rel=0.05)
    assert memory["peak_bytes"] == pytest.approx(2**28, rel=0.05)


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino", "torch"])
def test_operators_have_common_names(runtime, tmp_path, capsys):
    lines = ["c = Conv(x, w)", "p = MaxPool<kernel_shape=[2, 2]>(c)", "y = MatMul(p, m)"]
    model = tmp_path / "model.onnx"
    onnx.save(graph_model(lines, (1, 16, 35, 35), w=(32, 16, 3, 3), m=(32, 64)), model)
    if runtime == "torch":
        nn = torch.nn
        layers = nn.Conv2d(16, 32, 3), nn.MaxPool2d(2, 1), nn.Linear(32, 64)
        model = nn.Sequential(*layers)
    profile = profile_operators(load_model(model, normal_rows(1, 16, 35, 35)), runtime)
    found = {operator["name"]: operator for operator in profile["operators"]}
    assert [found[name]["count"] for name in ("Conv", "Pooling", "MatMul")] == [1, 1, 1]
    assert found["Conv"]["flops"] == 2 * 32 * 33 * 33 * 16 * 9
    assert found["MatMul"]["flops_per_s"] == 2 * 32**3 * 64 / found["MatMul"]["seconds"]
    assert sum(operator["share"] for operator in found.values()) == pytest.approx(1)
    print_profile(profile)
    assert "Call overhead: " in " ".join(capsys.readouterr().out.split())


def test_our_engine_is_profiled_by_layer_and_by_operation():
    (layers,) = profile_operators(load_model(tt.MLP([64, 32, 8])), precision="int8")["operators"]
    assert (layers["name"], layers["count"], len(layers["parts"])) == ("MatMul", 2, 2)
    operators = profile_operators(load_model(tt.Transformer(50, 16, 2, 1, 32, 8)))["operators"]
    assert {"MatMul", "Attention", "Normalization", "Gather"} <= {op["name"] for op in operators}


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("model", "shape", "flops"),
    [
        (MINILM, "input_ids=1x128", 2_868_903_936),
        (f"{MODELS}:resnet18", "1x3x224x224", 3_628_146_688),
    ],
)
def test_real_models_from_the_command_line(model, shape, flops):
    def run(*words):
        command = [sys.executable, "-m", "tensortach", *words, model, "--shape", shape, "--json"]
        start = time.monotonic()
        record = json.loads(subprocess.check_output(command))
        print(*words, model, f"{time.monotonic() - start:.0f} s")
        return record

    rows = by_name(run("race"))
    for name in ("onnxruntime float32", "onnxruntime int8", "openvino float32", "openvino int8"):
        assert (rows[name]["status"], rows[name]["cost"]["flops"]) == ("ok", flops)
    assert rows["openvino float32"]["error"]["relative"] < 1e-4
    operators = run("profile")["operators"]
    assert sum(operator["flops"] or 0 for operator in operators) == flops


@pytest.mark.downloads
@pytest.mark.parametrize("file", ["", "/onnx/model_quantized.onnx"])
def test_generated_inputs_for_minilm(file):
    inputs = load_model(MINILM + file, shapes="input_ids=1x128").rows.arrays
    assert {array.shape[1:] for array in inputs.values()} == {(128,)}
    assert 0 <= inputs["input_ids"].min() < 30_000 < inputs["input_ids"].max() < 30_522
    assert (inputs["attention_mask"].min(), inputs["token_type_ids"].max()) == (1, 0)


@pytest.mark.downloads
def test_minilm_past_its_positions_is_never_ranked():
    with pytest.raises(InputError, match=r"\[onnxruntime\] .*/Add_1.*\[openvino\] .*/Add_1"):
        quick_race(MINILM, precisions=["float32"], shapes="input_ids=1x513")
