"""Implements the activations and their gradients in NumPy, following their formulas."""

import math
from collections.abc import Callable

import numpy as np

from tensortach.base.arrays import FloatArray

# Abramowitz and Stegun 7.1.26: erfc within 1.5e-7. NumPy has no erf of its own.
_ERFC_P = 0.3275911
_ERFC_POLYNOMIAL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_GELU_SLOPE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715
LEAKY_SLOPE = 0.01


def _sigmoid(x: FloatArray) -> FloatArray:
    return np.asarray(1 / (1 + np.exp(-x)))


def _normal_cdf(x: FloatArray) -> FloatArray:
    t = 1 / (1 + _ERFC_P / math.sqrt(2) * np.abs(x))
    tail = np.zeros_like(x)
    for coefficient in _ERFC_POLYNOMIAL:
        tail += coefficient / 2
        tail *= t
    tail *= np.exp(-0.5 * x * x)
    # This is `tail` for x < 0 and `1 - tail` otherwise. np.where would be slower.
    return np.asarray(np.abs((x >= 0) - tail), np.float32)


def _gelu_tanh_gate(x: FloatArray) -> FloatArray:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x.
    u = _GELU_SLOPE * (x + _GELU_CUBIC * x * x * x)
    return _sigmoid(np.asarray(2 * u, np.float32))


def _softmax(x: FloatArray) -> FloatArray:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


ACTIVATE: dict[str, Callable[[FloatArray], FloatArray]] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "gelu": lambda x: x * _normal_cdf(x),
    "gelu_tanh": lambda x: x * _gelu_tanh_gate(x),
    "silu": lambda x: x * _sigmoid(x),
    "softmax": _softmax,
    "elu": lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
    "leaky_relu": lambda x: np.where(x < 0, LEAKY_SLOPE * x, x),
    # Only graphs have these two.
    "relu6": lambda x: np.clip(x, 0, 6),
    "hard_swish": lambda x: np.asarray(x * (np.clip(x + 3, 0, 6) / 6), np.float32),
}


def _gelu_backward(x: FloatArray, grad: FloatArray) -> FloatArray:
    density = np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return np.asarray(grad * (_normal_cdf(x) + x * density), np.float32)


def _gelu_tanh_backward(x: FloatArray, grad: FloatArray) -> FloatArray:
    gate = _gelu_tanh_gate(x)
    # In this order, so that a saturated gate gives 0 before x cubed can overflow.
    bend = 2 * _GELU_SLOPE * gate * (1 - gate) * x
    return np.asarray(grad * (gate + bend + 3 * _GELU_CUBIC * bend * x * x), np.float32)


def _silu_backward(x: FloatArray, grad: FloatArray) -> FloatArray:
    gate = _sigmoid(x)
    return np.asarray(grad * gate * (1 + x * (1 - gate)))


# Each maps the saved input x, or output y, and the output's gradient to the input's gradient.
ACTIVATE_BACKWARD: dict[str, Callable[[FloatArray, FloatArray], FloatArray]] = {
    "identity": lambda y, grad: grad,
    "relu": lambda y, grad: np.where(y <= 0, np.float32(0), grad),
    "sigmoid": lambda y, grad: grad * y * (1 - y),
    "tanh": lambda y, grad: grad * (1 - y * y),
    "gelu": _gelu_backward,
    "gelu_tanh": _gelu_tanh_backward,
    "silu": _silu_backward,
    "softmax": lambda y, grad: y * (grad - (grad * y).sum(axis=-1, keepdims=True)),
    "elu": lambda y, grad: np.where(y > 0, grad, grad * (y + 1)),
    "leaky_relu": lambda y, grad: np.where(y > 0, grad, LEAKY_SLOPE * grad),
}
