"""Implements `Ops` in NumPy. It is the fallback, and the reference for each operation."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tensortach.backend import numpy_ops_attention
from tensortach.backend.numpy_activations import ACTIVATE, ACTIVATE_BACKWARD
from tensortach.backend.ops_protocol import (
    AdamWStep,
    Attention,
    BinaryOp,
    IndexArray,
    Ops,
    PackedLinear,
    Reduction,
    SgdStep,
    UnaryOp,
)
from tensortach.backend.recording import kernel_region
from tensortach.base.arrays import FloatArray


@contextmanager
def _kernel(name: str, flops: int, values_moved: int) -> Iterator[None]:
    # Like the C kernels, let NaN and infinity flow through without a warning.
    with kernel_region(name, flops, 4 * values_moved), np.errstate(all="ignore"):
        yield


def _result(values: npt.ArrayLike) -> FloatArray:
    return np.asarray(values, np.float32, order="C")


def _mean(values: FloatArray) -> float:
    return float(values.sum(dtype=np.float64) / values.size)


def _normalized(x: FloatArray, eps: float) -> tuple[FloatArray, FloatArray]:
    """Return x with zero mean and unit variance, and the reciprocal of its standard deviation."""
    centred = x - x.mean(axis=-1, keepdims=True)
    factor = 1 / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + eps)
    return centred * factor, factor


def _attention_work(inputs: Attention) -> tuple[int, int]:
    """Return one matrix product's FLOPs, and the total size of query, key, value and output."""
    query, key = inputs.query, inputs.key
    return 2 * query.size * key.shape[1], 2 * (query.size + key.size)


class _CopiedLinear(NamedTuple):
    ops: Ops
    weight: FloatArray
    bias: FloatArray | None

    def forward(self, x: FloatArray, activation: str, residual: FloatArray | None) -> FloatArray:
        return self.ops.linear(x, self.weight, self.bias, activation, residual)


