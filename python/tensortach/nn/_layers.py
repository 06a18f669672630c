"""Defines the basic layers. Their weights are initialized as in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tensortach import backend
from tensortach.backend.ops_protocol import Ops, PackedLinear
from tensortach.base.arrays import Array
from tensortach.base.checks import number_below, whole_number
from tensortach.base.errors import InputError
from tensortach.nn import _functional
from tensortach.nn._devices import on_gpu, result_array
from tensortach.nn._module import Module
from tensortach.nn._random import generator, uniform
from tensortach.nn._tensor import Parameter, Tensor, as_tensor, wrap


def uniform_parameter(shape: tuple[int, ...], bound: float) -> Parameter:
    return Parameter((2 * generator().random(shape, np.float32) - 1) * bound)


class _Packed(NamedTuple):
    """A cached packed copy, valid while the layer still holds these immutable arrays."""

    weight: Array
    bias: Array | None
    ops: Ops
    layer: PackedLinear


def packed_if_frozen(owner: Module, weight: Tensor, bias: Tensor | None) -> PackedLinear | None:
    """Return the packed copy of a frozen layer's weights, or None if it is not frozen."""
    if not weight._is_frozen or not (bias is None or bias._is_frozen):
        return None
    if on_gpu(weight._data) or (bias is not None and on_gpu(bias._data)):
        return None  # The GPU needs no packed copy.
    matrix, offsets, ops = weight._data, None if bias is None else bias._data, backend.active.ops
    kept: _Packed | None = vars(owner).get("_packed")
    if kept is None or kept.weight is not matrix or kept.bias is not offsets or kept.ops is not ops:
        if offsets is not None and offsets.shape != matrix.shape[:1]:
            return None  # The unpacked path reports the error.
        kept = _Packed(matrix, offsets, ops, ops.pack_linear(matrix, offsets))
        vars(owner)["_packed"] = kept
    return kept.layer


class Linear(Module):
    """Computes `x @ weight.T + bias`, from shape (..., in) to (..., out). `weight` is (out, in)."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features = whole_number("Linear: in_features", in_features)
        self.out_features = whole_number("Linear: out_features", out_features)
        bound = self.in_features**-0.5
        self.weight = uniform_parameter((out_features, in_features), bound)
        self.bias = uniform_parameter((out_features,), bound) if bias else None

    def forward(self, x: Any) -> Tensor:
        return self._fused(as_tensor(x, "linear", self.weight))

    def _fused(
        self, x: Tensor, activation: str = "identity", residual: Tensor | None = None
    ) -> Tensor:
        packed = None if x._trace else packed_if_frozen(self, self.weight, self.bias)
        return _functional.linear(x, self.weight, self.bias, activation, residual, packed)


def is_plain(layer: object, kind: type[Module]) -> bool:
    """Say whether `layer` is an unmodified `kind`, so that a fused kernel can replace it."""
    forward: Any = getattr(layer, "forward", None)
    return (
        getattr(forward, "__func__", None) is kind._defined_forward
        and forward.__self__ is layer
        and type(layer).__call__ is Module.__call__
    )


def apply_linear(
    layer: Callable[[Tensor], Tensor],
    x: Tensor,
    activation: str = "identity",
    residual: Tensor | None = None,
) -> Tensor:
    """Compute `activation(layer(x)) + residual`, in one kernel if `layer` is a plain Linear."""
    if isinstance(layer, Linear) and is_plain(layer, Linear):
        return layer._fused(x, activation, residual)
    y = layer(x) if activation == "identity" else layer(x)._activated(activation)
    return y if residual is None else y + residual


class Activation(Module):
    """The base class of the element-wise activations. `_name` is the backend's name for one."""

    _name: str

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x, self._name)._activated(self._name)


class Identity(Module):
    """Returns its input as a tensor."""

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x, "identity")


class ReLU(Activation):
    """Computes `max(x, 0)`."""

    _name = "relu"


class Sigmoid(Activation):
    """Computes `1 / (1 + exp(-x))`."""

    _name = "sigmoid"


class Tanh(Activation):
    """Computes `tanh(x)`."""

    _name = "tanh"


