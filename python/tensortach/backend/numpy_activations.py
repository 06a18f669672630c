"""The activations in NumPy, written like their formulas."""

import math
from collections.abc import Callable

import numpy as np

from tensortach.base.arrays import FloatArray

# Abramowitz and Stegun 7.1.26: erfc within 1.5e-7. NumPy has no erf of its own.
_ERFC_P = 0.3275911
_ERFC_POLYNOMIAL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0)


def _sigmoid(x: FloatArray) -> FloatArray:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu(x: FloatArray) -> FloatArray:
    z = np.abs(x, dtype=np.float64) / math.sqrt(2)
    tail = 0.5 * np.polyval(_ERFC_POLYNOMIAL, 1 / (1 + _ERFC_P * z)) * np.exp(-z * z)
    return (x * np.where(x < 0, tail, 1 - tail)).astype(np.float32)


def _gelu_tanh(x: FloatArray) -> FloatArray:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x.
    u = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
    return x * _sigmoid(np.asarray(2 * u, np.float32))


def _softmax(x: FloatArray) -> FloatArray:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


ACTIVATE: dict[str, Callable[[FloatArray], FloatArray]] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: x * _sigmoid(x),
    "softmax": _softmax,
}
