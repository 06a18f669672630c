"""The tensor operations of a backend, forward and backward.

Arrays are float32 with any strides, unless a method says otherwise. No argument is written
unless its method says so, and results are new C-ordered arrays. Callers check shapes and index
ranges, so that every backend refuses in the same words.
"""

from typing import Literal, NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from tensortach.base.arrays import FloatArray

IndexArray = npt.NDArray[np.int64]
Padding = npt.NDArray[np.bool_]
BinaryOp = Literal["add", "subtract", "multiply", "divide"]
UnaryOp = Literal["abs", "exp", "log", "sqrt"]
Reduction = Literal["sum", "max"]


class Norm(NamedTuple):
    """The arguments of `Ops.layer_norm` that follow x."""

    weight: FloatArray
    bias: FloatArray
    eps: float


class PackedLinear(Protocol):
    """A copy of a layer's weight and bias, in the form that the backend multiplies fastest."""

    def forward(self, x: FloatArray, activation: str, residual: FloatArray | None) -> FloatArray:
        """As `Ops.linear`."""


class FrozenBlock(NamedTuple):
    """A pre-norm Transformer block. `in_proj` gives query, key and value, side by side."""

    heads: int
    norm1: Norm
    norm2: Norm
    in_proj: PackedLinear
    out_proj: PackedLinear
    linear1: PackedLinear
    linear2: PackedLinear


class Attention(NamedTuple):
    """`query` is (batch, queries, width), the others (batch, keys, width); heads split the width.

    `padding` is (batch, keys), true at keys to ignore. Under `causal`, query i sees keys 0 to i.
    """

    query: FloatArray
    key: FloatArray
    value: FloatArray
    heads: int
    causal: bool
    padding: Padding | None


class AdamWStep(NamedTuple):
    learning_rate: float
    beta1: float
    beta2: float
    eps: float
    weight_decay: float
    step: int  # from 1


class SgdStep(NamedTuple):
    learning_rate: float
    momentum: float
    weight_decay: float


class Ops(Protocol):
    def binary(self, op: BinaryOp, a: FloatArray, b: FloatArray) -> FloatArray:
        """Broadcasts as NumPy does."""

    def unary(self, op: UnaryOp, x: FloatArray) -> FloatArray: ...

    def power(self, x: FloatArray, exponent: float) -> FloatArray: ...

    def reduce(self, op: Reduction, x: FloatArray, axes: tuple[int, ...]) -> FloatArray:
        """Over these non-negative axes, which stay with length 1."""

    def matmul(self, a: FloatArray, b: FloatArray) -> FloatArray:
        """(..., m, k) by (..., k, n), broadcasting the leading axes. Either may be transposed."""

    def linear(
        self,
        x: FloatArray,
        weight: FloatArray,
        bias: FloatArray | None,
        activation: str,
        residual: FloatArray | None,
    ) -> FloatArray:
        """`activation(x @ weight.T + bias) + residual` for x (rows, in) and weight (out, in).

        Its backward pass is `activation_backward`, two `matmul`s and a `reduce`.
        """

    def pack_linear(self, weight: FloatArray, bias: FloatArray | None) -> PackedLinear: ...

    def activation(self, name: str, x: FloatArray) -> FloatArray:
        """One of ACTIVATIONS; softmax is over the last axis."""

    def activation_backward(self, name: str, saved: FloatArray, grad: FloatArray) -> FloatArray:
        """`saved` is the input for gelu, gelu_tanh and silu, and the output for the others."""

    def layer_norm(
        self, x: FloatArray, weight: FloatArray, bias: FloatArray, eps: float
    ) -> FloatArray:
        """Over the last axis."""

    def layer_norm_backward(
        self, x: FloatArray, weight: FloatArray, eps: float, grad: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The gradients of x, weight and bias."""

    def embedding(self, table: FloatArray, ids: IndexArray) -> FloatArray:
        """`table[ids]` for 1-D ids in [0, len(table))."""

    def embedding_backward(self, ids: IndexArray, grad: FloatArray, rows: int) -> FloatArray:
        """The gradient of a table with so many rows."""

    def transformer_block(
        self, block: FrozenBlock, x: FloatArray, causal: bool, padding: Padding | None
    ) -> FloatArray:
        """Self-attention and a GELU feed-forward, each added to x, (batch, length, width)."""

    def attention(self, inputs: Attention) -> tuple[FloatArray, FloatArray]:
        """The output, and the log-sum-exp of the scores, (batch, heads, queries).

        Memory is linear in the lengths. A query that sees no key gives zeros.
        """

    def attention_backward(
        self,
        inputs: Attention,
        log_sum_exp: FloatArray,
        grad: FloatArray,
        into: tuple[FloatArray, FloatArray, FloatArray],
    ) -> None:
        """Writes the gradients of query, key and value, whose last axes must be contiguous."""

    def cross_entropy(
        self, logits: FloatArray, targets: IndexArray | FloatArray, with_grad: bool
    ) -> tuple[float, FloatArray | None]:
        """The mean over the rows of (rows, classes) logits, and its gradient.

        `targets` holds a class for each row, or probabilities in the shape of `logits`.
        """

    def squared_error(
        self, outputs: FloatArray, targets: FloatArray, with_grad: bool
    ) -> tuple[float, FloatArray | None]:
        """The mean over all elements, and its gradient for `outputs`."""

    def adamw_update(
        self,
        parameter: FloatArray,
        grad: FloatArray,
        mean: FloatArray,
        square: FloatArray,
        step: AdamWStep,
    ) -> None:
        """PyTorch's arithmetic, in place on all but `grad`. All four are C-ordered."""

    def sgd_update(
        self, parameter: FloatArray, grad: FloatArray, velocity: FloatArray | None, step: SgdStep
    ) -> None:
        """As `adamw_update`. `velocity` starts as zeros, and is None without momentum."""
