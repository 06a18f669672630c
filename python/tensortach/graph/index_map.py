"""Affine maps from a view's indices to its source's: slices, transposes, broadcasts and windows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from tensortach.graph.sizes import Dim, Shape, at_most, exact_quotient, product, static

# A move through the source, with an entry for each of the source's axes.
Step: TypeAlias = tuple[Dim, ...]
# For each axis of a result, the axis that it comes from, or None for a new axis of length 1.
Order: TypeAlias = Sequence[int | None]


class IndexMap(NamedTuple):
    """Element `(i, j, ...)` of the view is the source's `start + i * steps[0] + j * steps[1]...`.

    An axis of length 1 has a step of zeros, so that equal views have equal maps.
    """

    shape: Shape
    start: Step
    steps: tuple[Step, ...]

    @staticmethod
    def of(shape: Sequence[Dim], start: Sequence[Dim], steps: Sequence[Step]) -> IndexMap:
        still = (0,) * len(start)
        moves = (still if size == 1 else step for size, step in zip(shape, steps, strict=True))
        return IndexMap(tuple(shape), tuple(start), tuple(moves))

    @staticmethod
    def box(shape: Sequence[Dim], start: Sequence[Dim] | None = None) -> IndexMap:
        """A block of the source with the source's own axes. With no `start`, the identity."""
        steps = _identity_steps(tuple([size != 1 for size in shape]))
        return IndexMap(tuple(shape), tuple(start or (0,) * len(shape)), steps)

    @property
    def is_box(self) -> bool:
        return len(self.start) == len(self.shape) and self == IndexMap.box(self.shape, self.start)

    @property
    def is_static(self) -> bool:
        return all(static(sizes) is not None for sizes in (self.shape, self.start, *self.steps))

    def move(self, step: Step) -> Step:
        """A move through the view, as a move through the source."""
        total: list[Dim] = [0] * len(self.start)
        for count, own in zip(step, self.steps, strict=True):
            if count != 0:
                total = [old + count * size for old, size in zip(total, own, strict=True)]
        return tuple(total)

    def then(self, view: IndexMap) -> IndexMap:
        """A view of this view, as a view of the source."""
        start = tuple(a + b for a, b in zip(self.start, self.move(view.start), strict=True))
        return IndexMap(view.shape, start, tuple(map(self.move, view.steps)))

    def permuted(self, order: Order) -> IndexMap:
        """The axes in a new order. One that is left out stays at its index 0."""
        still = (0,) * len(self.start)
        shape = tuple(1 if axis is None else self.shape[axis] for axis in order)
        steps = tuple(still if axis is None else self.steps[axis] for axis in order)
        return IndexMap(shape, self.start, steps)

    def sliced(self, axis: int, start: Dim, length: Dim, step: int = 1) -> IndexMap:
        shape, steps = list(self.shape), list(self.steps)
        first = [a + start * b for a, b in zip(self.start, steps[axis], strict=True)]
        shape[axis], steps[axis] = length, scaled(steps[axis], step)
        return IndexMap.of(shape, first, steps)

    def broadcast(self, shape: Sequence[Dim]) -> IndexMap:
        added = ((0,) * len(self.start),) * (len(shape) - len(self.shape))
        return IndexMap(tuple(shape), self.start, added + self.steps)

    def reshaped(self, shape: Sequence[Dim]) -> tuple[IndexMap, list[Step]]:
        """The same elements in a new shape, and the moves that must be no move in memory.

        Merging two axes is affine only where the outer one continues the inner one in memory. The
        merged axis then runs along the inner one, past its end.
        """
        old = [(size, step) for size, step in zip(self.shape, self.steps, strict=True) if size != 1]
        steps: list[Step] = []
        gaps: list[Step] = []
        step: Step = (0,) * len(self.start)
        left: Dim = 1
        for size in reversed(shape):
            if left == 1 and old:
                left, step = old.pop()
            while (rest := exact_quotient(left, size)) is None and old:
                outer_size, outer = old.pop()
                gaps.append(tuple(a - b * left for a, b in zip(outer, step, strict=True)))
                left = left * outer_size
            steps.append(step)
            step, left = scaled(step, size), 1 if rest is None else rest
        # Axes are left over where the two shapes agree only by a requirement on the sizes.
        for outer_size, outer in reversed(old):
            gaps.append(tuple(a - b * left for a, b in zip(outer, step, strict=True)))
            left = left * outer_size
        return IndexMap.of(shape, self.start, steps[::-1]), [gap for gap in gaps if any(gap)]

    def before_reshape(self, old: Shape, new: Shape) -> IndexMap | None:
        """This view of a reshaped tensor as a view of the original, if one shows the same."""
        if any(self.start) or product(old) != product(new):
            return None
        flat = IndexMap.box([product(new)]).reshaped(new)[0]
        strides = [product(old[axis + 1 :]) for axis in range(len(old))]
        steps = []
        for step in self.steps:
            counts = [exact_quotient(flat.move(step)[0], stride) for stride in strides]
            fitting = (
                along(axis, len(old), count)
                for axis, count in enumerate(counts)
                if isinstance(count, int) and count >= 0 and old[axis] != 1
            )
            if (own := next(fitting, None)) is None:
                return None
            steps.append(own)
        index = IndexMap(self.shape, (0,) * len(old), tuple(steps))
        reaches = (index.reach(axis) for axis in range(len(old)))
        fits = all(r and at_most(r[1] + 1, n) for r, n in zip(reaches, old, strict=True))
        return index if fits else None

    def as_order(self, source: Shape) -> list[int | None] | None:
        """The order of the source's axes, if the view shows each of its elements exactly once."""
        order: list[int | None] = []
        for size, step in zip(self.shape, self.steps, strict=True):
            axis = step.index(1) if 1 in step else None
            if size != 1 and (axis is None or source[axis] != size or axis in order):
                return None
            order.append(axis)
        is_whole = all(size == 1 or axis in order for axis, size in enumerate(source))
        return order if is_whole and self == IndexMap.box(source).permuted(order) else None

    def reach(self, axis: int) -> tuple[Dim, Dim] | None:
        """The first and the last index read on an axis of the source, if the steps are known."""
        low = high = self.start[axis]
        for size, step in zip(self.shape, self.steps, strict=True):
            count = step[axis]
            if not isinstance(count, int):
                return None
            low, high = low + min(count, 0) * (size - 1), high + max(count, 0) * (size - 1)
        return low, high


def along(axis: int, rank: int, count: Dim = 1) -> Step:
    """A move along one axis."""
    return (0,) * axis + (count,) + (0,) * (rank - axis - 1)


def scaled(step: Step, factor: Dim) -> Step:
    return tuple(size * factor for size in step)


def inverse(order: Order, rank: int) -> list[int | None]:
    """The order that undoes `order`, which was taken from `rank` axes."""
    return [order.index(axis) if axis in order else None for axis in range(rank)]


@cache
def _identity_steps(moves: tuple[bool, ...]) -> tuple[Step, ...]:
    return tuple(along(axis, len(moves), int(move)) for axis, move in enumerate(moves))
