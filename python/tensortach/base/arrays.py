"""Converts what users pass to the arrays that the engine takes."""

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
    """Return `values` as aligned, C-ordered float32, and copy them only if they are not."""
    array = as_array(values, name)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype.name}")
    return np.require(array, np.float32, ("C", "A"))


def on_host(value: Any) -> Any:
    """Copy a PyTorch or CuPy tensor to where NumPy can read it. Other values pass through."""
    if is_instance(value, "torch", "Tensor"):
        value = value.detach().cpu()
        return value.float() if str(value.dtype) == "torch.bfloat16" else value
    return value.get() if is_instance(value, "cupy", "ndarray") else value


def refuse_masked(values: object, name: str) -> None:
    """Refuse masked values, since NumPy's conversions drop the mask and keep what it hid."""
    if type(values) is np.ndarray or not (ma := sys.modules.get("numpy.ma")):
        return
    for part in values if isinstance(values, list | tuple) else (values,):
        if isinstance(part, ma.MaskedArray) and not part.dtype.names and ma.is_masked(part):
            raise InputError(
                f"{name} has masked values: drop those rows, or give them values with .filled()"
            )