class SiLU(Activation):
    """Computes `x * sigmoid(x)`."""

    _name = "silu"


class GELU(Activation):
    """Computes `x * Phi(x)`, where Phi is the normal CDF, or its tanh approximation."""

    def __init__(self, approximate: str = "none") -> None:
        if approximate not in ("none", "tanh"):
            raise InputError(f"GELU: approximate is 'none' or 'tanh', not {approximate!r}")
        self._name = "gelu" if approximate == "none" else "gelu_tanh"


class Softmax(Module):
    """Computes `exp(x) / sum(exp(x))` along `dim`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Tensor:
        return as_tensor(x, "softmax").softmax(self.dim)


def activation_name(layer: object, ndim: int) -> str | None:
    """Return the backend's name for an activation layer, or None if it cannot be fused."""
    if isinstance(layer, Activation) and is_plain(layer, Activation):
        return layer._name
    if isinstance(layer, Softmax) and is_plain(layer, Softmax) and layer.dim in (-1, ndim - 1):
        return "softmax"
    return None


class LayerNorm(Module):
    """Computes `(x - mean) / sqrt(variance + eps) * weight + bias` over the last axis."""

    def __init__(self, normalized_shape: Any, eps: float = 1e-5) -> None:
        if isinstance(normalized_shape, tuple | list) and len(normalized_shape) == 1:
            (normalized_shape,) = normalized_shape
        self.normalized_shape = whole_number("LayerNorm: normalized_shape", normalized_shape)
        self.eps = number_below("LayerNorm: eps", eps)
        self.weight = Parameter(np.ones(normalized_shape, np.float32))
        self.bias = Parameter(np.zeros(normalized_shape, np.float32))

    def forward(self, x: Any) -> Tensor:
        tensor = as_tensor(x, "layer_norm", self.weight)
        return _functional.layer_norm(tensor, self.weight, self.bias, self.eps)


class Embedding(Module):
    """Looks up `weight[ids]`, from shape (...) to (..., embedding_dim).

    Float ids are truncated toward zero, and negative ones count from the end.
    """

    def __init__(self, num_embeddings: int, embedding_dim: int) -> None:
        self.num_embeddings = whole_number("Embedding: num_embeddings", num_embeddings)
        self.embedding_dim = whole_number("Embedding: embedding_dim", embedding_dim)
        self.weight = Parameter(Tensor.randn(num_embeddings, embedding_dim))

    def forward(self, ids: Any) -> Tensor:
        return _functional.embedding(self.weight, ids)


class Dropout(Module):
    """In training, zeroes each value with probability `p` and divides the rest by 1 - p."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = 1.0 if p == 1 else number_below("Dropout: p", p, 1)

    def forward(self, x: Any) -> Tensor:
        tensor = as_tensor(x, "dropout")
        if not self.training or not self.p:
            return tensor
        is_kept = uniform(tensor.shape, tensor.device) >= self.p
        scale = np.float32(1 / (1 - self.p) if self.p < 1 else 0)
        return tensor * wrap(result_array(is_kept * scale))


class Sequential(Module):
    """Runs its layers in order. A `Linear` and the activation after it run as one kernel."""

    def __init__(self, *layers: Callable[..., Any]) -> None:
        for index, layer in enumerate(layers):
            if not callable(layer) or isinstance(layer, type):
                raise InputError(f"Sequential: argument {index} is {layer!r}, not a layer")
        self._layers = list(layers)

    def forward(self, x: Any) -> Any:
        waiting = self._layers[::-1]
        while waiting:
            layer = waiting.pop()
            if waiting and is_plain(layer, Linear):
                x = as_tensor(x, "linear", getattr(layer, "weight", None))
                if name := activation_name(waiting[-1], x.ndim):
                    waiting.pop()
                    x = apply_linear(layer, x, name)
                    continue
            x = layer(x)
        return x

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self._layers[index]) if isinstance(index, slice) else self._layers[index]

    def _members(self) -> Iterator[tuple[str, Any]]:
        """Name each layer by its index alone, as PyTorch does."""
        return ((name.removeprefix("_layers."), value) for name, value in super()._members())
