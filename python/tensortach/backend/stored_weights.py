"""What float16 and int8 do to a matrix of weights, in files and in the NumPy backend."""

from typing import NamedTuple

import numpy as np

from tensortach.base.arrays import Array, FloatArray
from tensortach.base.errors import UnsupportedModelError

INT8_MAX_INPUTS = (2**31 - 1) // 127**2
# Keeps 127 / peak finite, so that zeros quantize to zeros.
_SMALLEST_PEAK = np.float32(2.0**-100)


class StoredWeights(NamedTuple):
    """A matrix of shape (inputs, outputs). At int8 it has a scale for each column."""

    values: Array
    scale: FloatArray | None = None

    def widened(self) -> FloatArray:
        values = self.values.astype(np.float32, copy=False)
        return values if self.scale is None else values * self.scale


def quantize(values: FloatArray, axis: int) -> tuple[FloatArray, FloatArray]:
    """Whole numbers within +-127, and a scale for each line along `axis`."""
    peak = np.abs(values).max(axis=axis, keepdims=True, initial=_SMALLEST_PEAK)
    return np.rint(values * (np.float32(127) / peak)), peak / np.float32(127)


def store(owner: str, weights: FloatArray, precision: str) -> StoredWeights:
    """`weights` rounded to a precision. `owner` names their layer or node in an error."""
    if precision == "float32":
        return StoredWeights(weights)
    with np.errstate(all="ignore"):
        return _as_float16(owner, weights) if precision == "float16" else _as_int8(owner, weights)


def _as_float16(owner: str, weights: FloatArray) -> StoredWeights:
    rounded = weights.astype(np.float16)
    overflowed = weights[np.isinf(rounded)]
    if overflowed.size:
        raise UnsupportedModelError(
            f"{owner} has a weight of {overflowed[0]:g}, "
            "beyond float16's largest value, 65504: use float32 or int8"
        )
    return StoredWeights(rounded)


def _as_int8(owner: str, weights: FloatArray) -> StoredWeights:
    if len(weights) > INT8_MAX_INPUTS:
        raise UnsupportedModelError(
            f"{owner} has {len(weights)} inputs, "
            f"but int8 sums are exact only up to {INT8_MAX_INPUTS}: use float32 or float16"
        )
    steps, scale = quantize(weights, axis=0)
    return StoredWeights(steps.astype(np.int8), scale[0])
