"""Multiplies rows by the weights of a `dense` or `recurrent` node, at one precision."""

import numpy as np

from tensortach.backend.stored_weights import StoredWeights, quantize, store
from tensortach.base.arrays import Array, FloatArray


class Product:
    """`rows @ weights`. At int8 each row is quantized too, with a scale of its own."""

    def __init__(self, owner: str, weights: StoredWeights, precision: str) -> None:
        rounded = store(owner, weights.widened(), precision)
        self._scale = rounded.scale
        # float64 sums the products of int8 values exactly, and BLAS can do it.
        self._weights: Array = rounded.values.astype(
            np.float32 if self._scale is None else np.float64, copy=False
        )

    def __call__(self, rows: FloatArray) -> FloatArray:
        if self._scale is None:
            return np.asarray(rows @ self._weights)
        steps, row_scales = quantize(rows, axis=1)
        sums = (steps.astype(np.float64) @ self._weights).astype(np.float32)
        return np.asarray(sums * self._scale * row_scales)
