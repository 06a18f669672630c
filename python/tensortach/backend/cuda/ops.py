"""The tensor operations on the GPU. Each method allocates outputs and calls the extension."""

from typing import Any, get_args

import numpy as np

from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.device import require_gpu
from tensortach.backend.cuda.elementwise import common_shape
from tensortach.backend.ops_protocol import (
    AdamWStep,
    Attention,
    BinaryOp,
    Reduction,
    SgdStep,
    UnaryOp,
)
from tensortach.backend.protocol import ACTIVATIONS

# A CudaArray, where the protocol has NumPy's type.
Array = Any

# The C enums have these orders.
_NUMBER = {
    name: number
    for names in (ACTIVATIONS, *map(get_args, (BinaryOp, UnaryOp, Reduction)))
    for number, name in enumerate(names)
}


def _empty(*shape: int) -> Array:
    return CudaArray.empty(shape)


def _on_gpu(x: Array) -> Array:
    return x if isinstance(x, CudaArray) else CudaArray.full((), float(x))


def _dense(inputs: Attention) -> tuple[Any, ...]:
    padding: Array = inputs.padding
    return (*inputs[:-1], None if padding is None else padding.contiguous())


def _room_for_a_loss() -> CudaArray:
    return CudaArray.empty((), np.int64)


def _read_loss(room: CudaArray) -> float:
    return float(room.download().view(np.float64))


class _CopiedLinear:
    """A frozen linear layer. The GPU needs no packing, so this holds plain copies."""

    def __init__(self, weight: Array, bias: Array | None) -> None:
        self._weight, self._bias = weight.copy(), None if bias is None else bias.copy()

    def forward(self, x: Array, activation: str, residual: Array | None) -> Array:
        return CudaOps().linear(x, self._weight, self._bias, activation, residual)


class CudaOps:
    """`Ops` on CudaArrays. An operand of `binary` may also be one number on the host.

    Only the losses wait for the GPU.
    """

    def binary(self, op: BinaryOp, a: Array, b: Array) -> Array:
        a, b = _on_gpu(a), _on_gpu(b)
        y = _empty(*common_shape(a, b))
        require_gpu().cuda_ops.binary(_NUMBER[op], a, b, y)
        return y

    def unary(self, op: UnaryOp, x: Array) -> Array:
        y = _empty(*x.shape)
        require_gpu().cuda_ops.unary(_NUMBER[op], x, y)
        return y

    def power(self, x: Array, exponent: float) -> Array:
        y = _empty(*x.shape)
        require_gpu().cuda_ops.power(x, exponent, y)
        return y

    def reduce(self, op: Reduction, x: Array, axes: tuple[int, ...]) -> Array:
        y = _empty(*[1 if axis in axes else length for axis, length in enumerate(x.shape)])
        require_gpu().cuda_ops.reduce(_NUMBER[op], x, y)
        return y

    def matmul(self, a: Array, b: Array) -> Array:
        batch = a.shape[:-2] if b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        y = _empty(*batch, a.shape[-2], b.shape[-1])
        require_gpu().cuda_ops.matmul(a, b, y)
        return y

    def linear(
        self, x: Array, weight: Array, bias: Array | None, activation: str, residual: Array | None
    ) -> Array:
        y = _empty(len(x), len(weight))
        require_gpu().cuda_ops.linear(x, weight, bias, _NUMBER[activation], residual, y)
        return y

    def pack_linear(self, weight: Array, bias: Array | None) -> _CopiedLinear:
        return _CopiedLinear(weight, bias)

    def activation(self, name: str, x: Array) -> Array:
        y = _empty(*x.shape)
        require_gpu().cuda_ops.activate(_NUMBER[name], x, y)
        return y

    def activation_backward(self, name: str, saved: Array, grad: Array) -> Array:
        x_grad = _empty(*grad.shape)
        require_gpu().cuda_ops.activate_backward(_NUMBER[name], saved, grad, x_grad)
        return x_grad

    def layer_norm(self, x: Array, weight: Array, bias: Array, eps: float) -> Array:
        y = _empty(*x.shape)
        require_gpu().cuda_ops.layer_norm(x, weight, bias, eps, y)
        return y

    def layer_norm_backward(
        self, x: Array, weight: Array, eps: float, grad: Array
    ) -> tuple[Array, Array, Array]:
        grads = _empty(*x.shape), _empty(*weight.shape), _empty(*weight.shape)
        require_gpu().cuda_ops.layer_norm_backward(x, weight, eps, grad, *grads)
        return grads

    def embedding(self, table: Array, ids: Array) -> Array:
        y = _empty(len(ids), table.shape[1])
        require_gpu().cuda_ops.embedding(table, ids.contiguous(), y)
        return y

    def embedding_backward(self, ids: Array, grad: Array, rows: int) -> Array:
        table_grad = _empty(rows, grad.shape[1])
        require_gpu().cuda_ops.embedding_backward(ids.contiguous(), grad, table_grad)
        return table_grad

    def attention(self, inputs: Attention) -> tuple[Array, Array]:
        batch, queries, width = inputs.query.shape
        results = _empty(batch, queries, width), _empty(batch, inputs.heads, queries)
        require_gpu().cuda_ops.attention(_dense(inputs), *results)
        return results

    def attention_backward(
        self, inputs: Attention, log_sum_exp: Array, grad: Array, into: tuple[Array, Array, Array]
    ) -> None:
        require_gpu().cuda_ops.attention_backward(_dense(inputs), log_sum_exp, grad, *into)

    def cross_entropy(
        self, logits: Array, targets: Array, with_grad: bool
    ) -> tuple[float, Array | None]:
        loss, grad = _room_for_a_loss(), _empty(*logits.shape) if with_grad else None
        given = (targets.contiguous(), None) if targets.ndim == 1 else (None, targets)
        require_gpu().cuda_ops.cross_entropy(logits, *given, loss, grad)
        return _read_loss(loss), grad

    def squared_error(
        self, outputs: Array, targets: Array, with_grad: bool
    ) -> tuple[float, Array | None]:
        loss, grad = _room_for_a_loss(), _empty(*outputs.shape) if with_grad else None
        require_gpu().cuda_ops.squared_error(outputs, targets, loss, grad)
        return _read_loss(loss), grad

    def adamw_update(
        self, parameter: Array, grad: Array, mean: Array, square: Array, step: AdamWStep
    ) -> None:
        require_gpu().cuda_ops.adamw_update(step, parameter, grad, mean, square)

    def sgd_update(
        self, parameter: Array, grad: Array, velocity: Array | None, step: SgdStep
    ) -> None:
        require_gpu().cuda_ops.sgd_update(step, parameter, grad, velocity)
