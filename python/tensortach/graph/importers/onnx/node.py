"""One ONNX node, as an operator's entry sees it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tensortach.base.arrays import Array
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.graph import sizes
from tensortach.graph.builder import Builder
from tensortach.graph.ir import Value, ops_in_order
from tensortach.graph.sizes import Dim

_REQUIRED: Any = object()


class NeedsConstants(UnsupportedModelError):
    """What must be known at import depends on `inputs`, which `constants=` can fix."""

    inputs: Sequence[str] = ()


class Node:
    """An entry reads each attribute that it honours. One that it leaves unread refuses the node."""

    def __init__(
        self,
        b: Builder,
        op: str,
        opset: int,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
        wanted: Sequence[bool],
    ) -> None:
        self.b, self.op, self.opset, self.inputs = b, op, opset, inputs
        # For each output, whether the graph reads it.
        self.wanted = wanted
        self._attributes = attributes
        self.unread = set(attributes)

    def __getitem__(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise InputError(f"it is malformed: its input {index} is missing")
        return value

    @property
    def operands(self) -> list[Value]:
        return [self[index] for index in range(len(self.inputs))]

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        self.unread.discard(name)
        if default is _REQUIRED and name not in self._attributes:
            raise InputError(f"it is malformed: its attribute {name!r} is missing")
        return self._attributes.get(name, default)

    def choice(self, name: str, *allowed: Any) -> Any:
        """An attribute that must be one of these values, of which the first is the default."""
        if (value := self.attribute(name, allowed[0])) not in allowed:
            options = " or ".join(map(repr, allowed))
            raise UnsupportedModelError(f"its {name} is {value!r}, and the engine takes {options}")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.choice(name, int(default), int(not default)))

    def ignore(self, *names: str) -> None:
        """Accepts attributes that cannot change the result."""
        self.unread -= set(names)

    def axis(self, rank: int, default: Any = _REQUIRED) -> int:
        """The attribute `axis`, counted from the front."""
        return from_the_front([self.attribute("axis", default)], rank)[0]

    def constant(self, index: int, what: str) -> Array:
        """An input that must be the same in every call."""
        if (data := self[index].constant) is None:
            raise not_known(self.b, self[index], what)
        return data

    def sizes(self, index: int, what: str) -> list[Dim]:
        """An integer input that is known at import, if only as formulas of the free axes."""
        if (data := self[index].data) is None:
            raise not_known(self.b, self[index], what)
        return [size if isinstance(size, sizes.Symbolic) else int(size) for size in data.flat]

    def integers(self, index: int, name: str) -> list[int] | None:
        """A list that older opsets give as the attribute `name`, and newer ones as an input."""
        if self.optional(index) is None:
            values = self.attribute(name, None)
            return None if values is None else list(values)
        return [int(value) for value in self.constant(index, name).flat]

    def fixed(self, dims: Sequence[Dim], what: str) -> tuple[int, ...]:
        """Sizes that the operator cannot leave free."""
        if (numbers := sizes.static(dims)) is None:
            raise _needs_shapes(self.b, dims, what)
        return numbers


Entry: TypeAlias = Callable[[Node], Value | Sequence[Value | None]]


def from_the_front(axes: Sequence[int], rank: int) -> list[int]:
    if any(not -rank <= axis < rank for axis in axes) or len({a % rank for a in axes}) < len(axes):
        raise InputError(f"it is malformed: {list(axes)} are not distinct axes of {rank}")
    return [axis % rank for axis in axes]


def not_known(b: Builder, value: Value, what: str) -> UnsupportedModelError:
    """The refusal for a value that is needed at import, with the argument that would fix it."""
    ops = ops_in_order([value])
    read = {value, *(operand for op in ops for operand in op.operands)}
    if names := [name for name, given in b.inputs.items() if given in read]:
        example = ", ".join(f"{name!r}: ..." for name in names)
        error = NeedsConstants(
            f"its {what} must be known at import, but depends on the input "
            f"{' and '.join(map(repr, names))}: if that never changes, pass constants={{{example}}}"
        )
        error.inputs = names
        return error
    dims = [size for x in read for size in x.shape]
    dims += [
        size for x in read if x.data is not None and x.constant is None for size in x.data.flat
    ]
    dims += [size for op in ops if op.kind == "range" for size in op.options]
    return _needs_shapes(b, dims, what)


def _needs_shapes(b: Builder, dims: Sequence[Dim], what: str) -> UnsupportedModelError:
    axes = sorted({name for size in dims for name in sizes.axes_of(size)})
    if not axes:
        return UnsupportedModelError(f"its {what} is too large to be computed at import")
    name, value = next(
        (name, value) for name, value in b.inputs.items() if sizes.free_axis(axes[0]) in value.shape
    )
    return UnsupportedModelError(
        f"its {what} must be known at import, so the axis {' and '.join(map(repr, axes))} cannot "
        f"stay free: pass shapes={{{name!r}: {value.shape}}} with a number in its place"
    )
