"""Turning what users pass into the arrays that the engine takes."""

import sys
from typing import Any

import numpy as np
import numpy.typing as npt

from tensortach.base.errors import InputError, one_line
from tensortach.base.optional import is_instance

Array = npt.NDArray[Any]
FloatArray = npt.NDArray[np.float32]


def as_array(values: Any, name: str) -> Array:
    refuse_masked(values, name)
    try:
        array = np.asarray(values)
        # A data frame with columns of several types arrives as objects.
        return np.array(array.tolist()) if array.dtype.kind == "O" else array
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers: {one_line(error)}") from error


def as_float32(values: npt.ArrayLike, name: str) -> FloatArray:
    """`values` as aligned, C-ordered float32; copied only if it is not that already."""
    array = as_array(values, name)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype.name}")
    return np.require(array, np.float32, ("C", "A"))


def on_host(value: Any) -> Any:
    """A tensor of PyTorch's or CuPy's in a form that NumPy can read; anything else as it is."""
    if is_instance(value, "torch", "Tensor"):
        value = value.detach().cpu()
        return value.float() if str(value.dtype) == "torch.bfloat16" else value
    return value.get() if is_instance(value, "cupy", "ndarray") else value


def refuse_masked(values: object, name: str) -> None:
    """NumPy's conversions drop a mask, and keep whatever lies under it."""
    if type(values) is np.ndarray or not (ma := sys.modules.get("numpy.ma")):
        return
    for part in values if isinstance(values, list | tuple) else (values,):
        if isinstance(part, ma.MaskedArray) and not part.dtype.names and ma.is_masked(part):
            raise InputError(
                f"{name} has masked values: drop those rows, or give them values with .filled()"
            )
