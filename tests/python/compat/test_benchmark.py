"""`benchmark(model, sample)`, as a program written for it uses it."""

import json
import time
from collections import namedtuple

import numpy as np
import pytest
import torch
import yaml

import tensortach as tt
from tensortach.base import cuda_driver
from tensortach.bench import benchmark
from tensortach.compat.pytorch_benchmark import formatting as readable

Pair = namedtuple("Pair", "ids mask")
IDS, MASK = torch.ones(4, 5, dtype=torch.long), torch.ones(4, 5, 1)


class Masked(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = torch.nn.Embedding(10, 6), torch.nn.Linear(6, 2)

    def forward(self, ids, mask):
        return {"scores": self.head(self.table(ids) * mask)}


class Paired(Masked):
    def forward(self, pair, flag=False):
        return super().forward(pair.ids, pair.mask)


def test_a_torch_module():
    model = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())
    model[0].bias.requires_grad = model[2].training = False
    seen = set()
    model.register_forward_pre_hook(
        lambda module, inputs: seen.add((len(inputs[0]), module.training, torch.is_grad_enabled()))
    )
    results = benchmark(model, torch.randn(8, 6), num_runs=10)
    assert repr(json.loads(json.dumps(results))) == repr(results)
    assert yaml.safe_load(yaml.dump(results)) == results
    assert seen == {(1, False, False), (8, False, False)}
    assert [part.training for part in model.modules()] == [True, True, True, False]
    assert model[1].num_batches_tracked == 0
    assert (results["device"], results["params"], results["flops"]) == ("cpu", 32, 24)
    assert results["cost"] == {"params": 32, "macs": 24, "flops": 48, "uncounted": []}
    assert set(results["machine_info"]) == {"cpu", "gpus", "memory", "system"}
    assert 0 < results["pre_inference_memory"] <= results["max_inference_memory"]
    for key in ("batch_size_1", "batch_size_8"):
        assert list(results["timing"][key]) == ["on_device_inference"]
        memory, energy = results["memory"][key], results["energy"][key]
        assert memory["max_inference_bytes"] >= memory["post_inference_bytes"] > 0
        assert energy["joules"] == pytest.approx(energy["kWh"] * 3.6e6)


def test_the_statistics_and_their_strings():
    timing = readable.timing([0.0005, 0.0015])
    assert timing["metrics"]["seconds_per_batch_std"] == pytest.approx(0.0005)
    assert timing["metrics"]["batches_per_second_mean"] == pytest.approx(4000 / 3)
    assert timing["human_readable"] == {
        "batch_latency": "1.000 ms +/- 500.000 \u00b5s [500.000 \u00b5s, 1.500 ms]",
        "batches_per_second": "1.33 K +/- 666.67 [666.67, 2.00 K]",
    }
    assert readable.size(16 * 2**30) == "16.00 GB"


@pytest.mark.parametrize(
    ("kind", "sample"),
    [
        (Masked, (IDS, MASK)),
        (Masked, {"mask": MASK, "ids": IDS}),
        (Masked, [IDS.numpy(), MASK.double().numpy()]),
        (Paired, Pair(IDS, MASK)),
    ],
)
def test_nested_samples(kind, sample):
    results = benchmark(kind(), sample, 2)
    assert (list(results["timing"]), results["flops"]) == (["batch_size_1", "batch_size_4"], 60)


def test_our_models_files_and_callables(tmp_path):
    mlp, x = tt.MLP([6, 4, 2]), np.ones((3, 6), np.float32)
    mlp.to_onnx(path := tmp_path / "model.onnx")
    module = tt.nn.Sequential(tt.Linear(6, 4), tt.Linear(4, 2))
    for model, sample in ((mlp, x), (path, x), (module, tt.Tensor(x)), (module, x)):
        results = benchmark(model, sample, 2)
        assert (results["params"], results["flops"]) == (38, 32)
        assert yaml.safe_load(yaml.dump(results)) == results
        assert list(results["timing"]) == ["batch_size_1", "batch_size_3"]
    with pytest.raises(ValueError, match=r"sample: .* shape \(3, 5\)"):
        benchmark(path, x[:, :5], 2)
    seen = set()
    results = benchmark(lambda texts: seen.add(tuple(texts)), ["a", "b"], 2)
    assert (seen, results["params"], results["flops"]) == ({("a",), ("a", "b")}, None, None)


