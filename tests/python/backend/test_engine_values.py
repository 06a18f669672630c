"""Inputs on which engines often go wrong, with their right values, on every backend and ISA."""

import pickle

import numpy as np
import pytest

import tensortach as tt
from float64_reference import random_mlp, random_rows
from tensortach import backend

pytestmark = pytest.mark.usefixtures("each_backend")
each_precision = pytest.mark.parametrize("precision", backend.PRECISIONS)
each_kernel = pytest.mark.parametrize("rows", [1, 7])


def constant_layer(inputs, weight):
    return tt.MLP.from_weights([np.full((inputs, 1), weight)], [[0]], ["identity"])


def bare(activation, width):
    return tt.MLP.from_weights([np.eye(width)], [np.zeros(width)], [activation])


@each_kernel
@pytest.mark.parametrize("value", [127, -127])
@pytest.mark.parametrize("weight", [127, -127])
def test_int8_sums_are_exact(rows, value, weight):
    y = constant_layer(1024, weight)(np.full((rows, 1024), value), "int8")
    assert (y == np.sign(value * weight) * 16_516_096).all()


@each_kernel
def test_int8_holds_its_longest_sum_and_refuses_a_longer_one(rows):
    y = constant_layer(133_144, 127)(np.full((rows, 133_144), 127), "int8")
    assert (y == np.float32(133_144 * 127 * 127)).all()
    with pytest.raises(ValueError, match=r"layer 0 has 133145 inputs.*up to 133144"):
        constant_layer(133_145, 127)(np.ones(133_145), "int8")


def test_int8_row_does_not_depend_on_its_neighbour():
    mlp = random_mlp([50, 70, 20, 10], ["gelu", "relu", "softmax"])
    row, neighbour = random_rows(2, 50)
    beside = mlp(np.stack([row, neighbour * 1000]), "int8")[0]
    assert mlp(row, "int8").tobytes() == beside.tobytes()


@pytest.mark.parametrize("classes", [2, 3, 7, 10, 16, 17])
def test_int8_row_does_not_depend_on_its_batch(classes):
    mlp, x = random_mlp([20, classes]), random_rows(40, 20)
    assert np.array_equal(mlp(x, "int8"), [mlp(row, "int8") for row in x])


@each_kernel
@each_precision
def test_zeros_give_the_bias(rows, precision):
    mlp = random_mlp([20, 9], ["identity"])
    assert (mlp(np.zeros((rows, 20)), precision) == mlp.biases[0]).all()
    mlp.weights = [np.zeros((20, 9))]
    assert (mlp(random_rows(rows, 20), precision) == mlp.biases[0]).all()


@pytest.mark.parametrize("size", [1e-44, 1e-20, 1e20, 1e37])
def test_int8_takes_inputs_of_any_size(size):
    y = constant_layer(4, 1)(np.full(4, size), "int8")
    np.testing.assert_allclose(y, 4 * size, rtol=1e-6, atol=1e-30, equal_nan=False)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [("gelu", [0.841345, -0.004050]), ("gelu_tanh", [0.841192, -0.003637])],
)
def test_the_two_gelus_differ(activation, expected):
    assert bare(activation, 2)([1, -3]) == pytest.approx(expected, abs=1e-6)


@each_kernel
def test_float16_sums_in_float32(rows):
    assert (constant_layer(1024, 10)(np.full((rows, 1024), 10), "float16") == 102_400).all()


@pytest.mark.parametrize("weight", [1e6, -65520])
def test_float16_refuses_a_weight_beyond_its_range(weight):
    mlp = tt.MLP.from_weights([[[1]], [[weight]]], [[0], [0]], ["relu", "identity"])
    with pytest.raises(
        ValueError, match=r"layer 1 has a weight of (1e\+06|-65520), beyond float16"
    ):
        mlp([1], "float16")
    assert mlp([1]) == weight


@each_precision
def test_softmax_does_not_overflow(precision):
    assert bare("softmax", 2)([1000, 1000], precision).tolist() == [0.5, 0.5]
    assert bare("softmax", 2)([-1000, 1000], precision).tolist() == [0, 1]


@each_precision
@pytest.mark.parametrize("activation", backend.ACTIVATIONS)
@pytest.mark.parametrize("column", [0, 20, 36])
def test_nan_stays_in_its_row(precision, activation, column):
    mlp = random_mlp([37, 21, 5], [activation, activation])
    x = random_rows(19, 37)
    clean = mlp(x, precision)
    x[4, column] = np.nan
    y = mlp(x, precision)
    assert np.isnan(y[4]).all()
    assert np.array_equal(np.delete(y, 4, axis=0), np.delete(clean, 4, axis=0))
    assert np.isnan(mlp(x[4], precision)).all()


@pytest.mark.parametrize("inputs", [3, 300])
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_int8_gives_nan_for_an_input_that_is_not_finite(inputs, value):
    x = np.ones(inputs)
    x[1] = value
    assert np.isnan(random_mlp([inputs, 4], ["relu"])(x, "int8")).all()


def read_only(x):
    x.setflags(write=False)
    return x


SPELLINGS = {
    "float64": lambda x: x.astype(np.float64),
    "float16": lambda x: x.astype(np.float16),
    "int64": lambda x: x.astype(np.int64),
    "uint8": lambda x: x.astype(np.uint8),
    "object": lambda x: x.astype(object),
    "big-endian": lambda x: x.astype(">f4"),
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1).reshape(x.shape),
    "unpickled": lambda x: pickle.loads(pickle.dumps(x)),
    "subclass": lambda x: x.view(np.recarray),
    "list": np.ndarray.tolist,
}


@each_precision
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_array_reads_like_a_clean_one(precision, spelling):
    mlp = random_mlp([6, 8, 3])
    x = np.arange(24, dtype=np.float32).reshape(4, 6) % 5
    y = mlp(SPELLINGS[spelling](x.copy()), precision)
    assert type(y) is np.ndarray
    assert np.array_equal(y, mlp(x, precision))


@each_precision
def test_leading_axes_are_kept(precision):
    mlp = random_mlp([6, 8, 3])
    x = random_rows(8, 6)
    assert np.array_equal(mlp(x[0], precision), mlp(x[:1], precision)[0])
    assert np.array_equal(mlp(x.reshape(2, 4, 6), precision), mlp(x, precision).reshape(2, 4, 3))
    assert mlp(x[:0], precision).shape == (0, 3)