class NumpyOps:
    def binary(self, op: BinaryOp, a: FloatArray, b: FloatArray) -> FloatArray:
        size = np.broadcast(a, b).size
        with _kernel(op, size, a.size + b.size + size):
            return _result(getattr(np, op)(a, b))

    def unary(self, op: UnaryOp, x: FloatArray) -> FloatArray:
        with _kernel(op, x.size, 2 * x.size):
            return _result(getattr(np, op)(x))

    def power(self, x: FloatArray, exponent: float) -> FloatArray:
        with _kernel("power", x.size, 2 * x.size):
            return _result(np.power(x, np.float32(exponent)))

    def reduce(self, op: Reduction, x: FloatArray, axes: tuple[int, ...]) -> FloatArray:
        kept = math.prod(size for axis, size in enumerate(x.shape) if axis not in axes)
        with _kernel(op, x.size, x.size + kept):
            if op == "max":
                return _result(x.max(axes, keepdims=True, initial=-np.inf))
            return _result(x.sum(axes, np.float64, keepdims=True))

    def matmul(self, a: FloatArray, b: FloatArray) -> FloatArray:
        matrices = math.prod(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
        size = matrices * a.shape[-2] * b.shape[-1]
        with _kernel("matmul", 2 * size * a.shape[-1], a.size + b.size + size):
            return _result(a @ b)

    def linear(
        self,
        x: FloatArray,
        weight: FloatArray,
        bias: FloatArray | None,
        activation: str,
        residual: FloatArray | None,
    ) -> FloatArray:
        with _kernel(
            "linear", 2 * len(x) * weight.size, x.size + weight.size + len(x) * len(weight)
        ):
            y = x @ weight.T
            if bias is not None:
                y += bias
            y = ACTIVATE[activation](y)
            if residual is not None:
                y += residual
            return _result(y)

    def pack_linear(self, weight: FloatArray, bias: FloatArray | None) -> PackedLinear:
        return _CopiedLinear(self, weight.T.copy().T, None if bias is None else bias.copy())

    def activation(self, name: str, x: FloatArray) -> FloatArray:
        with _kernel(name, x.size, 2 * x.size):
            return x.copy() if name == "identity" or not x.size else _result(ACTIVATE[name](x))

    def activation_backward(self, name: str, saved: FloatArray, grad: FloatArray) -> FloatArray:
        with _kernel(f"{name}_backward", grad.size, 3 * grad.size):
            result = ACTIVATE_BACKWARD[name](saved, grad)
            return grad.copy() if result is grad else _result(result)

    def layer_norm(
        self, x: FloatArray, weight: FloatArray, bias: FloatArray, eps: float
    ) -> FloatArray:
        with _kernel("layer_norm", 7 * x.size, 2 * x.size):
            return _result(_normalized(x, eps)[0] * weight + bias)

    def layer_norm_backward(
        self, x: FloatArray, weight: FloatArray, eps: float, grad: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        with _kernel("layer_norm_backward", 16 * x.size, 3 * x.size):
            normal, factor = _normalized(x, eps)
            scaled = grad * weight
            along = (scaled * normal).mean(axis=-1, keepdims=True)
            grad_x = (scaled - scaled.mean(axis=-1, keepdims=True) - normal * along) * factor
            rows = tuple(range(x.ndim - 1))
            grad_weight = (grad * normal).sum(rows, np.float64)
            return _result(grad_x), _result(grad_weight), _result(grad.sum(rows, np.float64))

    def embedding(self, table: FloatArray, ids: IndexArray) -> FloatArray:
        with _kernel("embedding", 0, 2 * len(ids) * table.shape[1]):
            return _result(table[ids])

    def embedding_backward(self, ids: IndexArray, grad: FloatArray, rows: int) -> FloatArray:
        with _kernel("embedding_backward", grad.size, grad.size + rows * grad.shape[1]):
            table = np.zeros((rows, grad.shape[1]), np.float32)
            np.add.at(table, ids, grad)
            return table

    def attention(self, inputs: Attention) -> tuple[FloatArray, FloatArray]:
        flops, values = _attention_work(inputs)
        with _kernel("attention", 2 * flops, values):
            return numpy_ops_attention.attention(inputs)

    def attention_backward(
        self,
        inputs: Attention,
        log_sum_exp: FloatArray,
        grad: FloatArray,
        into: tuple[FloatArray, FloatArray, FloatArray],
    ) -> None:
        flops, values = _attention_work(inputs)
        with _kernel("attention_backward", 5 * flops, 2 * values - grad.size):
            numpy_ops_attention.attention_backward(inputs, log_sum_exp, grad, into)

    def cross_entropy(
        self, logits: FloatArray, targets: IndexArray | FloatArray, with_grad: bool
    ) -> tuple[float, FloatArray | None]:
        with _kernel("cross_entropy", 4 * logits.size, 2 * logits.size):
            shifted = logits - logits.max(axis=1, keepdims=True)
            log_softmax = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
            wanted = as_rows(targets, logits.shape[1])
            # A class with zero probability adds nothing, even where its logit is minus infinity.
            loss = -_mean(np.where(wanted == 0, wanted, wanted * log_softmax).sum(axis=1))
            if not with_grad:
                return loss, None
            grad = np.exp(log_softmax) * wanted.sum(axis=1, keepdims=True) - wanted
            return loss, _result(grad / len(logits))

    def squared_error(
        self, outputs: FloatArray, targets: FloatArray, with_grad: bool
    ) -> tuple[float, FloatArray | None]:
        with _kernel("squared_error", 3 * outputs.size, 3 * outputs.size):
            error = outputs - targets
            return _mean(error * error), _result(2 * error / error.size) if with_grad else None

    def adamw_update(
        self,
        parameter: FloatArray,
        grad: FloatArray,
        mean: FloatArray,
        square: FloatArray,
        step: AdamWStep,
    ) -> None:
        with _kernel("adamw_update", 14 * parameter.size, 7 * parameter.size):
            parameter *= 1 - step.learning_rate * step.weight_decay
            mean += (1 - step.beta1) * (grad - mean)
            square *= step.beta2
            square += (1 - step.beta2) * grad * grad
            spread = np.sqrt(square) / math.sqrt(1 - step.beta2**step.step) + step.eps
            parameter -= step.learning_rate / (1 - step.beta1**step.step) * mean / spread

    def sgd_update(
        self, parameter: FloatArray, grad: FloatArray, velocity: FloatArray | None, step: SgdStep
    ) -> None:
        passes = 3 if velocity is None else 5
        with _kernel("sgd_update", 6 * parameter.size, passes * parameter.size):
            change = grad + step.weight_decay * parameter if step.weight_decay else grad
            if velocity is not None:
                velocity *= step.momentum
                velocity += change
                change = velocity
            parameter -= step.learning_rate * change


def as_rows(targets: IndexArray | FloatArray, classes: int) -> FloatArray:
    """Convert class labels to one-hot rows. Targets that are rows already are returned as is."""
    if targets.ndim == 2:
        return np.asarray(targets, np.float32)
    return _result(targets[:, None] == np.arange(classes))