def test_a_wrapper_with_a_modules_habits():
    class Wrapper:
        training = True

        def train(self, mode=True):
            self.training = mode

        def eval(self):
            self.train(False)

        def __call__(self, x):
            assert not self.training

    benchmark(model := Wrapper(), np.ones(2), 1)
    assert model.training


@pytest.mark.parametrize(
    ("shape", "single", "size"),
    [((6,), None, 1), ((5, 6), (5, 6), 1), ((7, 3, 6), (7, 1, 6), 3), ((40, 6), (9, 6), 4)],
    ids=["features", "no batch axis", "time first", "packed"],
)
def test_a_batch_size_that_is_not_the_first_axis(shape, single, size):
    options = {"batch_size": size, "sample_with_batch_size1": single and np.ones(single)}
    assert f"batch_size_{size}" in benchmark(np.sum, np.ones(shape), 1, **options)["timing"]


def test_a_lazy_module_that_has_not_run():
    model = torch.nn.LazyLinear(3)
    model.never_called = torch.nn.LazyLinear(5)
    results = benchmark(model, np.ones((2, 6)), 1)
    assert (results["params"], results["flops"]) == (21, 18)


@pytest.mark.parametrize("ones", [np.ones, torch.ones, tt.Tensor.ones])
def test_a_model_that_writes_to_its_input_gets_copies(ones):
    seen, sample = set(), {"x": ones((2, 3))}

    def model(x):
        seen.add(float(x[0, 0]))
        x *= 2

    with pytest.warns(RuntimeWarning, match="writes to its input"):
        benchmark(model, sample, 3)
    assert seen == {1} == {float(sample["x"][0, 0])}


def test_memory_follows_the_call():
    results = benchmark(lambda x: np.ones(len(x) * 2**20).sum(), np.ones(2), 1)
    assert results["max_inference_memory"] - results["pre_inference_memory"] >= 16 * 2**20


def test_every_hook_is_used_and_a_gpu_is_waited_for(monkeypatch):
    queued, warm_ups, lines, seen = [], [], [], set()

    def wait():
        while queued:
            time.sleep(queued.pop())

    def model(x):
        seen.add(x)
        queued.append(0.002)
        return x

    monkeypatch.setattr(cuda_driver, "wait_for_gpu", wait)
    results = benchmark(
        model,
        ("many", "cpu"),
        20,
        True,
        lambda model: "cuda",
        lambda value, device: (value[0], device),
        ("one", "cpu"),
        16,
        lines.append,
        lambda model, sample, device, transfer, **sizes: warm_ups.append((sample[0], sizes)),
    )
    assert seen == {("one", "cuda"), ("many", "cuda")}
    assert warm_ups == [
        ("one", {"num_runs": 2, "batch_size": 1}),
        ("many", {"num_runs": 2, "batch_size": 16}),
    ]
    timing = results["timing"]["batch_size_16"]
    assert list(timing) == ["cpu_to_gpu", "on_device_inference", "gpu_to_cpu", "total"]
    assert timing["on_device_inference"]["metrics"]["seconds_per_batch_min"] >= 0.002
    assert "batch_latency" in "".join(lines)


def test_bad_input_is_named_and_leaves_the_model_as_it_was():
    model, x = torch.nn.Linear(6, 2), torch.ones(2, 6)
    for arguments, options, message in (
        ((model, torch.ones(2, 5)), {}, r"sample of shape \(2, 5\)"),
        ((model, x, 0), {}, "num_runs"),
        ((model, x[:0]), {}, "sample is empty"),
        ((model, x), {"batch_size": 3}, "batch_size is 3"),
        ((model, x), {"batch_size": 1}, r"batch_size is 1, but sample has the shapes \[\(2, 6"),
        ((model, x), {"batch_size": 6, "sample_with_batch_size1": x[:1]}, "give batch_size=2"),
        ((model, x), {"batch_size": 1, "sample_with_batch_size1": x[0]}, "give batch_size=2"),
        ((model, x), {"sample_with_batch_size1": x}, "sample_with_batch_size1 has the shapes"),
        (("absent.onnx", x), {}, "absent.onnx"),
    ):
        with pytest.raises(ValueError, match=message):
            benchmark(*arguments, **options)
        assert model.training
        assert torch.is_grad_enabled()
