"""Checks of users' arguments. Each message opens with the operation's name."""

import math
import numbers
import operator
from typing import Any, cast

import numpy as np

from tensortach.backend.cuda.elementwise import all_finite
from tensortach.backend.ops_protocol import IndexArray
from tensortach.base.arrays import Array, FloatArray
from tensortach.base.errors import InputError
from tensortach.nn._devices import moved, on_gpu, row_major


def integers(name: str, arguments: tuple[Any, ...]) -> tuple[int, ...]:
    """A shape or a list of axes, given spread out or as one sequence."""
    if len(arguments) == 1 and isinstance(arguments[0], tuple | list):
        arguments = tuple(arguments[0])
    try:
        return tuple(map(operator.index, arguments))
    except TypeError:
        raise InputError(f"{name}: expected whole numbers, not {arguments!r}") from None


def axis_of(name: str, dim: int, shape: tuple[int, ...], extra: int = 0) -> int:
    """`dim` counted from the front, among the shape's axes and `extra` more."""
    count = len(shape) + extra
    if not isinstance(dim, numbers.Integral) or not -count <= dim < count:
        raise InputError(f"{name}: dim {dim!r} is out of range for shape {shape}")
    return int(dim) % count


def broadcast_shape(name: str, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise InputError(f"{name}: shapes {listed} do not broadcast") from None


def first_where(values: Array, is_bad: Array) -> str:
    """Such as `nan at [3, 0]`."""
    place = np.unravel_index(np.argmax(moved(is_bad, "cpu")), values.shape)
    return f"{moved(values, 'cpu')[place]!s} at {[int(index) for index in place]}"


def first_not_finite(values: FloatArray) -> str | None:
    if on_gpu(values):
        if all_finite([cast(Any, values)]):
            return None
    elif values.flags.forc:
        # One pass and no temporary array. Only an overflow needs the exact test as well.
        flat = values.ravel("K")
        with np.errstate(all="ignore"):
            if math.isfinite(np.dot(flat, flat)):
                return None
    is_finite = np.isfinite(values)
    return None if is_finite.all() else first_where(values, ~is_finite)


def class_labels(name: str, labels: Array, classes: int) -> IndexArray:
    """Numbers as int64, once each is a whole number from 0 to `classes` - 1."""
    is_valid = (labels >= 0) & (labels < classes)
    if labels.dtype.kind == "f":
        is_valid &= labels == np.floor(labels)
    if not is_valid.all():
        raise InputError(
            f"{name}: label {first_where(labels, ~is_valid)} is not one of the {classes} classes, "
            f"0 to {classes - 1}"
        )
    return row_major(labels.astype(np.int64, copy=False))
