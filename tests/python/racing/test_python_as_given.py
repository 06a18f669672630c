"""A module or callable is measured as it was given, and the process is left as it was."""

import asyncio
import os
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from onnx_graphs import normal_rows
from race_helpers import by_name, quick_race
from tensortach import bench
from tensortach.models.eager import ModelFunction
from tensortach.models.loading import load_model
from tensortach.runtimes import RUNTIMES
from tensortach.runtimes.adapter import Setup

pytestmark = pytest.mark.usefixtures("no_workers")


class StatefulGru(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(6, 10, batch_first=True)
        self.register_buffer("state", torch.zeros(1, 4, 10))

    def forward(self, x):
        y, self.state = self.gru(x, self.state)
        return y


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x, mask):
        return self.attention(x, x, x, attn_mask=mask)[0]


class Packed(nn.Module):
    """It fails on a length of 0, so it must be tried on the real lengths."""

    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(6, 10, batch_first=True)

    def forward(self, x, lengths):
        return self.gru(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))[1][0]


def exported():
    return torch.export.export(nn.Linear(12, 5), (torch.zeros(2, 12),)).module()


CAUSAL = nn.Transformer.generate_square_subsequent_mask(10)


@pytest.mark.parametrize(
    ("build", "sample", "macs", "batch_size"),
    [
        (StatefulGru, normal_rows(4, 5, 6), 9600, 4),
        (exported, normal_rows(2, 12), 120, 2),
        (Masked, (torch.tensor(normal_rows(3, 10, 8)), CAUSAL), 3 * (2560 + 1600), 1),
        (Packed, (torch.tensor(normal_rows(2, 5, 6)), torch.tensor([5, 3])), 8 * 480, 1),
    ],
)
def test_the_sample_is_taken_as_it_is_given(build, sample, macs, batch_size):
    module = build()
    assert bench.count(module, sample).macs == macs
    (row,) = quick_race(module, sample, None, ["torch"], ["float32"])["measurements"]
    assert (row["status"], row["batch_size"]) == ("ok", batch_size)


def test_a_modules_state_is_left_as_it_was():
    module = StatefulGru()
    state = module.state
    bench.count(module, normal_rows(4, 5, 6))
    assert load_model(module, shapes="4x5x6").batch_size == 4
    assert module.state is state
    assert not state.any()


@pytest.mark.parametrize("is_module", [True, False])
def test_a_channels_last_sample_keeps_its_layout(is_module):
    seen = set()

    class Watcher(nn.Module):
        def forward(self, x):
            seen.add(x.is_contiguous(memory_format=torch.channels_last))
            return x + 1

    sample = torch.rand(4, 3, 5, 6).to(memory_format=torch.channels_last)
    model, runtime = (Watcher(), "torch") if is_module else (Watcher().forward, "python")
    quick_race(model, sample, [2], [runtime], ["float32"])
    assert seen == {True}


async def sleeper(x):
    await asyncio.sleep(0.01)
    return x


async def streamer(x):
    yield await sleeper(x)


def blocking(x):
    time.sleep(0.01)
    return x


def submitter(x):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(blocking, x)
    pool.shutdown(wait=False)
    return future


@pytest.mark.parametrize(
    "work",
    [sleeper, lambda x: sleeper(x), streamer, submitter, lambda x: (blocking(x) for _ in "1")],
)
def test_benchmark_waits_for_an_asynchronous_callable(work):
    timing = bench.benchmark(work, np.ones((1, 3)), num_runs=2)["timing"]["batch_size_1"]
    assert timing["on_device_inference"]["metrics"]["seconds_per_batch_min"] >= 0.01


def test_the_other_interfaces_wait_for_one_too():
    (row,) = quick_race(sleeper, np.ones((2, 3)))["measurements"]
    assert min(row["samples_s"][0]) >= 0.01
    result = bench.RuntimeBenchmarkRunner(sleeper).run(np.ones((2, 3)))
    assert min(batch.batch_time for batch in result.results) >= 0.01

    class Runner(bench.BackendRunner):
        async def run(self):
            await sleeper(0)

    assert bench.BackendBenchmark(0, 1, 2).benchmark(Runner())[0] >= 10


def test_float32_is_true_float32_and_the_callers_settings_come_back():
    backends = torch.backends
    owners = backends.mkldnn.matmul, backends.mkldnn.conv, backends.cuda.matmul, backends.cudnn.conv
    session = RUNTIMES["torch"].load(ModelFunction(nn.Linear(2, 2)), Setup())

    def check():
        before = [owner.fp32_precision for owner in owners]
        assert "bf16" in before
        with session.running():
            assert {owner.fp32_precision for owner in owners} == {"ieee"}
        assert [owner.fp32_precision for owner in owners] == before

    try:
        torch.set_float32_matmul_precision("medium")
        check()
        assert torch.get_float32_matmul_precision() == "medium"
        torch.set_float32_matmul_precision("highest")
        backends.mkldnn.matmul.fp32_precision, backends.cuda.matmul.fp32_precision = "bf16", "tf32"
        check()
    finally:
        torch.set_float32_matmul_precision("highest")
        backends.mkldnn.matmul.fp32_precision = backends.cuda.matmul.fp32_precision = "none"


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
    ],
)
def test_a_pruned_or_normalized_module_runs_at_lower_precisions(change):
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = nn.Sequential(change(nn.Linear(16, 8)), nn.ReLU(), nn.Linear(8, 4))
    keys = list(module.state_dict())
    rows = by_name(quick_race(module, normal_rows(8, 16), runtimes=["torch"]))
    assert [row["status"] for row in rows.values()] == ["ok"] * 3
    assert 1e-4 < rows["torch int8"]["error"]["relative"] < 0.05
    assert list(module.state_dict()) == keys
    assert module(torch.ones(1, 16)).shape == (1, 4)


def test_a_race_in_the_calling_process_leaves_its_environment_alone():
    code = """
import os, numpy as np
from race_helpers import quick_race
before = dict(os.environ)
quick_race(lambda x: x, np.ones((2, 3)))
assert dict(os.environ) == before, os.environ.keys() - before.keys()
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    environment.pop("KMP_DUPLICATE_LIB_OK", None)
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
