"""Turns a module into a graph, by running its `forward` on tensors that hold no values."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensortach.base.arrays import Array
from tensortach.base.errors import UnsupportedModelError
from tensortach.graph.builder import Builder
from tensortach.graph.importers.calls import SampleCall
from tensortach.graph.importers.traceable import Traceable
from tensortach.graph.ir import Value
from tensortach.graph.sizes import Symbolic
from tensortach.nn._graph import no_grad
from tensortach.nn._layers import Embedding, Linear
from tensortach.nn._module import Module
from tensortach.nn._tensor import Tensor
from tensortach.nn._traced import Traced
from tensortach.nn._variable import as_array

_FLOAT_OPERATIONS = ("div", "exp", "log", "sqrt")


class Trace:
    """The graph's form of each function in `_functional`. Nodes are named after their layers."""

    def __init__(self, builder: Builder, module: Module) -> None:
        self.builder = builder
        builder.name = root = type(module).__name__
        self._names: dict[int, str] = {}
        paths = [(f".{path}", part) for path, part in module._walk() if isinstance(part, Module)]
        for path, part in [*reversed(paths), ("", module)]:
            name = (
                root + re.sub(r"\.(\d+)", r"[\1]", path) + f" ({type(part).__name__})" * bool(path)
            )
            self._names |= {id(tensor): name for _, tensor in part._members()}

    def tensor(self, value: Value) -> Traced:
        return Traced(self, value)

    def elementwise(self, operation: str, *operands: Any) -> Traced:
        """With the types promoted as `Tensor` promotes them."""
        values = [self._value(operand) for operand in operands]
        dtypes = {value.dtype for value in values}
        is_float = "float32" in dtypes or operation in _FLOAT_OPERATIONS
        dtype = "float32" if is_float else "bool" if dtypes == {"bool"} else "int64"
        cast = [self.builder.cast(value, dtype) for value in values]
        return self.tensor(self.builder.elementwise(operation, *cast))

    def where(self, condition: Any, a: Any, b: Any) -> Traced:
        chosen = self.builder.cast(self._value(condition), "bool")
        return self.tensor(self.builder.elementwise("where", chosen, *self._promoted([a, b])))

    def cat(self, parts: Sequence[Any], dim: int) -> Traced:
        return self.tensor(self.builder.concat(self._promoted(parts), dim))

    def matmul(self, a: Any, b: Any) -> Traced:
        return self.tensor(self.builder.matmul(self._floats(a), self._floats(b)))

    def linear(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        activation: str,
        residual: Tensor | None,
    ) -> Tensor:
        self._enter(weight)
        if isinstance(x.shape[-1], int) and x.shape[-1] != weight.shape[1]:
            raise UnsupportedModelError(
                f"{self.builder.name} takes {weight.shape[1]} values, and is given {x.shape[-1]}"
            )
        offsets = None if bias is None else bias._data
        y = self.tensor(self.builder.dense(self._floats(x), weight._data.T, offsets, activation))
        return y if residual is None else y + residual

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Traced:
        self._enter(weight)
        return self.tensor(self.builder.norm(self._floats(x), weight._data, bias._data, eps))

    def embedding(self, table: Tensor, ids: Any) -> Traced:
        self._enter(table)
        whole = self.builder.cast(self._value(ids), "int64")
        return self.tensor(self.builder.gather(self._value(table), whole))

    def positions(self, length: Any, limit: int) -> Traced:
        """The numbers from 0 to `length - 1`."""
        self.builder.require(length, limit, f"the sequence is longer than max_seq_len, {limit}")
        return self.tensor(self.builder.range(0, length))

    def attention(self, sources: Sequence[Tensor], heads: int, causal: bool, mask: Any) -> Tensor:
        builder = self.builder
        builder.name = builder.name.replace(" (MultiheadAttention)", " (attention)")
        parts = sources if len(sources) == 3 else sources[0].chunk(3, -1)
        batch, length, width = parts[0].shape
        q, k, v = (
            self._floats(part.reshape(*part.shape[:2], heads, width // heads).transpose(1, 2))
            for part in parts
        )
        padding = None if mask is None else self._value(mask)
        scale = (width // heads) ** -0.5
        mixed = builder.attention(q, k, v, scale, padding=padding, causal=causal)
        return self.tensor(mixed).transpose(1, 2).reshape(batch, length, width)

    def _enter(self, weight: Tensor) -> None:
        self.builder.name = self._names.get(id(weight), self.builder.name)

    def _value(self, operand: Any) -> Value:
        if isinstance(operand, Traced):
            return operand.value
        if isinstance(operand, Symbolic):
            return self.builder.sizes(operand)
        return self.builder.constant(as_array(operand))

    def _floats(self, operand: Any) -> Value:
        return self.builder.cast(self._value(operand), "float32")

    def _promoted(self, operands: Sequence[Any]) -> list[Value]:
        values = [self._value(operand) for operand in operands]
        dtypes = {value.dtype for value in values}
        dtype = next(dtype for dtype in ("float32", "int64", "bool") if dtype in dtypes)
        return [self.builder.cast(value, dtype) for value in values]


def traceable(source: Module, sample: Any) -> Traceable:
    """A copy of the module on the CPU and in eval mode, as a source for a graph."""
    module, name = copy.deepcopy(source).cpu().eval(), type(source).__name__
    call = SampleCall(module.forward, _guessed_sample(module) if sample is None else sample)
    feed = {key: np.array(as_array(array)) for key, array in call.feed.items()}

    def run(arrays: dict[str, Array]) -> list[Array]:
        with no_grad():
            outputs = call.outputs(module, {key: Tensor(a.copy()) for key, a in arrays.items()})
        return [np.asarray(output) for output in outputs.values()]

    def build(builder: Builder, inputs: dict[str, Value]) -> dict[str, Value]:
        trace = Trace(builder, module)
        try:
            with no_grad():
                outputs = call.outputs(module, {key: trace.tensor(x) for key, x in inputs.items()})
        except Exception as error:  # The module's own code may raise anything.
            raise UnsupportedModelError(f"cannot import {name}: {error}") from error
        return {key: trace._value(output) for key, output in outputs.items()}

    return Traceable(feed, build, run)


def _guessed_sample(module: Module) -> Array:
    """What the first layer with weights takes."""
    for part in module.modules():
        if isinstance(part, Embedding):
            return np.zeros((1, 1), np.int64)
        if isinstance(part, Linear):
            return np.zeros((1, part.in_features), np.float32)
    raise UnsupportedModelError(
        f"cannot import {type(module).__name__}: it has no Linear, so it needs a sample"
    )
