"""The number of threads: how it is set, and that it changes no result."""

import multiprocessing
import os
from unittest import mock

import numpy as np
import pytest

import tensortach as tt
from float64_reference import random_mlp, random_rows
from tensortach import backend, nn
from tensortach.backend import numpy_backend
from test_backend_choice import run_python


def on_threads(counts, work):
    results = []
    for count in counts:
        tt.set_num_threads(count)
        results.append(b"".join(array.tobytes() for array in work()))
    return results


def inference():
    for sizes, rows in [([40, 70, 10], 3001), ([600, 900, 300], 37), ([2100, 2100, 3], 1)]:
        mlp = random_mlp(sizes)
        yield from (mlp(random_rows(rows, sizes[0]), name) for name in backend.PRECISIONS)


def training():
    mlp = tt.MLP([300, 700, 10])
    mlp.fit(random_rows(500, 300), np.arange(500) % 10, 1, 0.01, 200, optimizer="adamw")
    return mlp.weights


def transformer():
    nn.manual_seed(0)
    model = nn.Transformer(300, 128, 4, 1, 512, 128, causal=True)
    optimizer, tokens = nn.AdamW(model.parameters()), np.arange(1024).reshape(8, 128) % 300
    nn.cross_entropy(model(tokens), tokens).backward()
    optimizer.step()
    yield from (parameter.data for parameter in model.parameters())
    yield model.eval().freeze()(tokens).data


@pytest.mark.parametrize("work", [inference, training, transformer])
@pytest.mark.usefixtures("core", "restored_threads")
def test_results_do_not_depend_on_the_number_of_threads(work):
    assert len(set(on_threads([1, 2, 3, 8], work))) == 1


def first_result(_):
    return next(inference())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.usefixtures("core", "restored_threads")
def test_a_forked_child_computes_after_its_parent_has_used_threads():
    tt.set_num_threads(3)
    expected = first_result(None)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(first_result, [None]).get(60), expected)


@pytest.mark.usefixtures("each_backend", "restored_threads")
def test_the_count_is_read_back_and_a_bad_one_changes_nothing():
    before = tt.get_num_threads()
    tt.set_num_threads(1)
    with pytest.raises(ValueError, match="cannot use -2 threads"):
        tt.set_num_threads(-2)
    with pytest.raises(TypeError):
        tt.set_num_threads(1.5)
    assert tt.get_num_threads() == 1
    tt.set_num_threads(before)


@pytest.mark.usefixtures("core")
def test_the_default_follows_the_variable_and_then_the_affinity():
    report = "import tensortach as tt; print(tt.get_num_threads())"
    assert run_python(report, TENSORTACH_NUM_THREADS="5").stdout == "5\n"
    pinned = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); {report}"
    assert run_python(pinned, TENSORTACH_NUM_THREADS=" ").stdout == "1\n"


@pytest.mark.parametrize(("quota", "threads"), [(None, 8), (3.5, 3), (0.5, 1), (20.0, 8)])
def test_every_available_cpu_is_within_the_quota_on_numpy_too(quota, threads, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.setattr(numpy_backend, "cpu_quota", lambda: quota)
    with mock.patch.object(numpy_backend, "_blas") as blas:
        numpy_backend.NumpyBackend().set_num_threads(0)
        numpy_backend.NumpyBackend().set_num_threads(5)
    assert blas().limit.call_args_list == [mock.call(limits=threads), mock.call(limits=5)]
