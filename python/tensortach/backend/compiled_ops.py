"""Implements `Ops` on the C library. Each method allocates the outputs and calls the C function."""

from typing import get_args

import numpy as np

from tensortach.backend import _core
from tensortach.backend.numpy_ops import NumpyOps
from tensortach.backend.ops_protocol import (
    AdamWStep,
    Attention,
    BinaryOp,
    IndexArray,
    PackedLinear,
    Reduction,
    SgdStep,
)
from tensortach.backend.protocol import ACTIVATIONS
from tensortach.base.arrays import FloatArray

_MAX_RANK = 8
# Each name's value in its C enum.
_NUMBER = {
    name: number
    for names in (ACTIVATIONS, get_args(BinaryOp), get_args(Reduction))
    for number, name in enumerate(names)
}


class _CompiledLinear:
    def __init__(self, weight: FloatArray, bias: FloatArray | None) -> None:
        self.packed = _core.PackedLinear(weight, bias)
        self._outputs = len(weight)

    def forward(self, x: FloatArray, activation: str, residual: FloatArray | None) -> FloatArray:
        y = _core.empty((len(x), self._outputs))
        self.packed.forward(x, _NUMBER[activation], residual, y)
        return y


class CompiledOps(NumpyOps):
    """Leaves to NumPy `unary` and `power`, which it vectorizes well, and arrays of over 8 axes."""

    def binary(self, op: BinaryOp, a: FloatArray, b: FloatArray) -> FloatArray:
        shape = a.shape if a.shape == b.shape else np.broadcast_shapes(a.shape, b.shape)
        if len(shape) > _MAX_RANK:
            return super().binary(op, a, b)
        y = _core.empty(shape)
        _core.binary(_NUMBER[op], a, b, y)
        return y

    def reduce(self, op: Reduction, x: FloatArray, axes: tuple[int, ...]) -> FloatArray:
        if x.ndim > _MAX_RANK:
            return super().reduce(op, x, axes)
        y = _core.empty([1 if axis in axes else length for axis, length in enumerate(x.shape)])
        _core.reduce(_NUMBER[op], x, y)
        return y

    def matmul(self, a: FloatArray, b: FloatArray) -> FloatArray:
        batch = a.shape[:-2] if b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        if len(batch) + 2 > _MAX_RANK:
            return super().matmul(a, b)
        y = _core.empty((*batch, a.shape[-2], b.shape[-1]))
        _core.matmul(a, b, y)
        return y

    def linear(
        self,
        x: FloatArray,
        weight: FloatArray,
        bias: FloatArray | None,
        activation: str,
        residual: FloatArray | None,
    ) -> FloatArray:
        y = _core.empty((len(x), len(weight)))
        _core.linear(x, weight, bias, _NUMBER[activation], residual, y)
        return y

    def pack_linear(self, weight: FloatArray, bias: FloatArray | None) -> PackedLinear:
        return _CompiledLinear(weight, bias)

    def activation(self, name: str, x: FloatArray) -> FloatArray:
        if x.ndim > _MAX_RANK:
            return super().activation(name, x)
        y = _core.empty(x.shape)
        _core.activate(_NUMBER[name], x, y)
        return y

    def activation_backward(self, name: str, saved: FloatArray, grad: FloatArray) -> FloatArray:
        if grad.ndim > _MAX_RANK:
            return super().activation_backward(name, saved, grad)
        x_grad = _core.empty(grad.shape)
        _core.activate_backward(_NUMBER[name], saved, grad, x_grad)
        return x_grad

    def layer_norm(
        self, x: FloatArray, weight: FloatArray, bias: FloatArray, eps: float
    ) -> FloatArray:
        if x.ndim > _MAX_RANK:
            return super().layer_norm(x, weight, bias, eps)
        y = _core.empty(x.shape)
        _core.layer_norm(x, weight, bias, eps, y)
        return y

    def layer_norm_backward(
        self, x: FloatArray, weight: FloatArray, eps: float, grad: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        if x.ndim > _MAX_RANK:
            return super().layer_norm_backward(x, weight, eps, grad)
        grads = _core.empty(x.shape), _core.empty(weight.shape), _core.empty(weight.shape)
        _core.layer_norm_backward(x, weight, eps, grad, *grads)
        return grads

    def embedding(self, table: FloatArray, ids: IndexArray) -> FloatArray:
        y = _core.empty((len(ids), table.shape[1]))
        _core.embedding(table, ids, y)
        return y

    def embedding_backward(self, ids: IndexArray, grad: FloatArray, rows: int) -> FloatArray:
        table_grad = _core.empty((rows, grad.shape[1]))
        _core.embedding_backward(ids, grad, table_grad)
        return table_grad

    def attention(self, inputs: Attention) -> tuple[FloatArray, FloatArray]:
        batch, queries, _ = inputs.query.shape
        results = _core.empty(inputs.query.shape), _core.empty((batch, inputs.heads, queries))
        _core.attention(_core.AttentionInputs(*inputs), *results)
        return results

    def attention_backward(
        self,
        inputs: Attention,
        log_sum_exp: FloatArray,
        grad: FloatArray,
        into: tuple[FloatArray, FloatArray, FloatArray],
    ) -> None:
        _core.attention_backward(_core.AttentionInputs(*inputs), log_sum_exp, grad, *into)

    def cross_entropy(
        self, logits: FloatArray, targets: IndexArray | FloatArray, with_grad: bool
    ) -> tuple[float, FloatArray | None]:
        grad = _core.empty(logits.shape) if with_grad else None
        return _core.cross_entropy(logits, *labels_or_rows(targets), grad), grad

    def squared_error(
        self, outputs: FloatArray, targets: FloatArray, with_grad: bool
    ) -> tuple[float, FloatArray | None]:
        if outputs.ndim > _MAX_RANK:
            return super().squared_error(outputs, targets, with_grad)
        grad = _core.empty(outputs.shape) if with_grad else None
        return _core.squared_error(outputs, targets, grad), grad

    def adamw_update(
        self,
        parameter: FloatArray,
        grad: FloatArray,
        mean: FloatArray,
        square: FloatArray,
        step: AdamWStep,
    ) -> None:
        if parameter.ndim > _MAX_RANK:
            return super().adamw_update(parameter, grad, mean, square, step)
        return _core.adamw_update(step, parameter, grad, mean, square)

    def sgd_update(
        self, parameter: FloatArray, grad: FloatArray, velocity: FloatArray | None, step: SgdStep
    ) -> None:
        if parameter.ndim > _MAX_RANK:
            return super().sgd_update(parameter, grad, velocity, step)
        return _core.sgd_update(step, parameter, grad, velocity)


def labels_or_rows(targets: IndexArray | FloatArray) -> tuple[IndexArray | None, FloatArray | None]:
    """Split the targets into the C library's two arguments, labels and rows. One is None."""
    if targets.ndim == 1:
        return np.asarray(targets, np.int64), None
    return None, np.asarray(targets, np.float32)
