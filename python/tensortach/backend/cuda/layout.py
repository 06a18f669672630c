"""Computes the shapes and strides of NumPy-style views. Strides are in elements."""

import math
import operator
from collections.abc import Sequence
from typing import Any

Shape = tuple[int, ...]


def row_major(shape: Shape) -> Shape:
    strides, step = [], 1
    for length in reversed(shape):
        strides.append(step)
        step *= length or 1
    return tuple(reversed(strides))


def is_row_major(shape: Shape, strides: Shape) -> bool:
    step = 1
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length != 1 and stride != step:
            return 0 in shape
        step *= length
    return True


def span(shape: Shape, strides: Shape) -> tuple[int, int]:
    """Return the range of element offsets that the array covers, relative to its first."""
    if 0 in shape:
        return 0, 0
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + 1


def resolved(shape: Shape, size: int) -> Shape:
    """Return `shape` with the inferred length in place of -1."""
    whole = shape
    if -1 in shape and (known := -math.prod(shape)) > 0:
        axis = shape.index(-1)
        whole = (*shape[:axis], size // known, *shape[axis + 1 :])
    if math.prod(whole) != size or min(whole, default=0) < 0:
        raise ValueError(f"{size} values do not fill shape {shape}")
    return whole


def reshaped(shape: Shape, strides: Shape, wanted: Shape) -> Shape | None:
    """Return the strides of a view with another shape, or None if that takes a copy."""
    if is_row_major(shape, strides):
        return row_major(wanted)
    old = [axis for axis in zip(shape, strides, strict=True) if axis[0] != 1]
    result, left, step = [], 1, 1
    for length in reversed(wanted):
        if left == 1 and length != 1:
            left, step = old.pop()
        while left % length:
            outer_length, outer_stride = old.pop()
            if outer_stride != left * step:
                return None
            left *= outer_length
        result.append(step)
        left, step = left // length, step * length
    return tuple(reversed(result))


def broadcast(shape: Shape, strides: Shape, wanted: Shape) -> Shape:
    extra = len(wanted) - len(shape)
    if (
        extra < 0
        or min(wanted, default=0) < 0
        or any(old not in (1, new) for old, new in zip(shape, wanted[extra:], strict=True))
    ):
        raise ValueError(f"shape {shape} does not broadcast to {wanted}")
    kept = (0 if length == 1 else stride for length, stride in zip(shape, strides, strict=True))
    return (0,) * extra + tuple(kept)


def without_ellipsis(key: Sequence[Any], taken: int, ndim: int) -> list[Any]:
    """Expand a key's ellipsis, or its end, into full slices for the axes that it leaves out."""
    places = [place for place, part in enumerate(key) if part is ...] or [len(key)]
    if len(places) > 1:
        raise IndexError("an index can have only a single ellipsis")
    if taken > ndim:
        raise IndexError(f"too many indices: {taken} for {ndim} axes")
    return [*key[: places[0]], *[slice(None)] * (ndim - taken), *key[places[0] + 1 :]]


def sliced(shape: Shape, strides: Shape, key: Sequence[Any]) -> tuple[int, Shape, Shape]:
    """Return the offset, shape and strides for a key of integers, slices, None and `...`."""
    taken = sum(part is not None and part is not ... for part in key)
    offset, axis, lengths, steps = 0, 0, [], []
    for part in without_ellipsis(key, taken, len(shape)):
        if part is None:
            lengths.append(1)
            steps.append(0)
            continue
        length, stride = shape[axis], strides[axis]
        if isinstance(part, slice):
            chosen = range(length)[part]
            offset += chosen.start * stride
            lengths.append(len(chosen))
            steps.append(chosen.step * stride if len(chosen) > 1 else stride)
        elif -length <= (place := operator.index(part)) < length:
            offset += place % length * stride
        else:
            raise IndexError(f"index {place} is out of bounds for axis {axis} with size {length}")
        axis += 1
    return 0 if 0 in lengths else offset, tuple(lengths), tuple(steps)
