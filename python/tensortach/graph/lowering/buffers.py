"""Blocks of memory whose axis order stays open until all their readers and writers are known."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import NamedTuple, TypeAlias

from tensortach.backend.program import Role
from tensortach.base.arrays import Array
from tensortach.graph.index_map import IndexMap, Step
from tensortach.graph.sizes import Dim, Shape, evaluate

# A move through a buffer, and the distance in memory that it must have.
Constraint: TypeAlias = tuple[Step, int]

# With more axes than this, only some of their orders are considered.
_MAX_PERMUTED_AXES = 4
# Stands in for every free axis when strides are compared.
_TYPICAL_LENGTH = 1024


class Layout(NamedTuple):
    """An order of a buffer's axes in memory, outermost first, without those of length 1."""

    order: tuple[int, ...]
    strides: Shape

    def distance(self, step: Step) -> Dim:
        total: Dim = 0
        for count, stride in zip(step, self.strides, strict=True):
            if count != 0:
                total = total + count * stride
        return total

    def typical_distance(self, step: Step) -> int:
        return abs(evaluate(self.distance(step), _TYPICAL_LENGTH))

    def by_falling_stride(self, index: IndexMap) -> list[int]:
        """The axes of a view, without those of length 1."""
        axes = [axis for axis, size in enumerate(index.shape) if size != 1]
        return sorted(axes, key=lambda axis: -self.typical_distance(index.steps[axis]))


class Buffer:
    """A tensor and the layouts that it may still take, the best first.

    A temporary with a `home` has no memory of its own, and is a part of another buffer.
    """

    def __init__(
        self,
        role: Role,
        dtype: str,
        shape: Shape,
        order: Sequence[int] | None = None,
        data: Array | None = None,
    ) -> None:
        """`order` is the preferred one. Ports have no other, and a state keeps its first axis."""
        self.role, self.dtype, self.shape, self.data = role, dtype, shape, data
        self.home: Region | None = None
        self.constraints: set[Constraint] = set()
        axes = tuple(axis for axis in order or range(len(shape)) if shape[axis] != 1)
        fixed = len(axes) if role in ("input", "output") else int(role == "state")
        head, free = axes[:fixed], axes[fixed:]
        orders: Iterable[tuple[int, ...]] = permutations(free)
        if len(free) > _MAX_PERMUTED_AXES:
            orders = [(*free[:i], *free[i + 1 :], free[i]) for i in reversed(range(len(free)))]
        self.layouts = [self._layout(head + tail) for tail in orders]

    def whole(self) -> Region:
        return Region(self, IndexMap.box(self.shape))

    def constrain(self, constraints: Iterable[Constraint]) -> bool:
        """Keeps the layouts that meet the constraints. If none does, nothing changes."""
        new = set(constraints) - self.constraints
        layouts = [
            layout
            for layout in self.layouts
            if all(layout.distance(step) == distance for step, distance in new)
        ]
        if layouts:
            self.layouts = layouts
            self.constraints |= new
        return bool(layouts)

    def _layout(self, order: tuple[int, ...]) -> Layout:
        strides: list[Dim] = [0] * len(self.shape)
        stride: Dim = 1
        for axis in reversed(order):
            strides[axis], stride = stride, stride * self.shape[axis]
        return Layout(order, tuple(strides))


class Region(NamedTuple):
    """A view of a buffer."""

    buffer: Buffer
    index_map: IndexMap

    @property
    def shape(self) -> Shape:
        return self.index_map.shape

    @property
    def is_broadcast(self) -> bool:
        pairs = zip(self.shape, self.index_map.steps, strict=True)
        return any(size != 1 and not any(step) for size, step in pairs)

    def view(self, index: IndexMap) -> Region:
        return Region(self.buffer, self.index_map.then(index))

    def permuted(self, order: Sequence[int | None]) -> Region:
        return Region(self.buffer, self.index_map.permuted(order))

    def resolved(self) -> Region:
        """The same elements, in the buffer that has the memory."""
        chain = []
        buffer = self.buffer
        while buffer.home:
            chain.append((buffer, buffer.home))
            buffer = buffer.home.buffer
        home = None
        for buffer, own in reversed(chain):
            home = buffer.home = home.view(own.index_map) if home else own
        return home.view(self.index_map) if home else self

    def reshaped(self, shape: Sequence[Dim], dense_rows: bool = False) -> Region | None:
        """A reshape with no copy, if a layout allows it. `dense_rows` makes the last stride 1."""
        buffer, index = self.resolved()
        index, gaps = index.reshaped(shape)
        constraints = [(gap, 0) for gap in gaps]
        if dense_rows and shape[-1] != 1:
            constraints.append((index.steps[-1], 1))
        return Region(buffer, index) if buffer.constrain(constraints) else None

    def make_innermost(self, axis: int) -> bool:
        """Gives an axis the stride 1, if a layout allows it."""
        buffer, index = self.resolved()
        return index.shape[axis] == 1 or buffer.constrain([(index.steps[axis], 1)])

    def prefer_innermost(self, axis: int) -> None:
        """Keeps the layouts that give an axis its smallest stride."""
        buffer, index = self.resolved()
        if len(buffer.layouts) > 1:
            strides = [layout.typical_distance(index.steps[axis]) for layout in buffer.layouts]
            pairs = zip(buffer.layouts, strides, strict=True)
            buffer.layouts = [layout for layout, stride in pairs if stride == min(strides)]

    def innermost_axis(self) -> int | None:
        """The axis that has the smallest stride in every layout that is left."""
        buffer, index = self.resolved()
        last = {tuple(layout.by_falling_stride(index)[-1:]) for layout in buffer.layouts}
        return next(iter(last.pop()), None) if len(last) == 1 else None
