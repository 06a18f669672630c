"""A tensor without values, whose operations add nodes to a graph."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tensortach.backend.cuda.device import Device
from tensortach.base.errors import UnsupportedModelError
from tensortach.graph.ir import Value
from tensortach.nn._arithmetic import Dims
from tensortach.nn._checks import axis_of, integers
from tensortach.nn._tensor import Parameter, Tensor

if TYPE_CHECKING:
    from tensortach.nn._trace import Trace


def _binary(operation: str, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Traced, other: Any) -> Traced:
        operands = (other, self) if is_reflected else (self, other)
        return self._trace.elementwise(operation, *operands)

    return method


def _unary(operation: str) -> Callable[[Any], Any]:
    return lambda self: self._trace.elementwise(operation, self)


def _listed(arguments: tuple[Any, ...]) -> list[Any]:
    """A shape that is given spread out or as one sequence."""
    is_one = len(arguments) == 1 and isinstance(arguments[0], tuple | list)
    return list(arguments[0] if is_one else arguments)


class Traced(Parameter):
    """Stands for `value` while a module's `forward` runs. A free axis's length is a formula.

    The methods that `Tensor` writes in terms of others are inherited. Any other that is not
    defined here reads `_data`, which refuses. It derives from `Parameter` so that Python tries its
    reflected operators first, as in `weight * x`.
    """

    _trace: Trace

    def __init__(self, trace: Trace, value: Value) -> None:
        self._trace, self.value = trace, value

    @property
    def _data(self) -> NoReturn:  # type: ignore[override]
        raise UnsupportedModelError(
            "its forward reads a tensor's values, writes to one, or uses an operation that "
            "cannot be traced"
        )

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return self.value.rank

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.value.dtype)

    @property
    def device(self) -> Device:
        return "cpu"

    def numel(self) -> Any:
        return math.prod(self.shape)

    __add__ = __iadd__ = _binary("add")
    __sub__ = __isub__ = _binary("sub")
    __mul__ = __imul__ = _binary("mul")
    __truediv__ = __itruediv__ = _binary("div")
    __radd__, __rsub__ = _binary("add", True), _binary("sub", True)
    __rmul__, __rtruediv__ = _binary("mul", True), _binary("div", True)
    __pow__ = _binary("pow")  # type: ignore[assignment]
    __rpow__ = _binary("pow", True)
    __lt__, __gt__ = _binary("less"), _binary("less", True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", True)
    __eq__ = _binary("equal")
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __invert__ = _unary("not")
    abs = __abs__ = _unary("abs")
    exp, log, sqrt = _unary("exp"), _unary("log"), _unary("sqrt")
    __hash__ = object.__hash__

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def pow(self, exponent: Any) -> Tensor:
        return self._trace.elementwise("pow", self, exponent)

    def matmul(self, other: Any) -> Tensor:
        return self._trace.matmul(self, other)

    __matmul__ = matmul

    def __rmatmul__(self, other: Any) -> Tensor:
        return self._trace.matmul(other, self)

    def clamp(self, min: Any = None, max: Any = None) -> Tensor:  # noqa: A002
        raised = self if min is None else self._trace.elementwise("max", self, min)
        return raised if max is None else self._trace.elementwise("min", raised, max)

    def reshape(self, *shape: Any) -> Tensor:
        return self._of(self._trace.builder.reshape(self.value, _listed(shape)))

    view = reshape

    def expand(self, *shape: Any) -> Tensor:
        wanted = _listed(shape)
        own = (1,) * (len(wanted) - self.ndim) + self.shape
        sizes = [old if new == -1 else new for old, new in zip(own, wanted, strict=True)]
        return self._of(self._trace.builder.broadcast(self.value, sizes))

    def permute(self, *dims: Any) -> Tensor:
        order = [axis_of("permute", dim, self.shape) for dim in integers("permute", dims)]
        return self._of(self._trace.builder.transpose(self.value, order))

    def __getitem__(self, key: Any) -> Tensor:
        """Takes integers, slices with a step of 1, None and `...`."""
        parts = list(key if isinstance(key, tuple) else (key,))
        if not any(part is ... for part in parts):
            parts.append(...)
        at = next(place for place, part in enumerate(parts) if part is ...)
        named = sum(part is not None for part in parts) - 1
        parts[at : at + 1] = [slice(None)] * (self.ndim - named)
        value, axes = self.value, iter(range(self.ndim))
        order: list[int | None] = []
        for part in parts:
            if part is None:
                order.append(None)
                continue
            axis = next(axes)
            value = self._sliced(value, axis, part)
            order += [axis] * isinstance(part, slice)
        return self._of(self._trace.builder.transpose(value, order))

    def detach(self) -> Tensor:
        return self

    clone = contiguous = detach

    def long(self) -> Tensor:
        return self._of(self._trace.builder.cast(self.value, "int64"))

    def float(self) -> Tensor:
        return self._of(self._trace.builder.cast(self.value, "float32"))

    def _activated(self, name: str) -> Tensor:
        builder = self._trace.builder
        return self._of(builder.activation(builder.cast(self.value, "float32"), name))

    def _reduced(self, name: str, dim: Dims, keepdim: bool) -> Tensor:
        dims = range(self.ndim) if dim is None else integers(name, (dim,))
        axes = sorted({axis_of(name, each, self.shape) for each in dims})
        is_count = name == "sum" and self.value.dtype == "bool"
        dtype = "float32" if name == "mean" else "int64" if is_count else self.value.dtype
        builder = self._trace.builder
        return self._of(builder.reduce(builder.cast(self.value, dtype), name, axes, keepdim))

    def _extreme_indices(self, name: str, dim: int | None, keepdim: bool) -> Tensor:
        return self._reduced(name, dim, keepdim)

    def _of(self, value: Value) -> Traced:
        return Traced(self._trace, value)

    def _sliced(self, value: Value, axis: int, part: Any) -> Value:
        builder, length = self._trace.builder, value.shape[axis]

        def counted(place: Any) -> Any:
            return place + length if isinstance(place, int) and place < 0 else place

        if isinstance(part, builtins.int | np.integer) and not isinstance(part, bool):
            place = counted(int(part))
            builder.require(0, place, f"index {part} is outside an axis of length {length}")
            builder.require(
                place + 1, length, f"index {part} is outside an axis of length {length}"
            )
            return builder.slice(value, axis, place, 1)
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise UnsupportedModelError("its forward indexes with an array or a step")
        start, stop = (
            default if end is None else builder.maximum(builder.minimum(counted(end), length), 0)
            for end, default in ((part.start, 0), (part.stop, length))
        )
        return builder.slice(value, axis, start, builder.maximum(stop - start, 0))
