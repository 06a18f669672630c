"""On a card, tensors of more than 2**32 values, where an index of 32 bits would wrap."""

import numpy as np
import pytest

import tensortach as tt
from float64_reference import random_mlp, random_rows
from tensortach import Tensor, nn
from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.training import CudaMlpTrainer
from tensortach.backend.training_protocol import TrainOptions

# The rows repeat. Their count is odd, so an index that wraps lands on other values.
PERIOD = random_rows(101, 32)


@pytest.fixture(scope="module", autouse=True)
def _memory_goes_back():
    yield
    tt.trim_gpu_pool()


@pytest.fixture
def x(emulated):
    repeats = 3 if emulated else 2**32 // PERIOD.size + 2
    try:
        CudaArray.empty((3, repeats, *PERIOD.shape))
    except MemoryError:
        pytest.skip("needs 48 GiB on the GPU")
    repeated = CudaArray.upload(PERIOD).view((repeats, *PERIOD.shape), (0, 32, 1))
    return repeated.copy().reshape(-1, 32)


def check_ends(y, expected, tolerance):
    for end in (y[: len(PERIOD)], y[-len(PERIOD) :]):
        np.testing.assert_allclose(end.to("cpu").data, expected, tolerance, tolerance)


@pytest.mark.parametrize("precision", ["float16", "float32"])
def test_inference(x, precision):
    mlp = random_mlp([32, 16, 32], ["relu", "identity"])
    expected = mlp(PERIOD)
    y = mlp.to("cuda")(x, precision)
    check_ends(y, expected, 1e-2 if precision == "float16" else 1e-5)


def test_a_training_step(x):
    mlp = random_mlp([32, 16, 32], ["relu", "identity"])
    options = TrainOptions("squared_error", "sgd", 0.1, 0.0, 0.0, len(x), False, 0)
    huge, small = (CudaMlpTrainer(mlp._layers, options, "float16") for _ in range(2))
    huge.step(x, x)
    small.step(PERIOD, PERIOD)
    assert huge.score().loss == pytest.approx(small.score().loss, rel=1e-5)


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: x * x,
        lambda x: x.softmax(),
        lambda x: x.sum(1),
        lambda x: x.argmax(1),
        lambda x: nn.LayerNorm(32).to(x.device)(x),
    ],
    ids=["product", "softmax", "sum", "argmax", "layer norm"],
)
def test_operations(x, operation):
    with nn.no_grad():
        check_ends(operation(Tensor.from_dlpack(x)), operation(Tensor(PERIOD)).data, 1e-5)
