"""Turning what users pass into the arrays that the engine takes."""

import numpy as np
import numpy.typing as npt

from tensortach.base.errors import InputError, one_line

FloatArray = npt.NDArray[np.float32]


def as_float32(values: npt.ArrayLike, name: str) -> FloatArray:
    """`values` as aligned, C-ordered float32; copied only if it is not that already."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers: {one_line(error)}") from error
    if array.dtype.kind == "O":
        # A data frame with columns of several types arrives as objects.
        array = np.array(array.tolist())
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype.name}")
    return np.require(array, np.float32, ("C", "A"))
