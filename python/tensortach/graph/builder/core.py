"""The builder's state: inputs, constants, operations, and what must hold of the sizes."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensortach.base.arrays import Array
from tensortach.base.errors import InputError
from tensortach.graph import sizes
from tensortach.graph.ir import Op, SizeLimit, Value
from tensortach.graph.lowering import compute_constants
from tensortach.graph.sizes import Dim, Shape, Symbolic

# A constant of at most this many values is compared with others by its content.
_SMALL_CONSTANT = 256
# An operation on constants runs in each call if its result is larger than this and its inputs.
_MAX_FOLDED_GROWTH = 2**22


class AxisIsBound(InputError):
    """A free axis must always equal `size`. An importer starts again with that size."""

    def __init__(self, axis: str, size: Dim, message: str) -> None:
        super().__init__(message)
        self.axis, self.size = axis, size


class Core:
    """Holds the graph so far. Building the same thing twice gives the same Value."""

    def __init__(self) -> None:
        # The source's node that is being built. It names operations, and appears in messages.
        self.name = ""
        self.inputs: dict[str, Value] = {}
        self.limits: dict[Dim, SizeLimit] = {}
        self._built: dict[Hashable, tuple[Value, ...]] = {}

    def input(self, name: str, dtype: str, shape: Sequence[Dim | str]) -> Value:
        """Adds an input of the graph. A string in its shape names a free axis."""
        dims = tuple(sizes.free_axis(size) if isinstance(size, str) else size for size in shape)
        self.inputs[name] = Value(dtype, dims)
        return self.inputs[name]

    def constant(self, values: npt.ArrayLike, dtype: str | None = None) -> Value:
        """A constant, which shares the array's memory. float64 becomes float32."""
        with np.errstate(over="ignore"):
            data = np.asarray(values, dtype)
            if data.dtype == np.float64:
                data = data.astype(np.float32)
        is_small = data.size <= _SMALL_CONSTANT
        content = data.tobytes() if is_small else (data.ctypes.data, data.strides)
        value = Value(data.dtype.name, data.shape, data=data)
        return self._built.setdefault((data.dtype, data.shape, content), (value,))[0]

    def sizes(self, values: Any, dtype: str = "int64") -> Value:
        """An integer tensor of sizes, which may depend on free axes."""
        data = np.asarray(values, object)
        if not any(isinstance(size, Symbolic) for size in data.flat):
            return self.constant(data.astype(dtype))
        value = Value(dtype, data.shape, data=data)
        return self._built.setdefault((dtype, data.shape, tuple(data.flat)), (value,))[0]

    def known(self, data: Array, dtype: str) -> Value:
        """A constant or a tensor of sizes, whichever `data` holds."""
        return self.sizes(data, dtype) if data.dtype == object else self.constant(data)

    def emit(
        self,
        kind: str,
        inputs: Sequence[Value | None],
        results: Sequence[tuple[str, Shape]],
        options: Sequence[Any] = (),
        weights: Sequence[Value | None] = (),
    ) -> tuple[Value, ...]:
        """Adds an operation as given, with a type and a shape for each result.

        One whose inputs are all constants is computed at once.
        """
        key = (kind, tuple(inputs), tuple(results), tuple(options), tuple(weights))
        if key not in self._built:
            op = Op(kind, self.name or kind, tuple(inputs), tuple(weights), tuple(options))
            op.outputs = tuple(Value(dtype, shape, op) for dtype, shape in results)
            folded = map(self.constant, compute_constants(op)) if _is_foldable(op) else op.outputs
            self._built[key] = tuple(folded)
        return self._built[key]

    def require(self, smaller: Dim, larger: Dim, reason: str) -> None:
        """Makes sure that `smaller <= larger`: now if that can be decided, or else in each call."""
        if self._is_known(smaller, larger):
            return
        if sizes.at_most(larger + 1, smaller):
            raise InputError(reason)
        message = f"node {self.name!r} cannot run at these sizes: {reason}"
        # This replaces a weaker limit on the same formula.
        self.limits[sizes.variable_part(larger - smaller)] = SizeLimit(smaller, larger, message)

    def require_equal(self, a: Dim, b: Dim, what: str) -> Dim:
        """Makes sure that two sizes are equal, and returns the one with the simpler formula."""
        if a == b:
            return a
        reason = f"{what} must be equal, and are {a} and {b}"
        simpler, other = sorted((a, b), key=self._complexity)
        if (atom := sizes.as_atom(other)) and atom.operation == "min":
            if simpler in (atom.left, atom.right):
                limit = atom.right if simpler == atom.left else atom.left
                self.require(simpler, limit, f"{simpler} must be at most {limit}")
                return simpler
        elif isinstance(simpler, int) or sizes.axis_name(simpler):
            for name in sizes.axes_of(other):
                factor = sizes.exact_quotient(other, sizes.free_axis(name))
                bound = sizes.exact_quotient(simpler, factor) if isinstance(factor, int) else None
                if (
                    bound is not None
                    and name not in sizes.axes_of(bound)
                    and sizes.at_most(0, bound)
                ):
                    raise AxisIsBound(name, bound, reason)
        self.require(a, b, reason)
        self.require(b, a, reason)
        return simpler

    def at_most(self, smaller: Dim, larger: Dim) -> bool:
        """Whether `smaller <= larger`. If only an empty axis could break that, it is ruled out."""
        if self._is_known(smaller, larger):
            return True
        if not sizes.at_most(smaller, larger, least=1):
            return False
        names = " or ".join(sorted(sizes.axes_of(larger - smaller)))
        self.require(smaller, larger, f"the axis {names} must not be empty")
        return True

    def minimum(self, a: Dim, b: Dim) -> Dim:
        if isinstance(least := sizes.minimum(a, b), int) or least in (a, b):
            return least
        return a if self.at_most(a, b) else b if self.at_most(b, a) else least

    def maximum(self, a: Dim, b: Dim) -> Dim:
        least = self.minimum(a, b)
        return b if least == a else a if least == b else sizes.maximum(a, b)

    def _is_known(self, smaller: Dim, larger: Dim) -> bool:
        limit = self.limits.get(sizes.variable_part(larger - smaller))
        margin = limit.larger - limit.smaller if limit else 0
        return sizes.at_most(smaller, larger) or sizes.at_most(margin, larger - smaller)

    def _complexity(self, size: Dim) -> int:
        """Orders sizes: numbers, then free axes as the inputs list them, then formulas."""
        if isinstance(size, int):
            return -1
        listed = [dim for value in self.inputs.values() for dim in value.shape]
        return listed.index(size) if size in listed else len(listed) + len(size.key)


def stored_size(data: Array) -> int:
    """The number of values that an array holds, counting a broadcast value once."""
    return int(np.prod([n for n, stride in zip(data.shape, data.strides, strict=True) if stride]))


def _is_foldable(op: Op) -> bool:
    arrays = [value.constant for value in op.operands]
    if op.kind in ("view", "reshape", "range") or any(data is None for data in arrays):
        return False
    limit = _MAX_FOLDED_GROWTH + sum(stored_size(data) for data in arrays if data is not None)
    counts = [sizes.product(value.shape) for value in op.outputs]
    is_static = all(sizes.static(value.shape) is not None for value in op.outputs)
    return is_static and all(sizes.at_most(count, limit) for count in counts)
