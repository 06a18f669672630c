"""What an MLP should give, from the formulas, in float64."""

import numpy as np
from scipy import special

import tensortach as tt

ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x * special.expit(x),
    "softmax": lambda x: special.softmax(x, axis=-1),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
}
GPU_ACTIVATIONS = [name for name in ACTIVATIONS if name not in ("elu", "leaky_relu")]


def rounded_to_int8(values, axis):
    """float32 decides which step a value falls on, so that ties fall the same way."""
    peak = np.abs(values).max(axis=axis, keepdims=True)
    peak[peak == 0] = 1
    return np.rint(values * (np.float32(127) / peak)).astype(np.float64) * peak / 127


def layer_output(x, weights, bias, activation, precision):
    if precision == "float16":
        weights = weights.astype(np.float16)
    if precision == "int8":
        x, weights = rounded_to_int8(x, axis=-1), rounded_to_int8(weights, axis=0)
    return ACTIVATIONS[activation](x.astype(np.float64) @ weights.astype(np.float64) + bias)


def mlp_output(mlp, x, precision):
    for layer in zip(mlp.weights, mlp.biases, mlp.activations, strict=True):
        x = layer_output(x, *layer, precision)
    return x


def random_mlp(sizes, activations=None, seed=0):
    mlp = tt.MLP(sizes, activations, seed)
    generator = np.random.default_rng(seed)
    mlp.biases = [generator.standard_normal(size) for size in sizes[1:]]
    return mlp


def random_rows(rows, width, seed=1):
    return np.random.default_rng(seed).standard_normal((rows, width), np.float32)


def assert_close(actual, expected):
    """Within float32's rounding over a few thousand sums of values near 1. NaN fails."""
    assert actual.dtype == np.float32
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, equal_nan=False)
