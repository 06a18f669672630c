"""Defines the tensor operations that a backend implements, forward and backward.

Arrays are float32 with any strides, unless a method says otherwise. No argument is written unless
its method says so, and results are new C-ordered arrays. Callers check shapes and index ranges, so
that every backend gives the same errors.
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


class PackedLinear(Protocol):
    """A copy of a layer's weight and bias, in the form that the backend multiplies fastest."""

    def forward(self, x: FloatArray, activation: str, residual: FloatArray | None) -> FloatArray:
        """Compute what `Ops.linear` does, with the packed weight and bias."""


class Attention(NamedTuple):
    """The inputs of multi-head attention. The heads split the width.

    `query` is (batch, queries, width), and `key` and `value` are (batch, keys, width). `padding` is
    (batch, keys), true at keys to ignore. Under `causal`, query i sees keys 0 to i.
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
        """Apply `op` to each pair of elements, broadcasting as NumPy does."""

    def unary(self, op: UnaryOp, x: FloatArray) -> FloatArray: ...

    def power(self, x: FloatArray, exponent: float) -> FloatArray: ...

    def reduce(self, op: Reduction, x: FloatArray, axes: tuple[int, ...]) -> FloatArray:
        """Reduce over these non-negative axes, and keep them with length 1."""

    def matmul(self, a: FloatArray, b: FloatArray) -> FloatArray:
        """Multiply (..., m, k) by (..., k, n), broadcasting the leading axes."""

    def linear(
        self,
        x: FloatArray,
        weight: FloatArray,
        bias: FloatArray | None,
        activation: str,
        residual: FloatArray | None,
    ) -> FloatArray:
        """Compute `activation(x @ weight.T + bias) + residual`.

        x is (rows, in) and weight is (out, in). The backward pass is `activation_backward`, two
        `matmul`s and a `reduce`.
        """

    def pack_linear(self, weight: FloatArray, bias: FloatArray | None) -> PackedLinear: ...

    def activation(self, name: str, x: FloatArray) -> FloatArray:
        """Apply one of ACTIVATIONS. Softmax is over the last axis."""

    def activation_backward(self, name: str, saved: FloatArray, grad: FloatArray) -> FloatArray:
        """Return the input's gradient. `saved` is the input for SAVES_INPUT, else the output."""

    def layer_norm(
        self, x: FloatArray, weight: FloatArray, bias: FloatArray, eps: float
    ) -> FloatArray:
        """Normalize over the last axis, then scale by `weight` and add `bias`."""

    def layer_norm_backward(
        self, x: FloatArray, weight: FloatArray, eps: float, grad: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the gradients of x, weight and bias."""

    def embedding(self, table: FloatArray, ids: IndexArray) -> FloatArray:
        """Return `table[ids]` for 1-D ids in [0, len(table))."""

    def embedding_backward(self, ids: IndexArray, grad: FloatArray, rows: int) -> FloatArray:
        """Return the gradient of a table with `rows` rows."""

    def attention(self, inputs: Attention) -> tuple[FloatArray, FloatArray]:
        """Return the output, and the scores' log-sum-exp of shape (batch, heads, queries).

        Memory is linear in the lengths. A query whose keys are all masked gives zeros.
        """

    def attention_backward(
        self,
        inputs: Attention,
        log_sum_exp: FloatArray,
        grad: FloatArray,
        into: tuple[FloatArray, FloatArray, FloatArray],
    ) -> None:
        """Write the gradients of query, key and value `into` arrays with contiguous last axes."""

    def cross_entropy(
        self, logits: FloatArray, targets: IndexArray | FloatArray, with_grad: bool
    ) -> tuple[float, FloatArray | None]:
        """Return the mean loss over the rows of (rows, classes) logits, and its gradient.

        `targets` holds a class for each row, or probabilities in the shape of `logits`.
        """

    def squared_error(
        self, outputs: FloatArray, targets: FloatArray, with_grad: bool
    ) -> tuple[float, FloatArray | None]:
        """Return the mean squared error over all elements, and the gradient of `outputs`."""

    def adamw_update(
        self,
        parameter: FloatArray,
        grad: FloatArray,
        mean: FloatArray,
        square: FloatArray,
        step: AdamWStep,
    ) -> None:
        """Take PyTorch's AdamW step, in place on all but `grad`. All four arrays are C-ordered."""

    def sgd_update(
        self, parameter: FloatArray, grad: FloatArray, velocity: FloatArray | None, step: SgdStep
    ) -> None:
        """Take PyTorch's SGD step in place. `velocity` starts as zeros, or is None if unused."""
