"""Checks users' arguments. Each error message starts with the operation's name."""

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
    """Return a shape or a list of axes, given as separate arguments or as one sequence."""
    if len(arguments) == 1 and isinstance(arguments[0], tuple | list):
        arguments = tuple(arguments[0])
    try:
        return tuple(map(operator.index, arguments))
    except TypeError:
        raise InputError(f"{name}: expected whole numbers, not {arguments!r}") from None


def axis_of(name: str, dim: int, shape: tuple[int, ...], extra: int = 0) -> int:
    """Return `dim` as a non-negative axis. `extra` allows that many axes beyond the shape's."""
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
    """Describe the first bad value and its position, as in `nan at [3, 0]`."""
    place = np.unravel_index(np.argmax(moved(is_bad, "cpu")), values.shape)
    return f"{moved(values, 'cpu')[place]!s} at {[int(index) for index in place]}"


def first_not_finite(values: FloatArray) -> str | None:
    """Describe the first NaN or infinity, or return None if there is none."""
    if on_gpu(values):
        if all_finite([cast(Any, values)]):
            return None
    elif values.flags.forc:
        # A finite dot product proves that all values are finite, with no temporary array.
        flat = values.ravel("K")
        with np.errstate(all="ignore"):
            if math.isfinite(np.dot(flat, flat)):
                return None
    is_finite = np.isfinite(values)
    return None if is_finite.all() else first_where(values, ~is_finite)


def class_labels(name: str, labels: Array, classes: int) -> IndexArray:
    """Return the labels as int64, after checking that each is a whole number below `classes`."""
    is_valid = (labels >= 0) & (labels < classes)
    if labels.dtype.kind == "f":
        is_valid &= labels == np.floor(labels)
    if not is_valid.all():
        raise InputError(
            f"{name}: label {first_where(labels, ~is_valid)} is not one of the {classes} classes, "
            f"0 to {classes - 1}"
        )
    return row_major(labels.astype(np.int64, copy=False))
