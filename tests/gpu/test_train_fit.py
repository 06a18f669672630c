"""`MLP.fit` on the GPU."""

import copy
import ctypes
import signal

import numpy as np
import pytest

import tensortach as tt
from float64_reference import random_rows
from tensortach.backend.cuda.device import require_gpu
from tensortach.base.errors import DeviceError

X = random_rows(60, 5)
NAMES = np.where(X[:, 0] > 0, "up", "down")
PRECISIONS = ("float32", "float16")


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("float16", 4e-3)])
def test_it_does_what_the_cpu_does(precision, tolerance):
    on_cpu = tt.MLP([5, 9, 2], ["tanh", "softmax"])
    on_gpu = copy.deepcopy(on_cpu).to("cuda")
    # The validation labels are the opposite ones, so patience soon runs out.
    options = {
        "batch_size": 25,
        "momentum": 0.5,
        "X_val": -X[:9],
        "y_val": NAMES[:9],
        "patience": 2,
    }
    expected = on_cpu.fit(X, NAMES, **options)
    history = on_gpu.fit(X, NAMES, precision=precision, **options)
    assert len(history["loss"]) == 3
    for name, values in expected.items():
        assert history[name] == pytest.approx(values, rel=tolerance)
    assert on_gpu.device == "cuda"
    np.testing.assert_allclose(on_gpu(X), on_cpu(X), atol=tolerance)
    np.testing.assert_array_equal(on_gpu.predict(X), on_cpu.predict(X))


def test_data_on_the_gpu_train_alike():
    labels = np.eye(2, dtype=np.float32)[(X[:, 0] > 0).astype(int)]
    given = [(X, labels), (tt.Tensor(X).to("cuda"), tt.Tensor(labels).to("cuda"))]
    first, second = (tt.MLP([5, 2]).to("cuda").fit(*data, 1, precision="float16") for data in given)
    assert first == second


def test_pytorchs_tensors_train_alike(torch_cuda):
    data = X, (X[:, 0] > 0).astype(np.int64)
    given = [data, [torch_cuda.from_numpy(array).cuda() for array in data]]
    first, second = (tt.MLP([5, 2]).to("cuda").fit(*data) for data in given)
    assert first == second


def test_the_data_are_uploaded_once(emulator):
    def uploads(epochs):
        mlp, before = tt.MLP([5, 2]).to("cuda"), emulator.call_count("cuMemcpyHtoDAsync_v2")
        mlp.fit(X, NAMES, epochs, shuffle=False, X_val=X[:3], y_val=NAMES[:3], precision="float16")
        return emulator.call_count("cuMemcpyHtoDAsync_v2") - before

    assert uploads(1) == uploads(3) > 0


@pytest.mark.parametrize("precision", PRECISIONS)
def test_divergence_leaves_a_usable_model(precision):
    mlp = tt.MLP([5, 8, 1], ["identity", "identity"]).to("cuda")
    with pytest.raises(ValueError, match=r"diverged in epoch \d.*lower alpha from 1000"):
        mlp.fit(X, X[:, 0], alpha=1000, batch_size=20, precision=precision)
    assert np.isfinite(mlp(X)).all()


def test_values_beyond_a_half_are_refused():
    mlp, x = tt.MLP([5, 2]).to("cuda"), X.copy()
    x[3, 1] = -70000
    with pytest.raises(ValueError, match=r"X holds -70000.*beyond float16's 65,504"):
        mlp.fit(x, NAMES, precision="float16")
    mlp.weights = [np.full((5, 2), 1e5)]
    with pytest.raises(ValueError, match="float16"):
        mlp.fit(X, NAMES, precision="float16")


def test_ctrl_c_stops_a_long_epoch_and_keeps_what_was_learnt(emulator):
    x, mlp = random_rows(1_000_000, 2), tt.MLP([2, 1], ["identity"]).to("cuda")
    before, launches = mlp.weights[0], emulator.call_count("cuLaunchKernel")
    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    emulator.driver.emulator_signal_at_call(b"cuLaunchKernel", ctypes.c_long(9), signal.SIGUSR1)
    try:
        with pytest.raises(KeyboardInterrupt):
            mlp.fit(x, x[:, 0], 1, alpha=0.001, batch_size=1, precision="float16")
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert emulator.call_count("cuLaunchKernel") - launches < len(x)
    assert not np.array_equal(mlp.weights[0], before)


DRIVER_CALLS = [
    "cuLaunchKernel",
    "cuMemAllocFromPoolAsync",
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpyHtoDAsync_v2",
    "cuMemsetD8Async",
    "cuPointerGetAttributes",
    "cuStreamSynchronize",
]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("function", DRIVER_CALLS)
def test_any_driver_call_may_fail(emulator, function, precision):
    def fit(mlp):
        return mlp.fit(X[:2], [0, 1], 1, X_val=X[:1], y_val=[0], precision=precision)

    mlps = iter(lambda: tt.MLP([5, 3, 2]).to("cuda"), None)
    expected, mlp = fit(next(mlps)), next(mlps)
    before = emulator.call_count(function)
    fit(mlp)
    calls = emulator.call_count(function) - before
    assert calls > 0
    mlp, memory_in_use = next(mlps), require_gpu().cuda.memory_in_use
    idle = memory_in_use()
    for nth in range(1, calls + 1):
        emulator.fail_call(function, nth)
        with pytest.raises(DeviceError):
            fit(mlp)
        assert memory_in_use() == idle
    assert fit(mlp) == expected
