"""`Benchmark` and its building blocks, as a program written for them uses them."""

import numpy as np
import onnx
import pytest
import torch

import tensortach as tt
from onnx_graphs import assert_within_1e5, normal_rows
from tensortach import bench
from tensortach.base import cuda_driver
from tensortach.bench import FACTORY, Backends, Benchmark, backend
from tensortach.compat.enot_lite import benchmark as side_by_side

MLP, X = tt.MLP([8, 16, 3]), normal_rows(4, 8)
ON_CPU = "OrtCpuBackend OrtOpenvinoFloatBackend OrtOpenvinoInt8Backend TensortachCpu TorchCpu"


@pytest.fixture
def given(tmp_path, monkeypatch):
    monkeypatch.setattr(FACTORY, "_builders", dict(FACTORY._builders))
    MLP.to_onnx(path := tmp_path / "model.onnx")
    return {
        "batch_size": 4,
        "onnx_model": str(path),
        "onnx_input": {"x": X},
        "torch_model": torch.nn.Linear(8, 3),
        "torch_input": torch.tensor(X),
        "warmup": 1,
        "repeat": 2,
        "number": 3,
    }


class Failing(bench.BackendRunner):
    def __init__(self, error):
        self.error = error

    def run(self):
        raise self.error


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine without a GPU")
def test_all_backends(given, capsys, monkeypatch):
    monkeypatch.setattr(cuda_driver, "_LIBRARY", "libabsent.so")
    cuda_driver._driver.cache_clear()
    benchmark = Benchmark(**given)
    benchmark.run()
    benchmark.print_results()
    ran = {name: result for name, result in benchmark.results.items() if result}
    assert (" ".join(ran), len(benchmark.failures)) == (ON_CPU, 6)
    for rate, per_sample, mean, _ in ran.values():
        assert (rate, per_sample) == (4000 / mean, mean / 4)
    out = capsys.readouterr().out
    assert "FPS  normalized time per sample (ms)  mean time per batch (ms)  stdev (ms)" in out
    assert "OrtCudaBackend failed: device 'cuda' was asked for" in out
    only_torch = Benchmark(**given | {"onnx_model": None, "repeat": 1}, backends=Backends.CPU)
    only_torch.run()
    assert {name: result[3] for name, result in only_torch.results.items()} == {"TorchCpu": 0}


def test_overrides_are_called_with_the_threads_that_were_asked_for(given):
    seen = []

    class Onnx(bench.EnotBackendRunner):
        def backend_run(self, backend, onnx_input):
            assert onnx_input is given["onnx_input"]
            assert_within_1e5(super().backend_run(backend, onnx_input)[0], MLP(X))
            seen.append(backend._session.read_back().threads)
            if type(backend).__name__ == "OrtCpuBackend":
                assert backend._session._session.get_session_options().inter_op_num_threads == 2

    class Torch(bench.TorchCpuRunner):
        def torch_run(self, model, inputs):
            assert (model.training, torch.is_grad_enabled()) == (False, False)
            seen.append(torch.get_num_threads())

    benchmark = Benchmark(
        **given,
        enot_backend_runner=Onnx,
        torch_cpu_runner=Torch,
        backends=[backend.OrtCpuBackend, "OrtOpenvinoFloatBackend", "TensortachCpu", "TorchCpu"],
        inter_op_num_threads=2,
        intra_op_num_threads=3,
        openvino_num_threads=1,
    )
    benchmark.run()
    assert benchmark.failures == {}
    assert seen == [3] * 7 + [1] * 7 + [3] * 14
    assert given["torch_model"].training


@pytest.mark.parametrize("kind", [backend.OrtCpuBackend, backend.TensortachCpu])
def test_a_backend_follows_its_input(kind, given):
    instance, feed = kind(given["onnx_model"]), {"x": X.copy()}
    instance.run(feed)
    feed["x"] *= 2
    assert_within_1e5(instance.run(None, feed)[0], MLP(2 * X))
    feed["x"] = X[:2].astype(float)
    assert_within_1e5(instance.run(feed)[0], MLP(X[:2]))
    assert_within_1e5(instance(x=X)[0], MLP(X))


