"""The operations that only show or place values: views, reshapes and assembled tensors."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tensortach.base.arrays import Array
from tensortach.base.errors import InputError
from tensortach.graph import sizes
from tensortach.graph.builder.core import Core, stored_size
from tensortach.graph.index_map import IndexMap, Order, along
from tensortach.graph.ir import Value
from tensortach.graph.sizes import Dim, Shape

# A value, and where it lies in an assembled tensor.
Piece: TypeAlias = tuple[Value, IndexMap]

# Looking through more pieces than this for every view would make import time quadratic.
_MAX_SEARCHED_PIECES = 32
_MAX_EXPANDED_CONSTANT = 2**22


class Views(Core):
    """A view of a view is one view, and a view of a constant is a constant."""

    def view(self, x: Value, index: IndexMap) -> Value:
        """The elements of `x` that `index` picks, which must lie within it."""
        while index != IndexMap.box(x.shape):
            if op := x.made_by("view"):
                x, index = op.operands[0], op.options[0].then(index)
            elif inner := _within_one_piece(x, index):
                x, index = inner
            elif (op := x.made_by("reshape")) and (
                unmerged := index.before_reshape(op.operands[0].shape, x.shape)
            ):
                x, index = op.operands[0], unmerged
            else:
                break
        else:
            return x
        if 0 in index.shape and (shape := sizes.static(index.shape)):
            return self.constant(np.zeros(shape, x.dtype))
        if x.data is not None and index.is_static:
            return self.known(_view_of_array(x.data, index), x.dtype)
        return self.emit("view", [x], [(x.dtype, index.shape)], [index])[0]

    def transpose(self, x: Value, order: Order) -> Value:
        """Reorders axes. None adds an axis of length 1, and such an axis may be left out."""
        return self.view(x, IndexMap.box(x.shape).permuted(order))

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = list(range(x.rank))
        order.insert(destination % x.rank, order.pop(source))
        return self.transpose(x, order)

    def slice(self, x: Value, axis: int, start: Dim, length: Dim, step: int = 1) -> Value:
        """Takes `length` elements along an axis, which must lie within it."""
        return self.view(x, IndexMap.box(x.shape).sliced(axis, start, length, step))

    def with_rank(self, x: Value, rank: int) -> Value:
        """Adds leading axes of length 1."""
        return self.transpose(x, [*[None] * (rank - x.rank), *range(x.rank)])

    def with_shape(self, x: Value, shape: Sequence[Dim], what: str) -> Value:
        """Requires `x` to have this shape, and returns it with these formulas for its sizes."""
        if x.rank != len(shape):
            raise InputError(f"{what} must be equal, and are {list(x.shape)} and {list(shape)}")
        for own, wanted in zip(x.shape, shape, strict=True):
            self.require_equal(own, wanted, what)
        return self.view(x, IndexMap.box(shape))

    def broadcast_shape(self, *shapes: Shape) -> Shape:
        """The shape that NumPy broadcasts these to. A free axis is never taken to be 1."""
        result: list[Dim] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, size in enumerate(shape, len(result) - len(shape)):
                if result[axis] == 1:
                    result[axis] = size
                elif size != 1:
                    result[axis] = self.require_equal(result[axis], size, "the operands' sizes")
        return tuple(result)

    def aligned(self, x: Value, shape: Shape) -> Value:
        """`x` with the rank and the sizes of `shape`, except on the axes that it broadcasts."""
        x = self.with_rank(x, len(shape))
        if x.rank > len(shape):
            raise InputError(f"the shape {list(x.shape)} does not broadcast to {list(shape)}")
        wanted = [1 if own == 1 else size for own, size in zip(x.shape, shape, strict=True)]
        return self.with_shape(x, wanted, "the operands' sizes")

    def broadcast(self, x: Value, shape: Sequence[Dim]) -> Value:
        x = self.aligned(x, tuple(shape))
        return self.view(x, IndexMap.box(x.shape).broadcast(shape))

    def full(self, shape: Sequence[Dim], fill: float, dtype: str = "float32") -> Value:
        return self.broadcast(self.constant(fill, dtype), shape)

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """The same values in C order. One size may be -1, and is then inferred."""
        shape = self._complete_shape(x.shape, list(shape))
        if 0 in shape:
            return self.full(shape, 0, x.dtype)
        while True:
            op = x.made_by("view", "reshape")
            index = op.options[0] if op and op.kind == "view" else IndexMap.box(x.shape)
            source = op.operands[0] if op and op.kind == "view" else x
            if op and (op.kind == "reshape" or _keeps_c_order(source.shape, index)):
                x = op.operands[0]
                continue
            reshaped, gaps = index.reshaped(shape)
            if not gaps:
                return self.view(source, reshaped)
            break
        data, numbers = x.data, sizes.static(shape)
        if data is not None and numbers and data.size <= stored_size(data) + _MAX_EXPANDED_CONSTANT:
            return self.known(data.reshape(numbers), x.dtype)
        return self.emit("reshape", [x], [(x.dtype, shape)])[0]

    def assemble(self, shape: Sequence[Dim], pieces: Sequence[Piece]) -> Value:
        """A tensor that is filled by disjoint pieces, of one type."""
        dtype = pieces[0][0].dtype
        if any(value.dtype != dtype for value, _ in pieces):
            raise InputError(f"the types {sorted({v.dtype for v, _ in pieces})} cannot be joined")
        pieces = [(value, place) for value, place in pieces if 0 not in place.shape]
        if not pieces:
            return self.full(shape, 0, dtype)
        if len(pieces) == 1 and pieces[0][1] == IndexMap.box(shape):
            return pieces[0][0]
        values, places = zip(*pieces, strict=True)
        return self.emit("assemble", values, [(dtype, tuple(shape))], places)[0]

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        shape = list(parts[0].shape)
        axis %= len(shape)
        arrays = [part.data for part in parts if part.data is not None]
        if len(arrays) == len(parts) and len({part.dtype for part in parts}) == 1:
            return self.known(np.concatenate(arrays, axis), parts[0].dtype)
        pieces: list[Piece] = []
        total: Dim = 0
        for part in parts:
            shape[axis] = part.shape[axis]
            fitted = self.with_shape(part, shape, "the sizes of the joined tensors")
            pieces.append((fitted, IndexMap.box(shape, along(axis, len(shape), total))))
            total = total + shape[axis]
        shape[axis] = total
        return self.assemble(shape, pieces)

    def pad(self, x: Value, before: Sequence[Dim], after: Sequence[Dim], fill: Value) -> Value:
        """Surrounds `x` with a scalar. No amount may be negative."""
        shape = [a + size + b for a, size, b in zip(before, x.shape, after, strict=True)]
        pieces = [(x, IndexMap.box(x.shape, before))]
        rest = IndexMap.box(shape)
        for axis, (low, size, high) in enumerate(zip(before, x.shape, after, strict=True)):
            borders = [rest.sliced(axis, 0, low), rest.sliced(axis, low + size, high)]
            if low == high and axis:
                # Two borders of one width are one view, and so one node.
                first, jump = borders[0], along(axis, x.rank, low + size)
                steps = (first.steps[0], jump, *first.steps[1:])
                borders = [IndexMap((first.shape[0], 2, *first.shape[1:]), first.start, steps)]
            pieces += [(self.broadcast(fill, b.shape), b) for b in borders if 0 not in b.shape]
            rest = rest.sliced(axis, low, size)
        return self.assemble(shape, pieces)

    def update(self, x: Value, start: Sequence[Dim], block: Value) -> Value:
        """`x` with `block` in place of the values from `start` on."""
        pieces = [(block, IndexMap.box(block.shape, start))]
        rest = IndexMap.box(x.shape)
        for axis, (first, size) in enumerate(zip(start, block.shape, strict=True)):
            end = first + size
            for kept in (rest.sliced(axis, 0, first), rest.sliced(axis, end, x.shape[axis] - end)):
                if 0 not in kept.shape:
                    pieces += self._pieces_within(x, kept)
            rest = rest.sliced(axis, first, size)
        return self.assemble(x.shape, pieces)

    def _pieces_within(self, x: Value, box: IndexMap) -> list[Piece]:
        """A box of `x`, cut along the pieces of `x`, so that a chain of updates is one assembly."""
        pieces = _pieces(x)
        if not (pieces and box.is_static and all(p.is_box and p.is_static for _, p in pieces)):
            return [(self.view(x, box), box)]
        parts = []
        for _, place in pieces:
            start = np.maximum(np.array(box.start), np.array(place.start))
            end = np.minimum(*(np.array([b.start, b.shape]).sum(axis=0) for b in (box, place)))
            if (end > start).all():
                part = IndexMap.box((end - start).tolist(), start.tolist())
                parts.append((self.view(x, part), part))
        return parts

    def _complete_shape(self, old: Shape, new: list[Dim]) -> Shape:
        total = sizes.product(old)
        if -1 in new:
            axis = new.index(-1)
            new[axis] = total // sizes.product(new[:axis] + new[axis + 1 :])
        if any(sizes.at_most(size, -1) for size in new):
            raise InputError(f"{new} is not a shape")
        # Sizes that both shapes have say nothing, and would hide which axis is bound.
        own, other = list(old), []
        for size in new:
            if size in own and size != 0:
                own.remove(size)
            else:
                other.append(size)
        what = f"the numbers of values in the shapes {list(old)} and {new}"
        if total != sizes.product(new):
            self.require_equal(sizes.product(own), sizes.product(other), what)
        return tuple(new)


def _keeps_c_order(source: Shape, index: IndexMap) -> bool:
    if sizes.product(source) != sizes.product(index.shape):
        return False
    return IndexMap.box(source).reshaped(index.shape) == (index, [])


def _pieces(x: Value) -> list[Piece]:
    op = x.made_by("assemble")
    if op is None or len(op.inputs) > _MAX_SEARCHED_PIECES:
        return []
    return list(zip(op.operands, op.options, strict=True))


def _within_one_piece(x: Value, index: IndexMap) -> Piece | None:
    """The piece of an assembled tensor that holds all of a view, and the view of that piece."""
    pieces = _pieces(x)
    reaches = [index.reach(axis) for axis in range(x.rank)] if pieces else []
    for value, place in pieces:
        if place.is_box and all(
            reach and sizes.at_most(start, reach[0]) and sizes.at_most(reach[1] + 1, start + size)
            for reach, start, size in zip(reaches, place.start, place.shape, strict=True)
        ):
            start = tuple(a - b for a, b in zip(index.start, place.start, strict=True))
            return value, index._replace(start=start)
    return None


def _view_of_array(data: Array, index: IndexMap) -> Array:
    shape, start = np.array(index.shape, int), np.array(index.start, int)
    steps = np.array(index.steps, int).reshape(len(shape), data.ndim)
    spans = steps * (shape[:, None] - 1)
    if (start + spans.clip(max=0).sum(0) < 0).any() or (
        start + spans.clip(0).sum(0) >= data.shape
    ).any():
        raise InputError(f"it reads outside a constant of the shape {list(data.shape)}")
    if data.dtype == object:
        places = np.moveaxis(np.indices(shape.tolist()), 0, -1) @ steps + start
        flat = places @ np.cumprod([1, *data.shape[:0:-1]])[::-1][: data.ndim]
        return np.asarray(data.ravel()[flat], object)
    corner: tuple[Any, ...] = (*(slice(at, None) for at in start), ...)
    strides = steps @ np.array(data.strides, int)
    return np.lib.stride_tricks.as_strided(
        data[corner], shape.tolist(), strides.tolist(), writeable=False
    )