def test_a_backend_follows_its_inputs_names():
    shape = onnx.helper.make_tensor_value_info
    a, b, y = (shape(name, onnx.TensorProto.FLOAT, ["rows", 8]) for name in "aby")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Sub", "ab", "y")], "g", [a, b], [y])
    opsets = [onnx.helper.make_opsetid("", 17)]
    instance = backend.OrtCpuBackend(
        onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    )
    zeros = np.zeros_like(X)
    np.testing.assert_array_equal(instance.run({"a": X, "b": zeros})[0], X)
    np.testing.assert_array_equal(instance.run({"b": X, "a": zeros})[0], -X)


def test_a_lone_samples_features_are_not_its_batch(given):
    given |= {"onnx_input": {"x": X[0]}, "backends": ["OrtCpuBackend"]}
    with pytest.raises(ValueError, match="batch_size is 8, but onnx_input has 1 rows"):
        Benchmark(**given | {"batch_size": 8})
    benchmark = Benchmark(**given | {"batch_size": 1})
    benchmark.run()
    assert benchmark.failures == {}


def test_a_module_gets_arrays_as_tensors(given):
    benchmark = Benchmark(**given | {"torch_input": X}, backends=["TorchCpu"])
    benchmark.run()
    assert benchmark.failures == {}


def test_the_cuda_runner_transfers_both_ways(monkeypatch):
    events = []
    for owner in (torch.Tensor, torch.nn.Module):
        monkeypatch.setattr(owner, "to", lambda self, *where: events.append(where[0]) or self)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: events.append("wait"))
    monkeypatch.setattr(torch.Tensor, "cpu", lambda self: events.append("cpu"))
    model = torch.nn.Bilinear(2, 2, 1)
    runner = bench.TorchCudaRunner(model, (torch.ones(2), torch.ones(2)))
    assert runner._model is not model
    events.clear()
    runner.run()
    assert events == ["cuda", "cuda", "cpu", "wait"]
    with pytest.raises(RuntimeError, match="override torch_output_to_cpu"):
        runner.torch_output_to_cpu({"a": ["text"]})


def test_the_mean_and_deviation(monkeypatch):
    groups = iter([[9.0], [0.001, 0.003], [0.004, 0.004]])
    monkeypatch.setattr(side_by_side, "time_calls", lambda *arguments: next(groups))
    assert bench.BackendBenchmark(1, 2, 2).benchmark(Failing(None)) == pytest.approx((3, 2**0.5))


def test_builders_failures_and_ctrl_c(given):
    keywords = {}

    class Builder:
        def __call__(self, **kwargs):
            keywords.update(kwargs)
            return Failing(OSError("no licence"))

    FACTORY.register_builder("Mine", Builder)
    FACTORY.register_builder("Stop", lambda **_: Failing(KeyboardInterrupt()))
    benchmark = Benchmark(**given, backends=["Mine", "TorchCpu", "Stop", "OrtCpuBackend"])
    with pytest.raises(KeyboardInterrupt):
        benchmark.run()
    assert list(benchmark.results) == ["Mine", "TorchCpu"]
    assert benchmark.failures == {"Mine": "OSError: no licence"}
    assert (len(keywords), keywords["torch_cuda_runner"]) == (10, bench.TorchCudaRunner)
    with pytest.raises(ValueError, match="unknown backend 'Mine'"):
        bench.BackendRunnerFactory().create("Mine")


@pytest.mark.parametrize(
    "bad",
    [
        {"backends": ["Abacus"]},
        {"backends": []},
        {"backends": None},
        {"torch_cpu_runner": "mine"},
        {"batch_size": 8},
        {"repeat": 0},
        {"number": 0},
        {"onnx_model": "absent.onnx"},
        {"onnx_input": {"x": np.ones((4, 7))}},
        {"torch_input": None},
        {"torch_input": torch.ones(4, 7)},
        {"intra_op_num_threads": -1},
    ],
)
def test_bad_input_is_named(bad, given):
    with pytest.raises(ValueError, match=next(iter(bad)).removesuffix("s")):
        Benchmark(**given | bad)


def test_a_module_that_writes_to_its_input_gets_copies():
    seen, x = set(), torch.ones(1, 3)

    class Double(torch.nn.Module):
        def forward(self, x):
            seen.add(float(x[0, 0]))
            return x.mul_(2)

    benchmark = Benchmark(1, torch_model=Double(), torch_input=x, backends=["TorchCpu"], repeat=1)
    with pytest.warns(RuntimeWarning, match="writes to its input"):
        benchmark.run()
    assert seen == {1} == {float(x[0, 0])}
