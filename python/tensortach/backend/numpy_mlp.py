"""MLP inference in NumPy: the fallback, and the readable statement of what each precision means."""

from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

from tensortach.backend.arguments import forward_input, precision_index
from tensortach.backend.numpy_activations import ACTIVATE
from tensortach.backend.protocol import PRECISIONS, Layer
from tensortach.backend.recording import Intermittent, intermittent_kernel
from tensortach.base.arrays import FloatArray
from tensortach.base.errors import UnsupportedModelError

Affine = Callable[[FloatArray], FloatArray]

_INT8_MAX_INPUTS = (2**31 - 1) // 127**2
# Keeps 127 / peak finite, so that zeros quantize to zeros.
_SMALLEST_PEAK = np.float32(2.0**-100)
_BLOCK_ROWS = 1024
_BYTES_PER_WEIGHT = (4, 2, 1)


def _quantize(values: FloatArray, axis: int) -> tuple[npt.NDArray[np.float64], FloatArray]:
    """Whole numbers in +-127 and their scales. float64 sums them exactly, and BLAS can do it."""
    peak = np.maximum(np.abs(values).max(axis=axis, keepdims=True), _SMALLEST_PEAK)
    steps = np.rint(values * (np.float32(127) / peak))
    return steps.astype(np.float64), peak / np.float32(127)


def _float32_affine(index: int, layer: Layer) -> Affine:
    return lambda x: x @ layer.weights + layer.bias


def float16_weights(index: int, layer: Layer) -> npt.NDArray[np.float16]:
    with np.errstate(over="ignore", under="ignore"):
        rounded = layer.weights.astype(np.float16)
    overflowed = layer.weights[np.isinf(rounded)]
    if overflowed.size:
        raise UnsupportedModelError(
            f"layer {index} has a weight of {overflowed[0]:g}, "
            "beyond float16's largest value, 65504: use float32 or int8"
        )
    return rounded


def _float16_affine(index: int, layer: Layer) -> Affine:
    rounded = float16_weights(index, layer).astype(np.float32)
    return lambda x: x @ rounded + layer.bias


def int8_weights(index: int, layer: Layer) -> tuple[npt.NDArray[np.float64], FloatArray]:
    if len(layer.weights) > _INT8_MAX_INPUTS:
        raise UnsupportedModelError(
            f"layer {index} has {len(layer.weights)} inputs, "
            f"but int8 sums are exact only up to {_INT8_MAX_INPUTS}: use float32 or float16"
        )
    return _quantize(layer.weights, axis=0)


def _int8_affine(index: int, layer: Layer) -> Affine:
    weight_steps, column_scales = int8_weights(index, layer)

    def affine(x: FloatArray) -> FloatArray:
        steps, row_scales = _quantize(x, axis=1)
        sums = (steps @ weight_steps).astype(np.float32)
        return sums * column_scales * row_scales + layer.bias

    return affine


_AFFINE_OF_PRECISION = (_float32_affine, _float16_affine, _int8_affine)


class NumpyMlpEngine:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = tuple(layers)
        self._inputs = len(layers[0].weights)
        self._outputs = len(layers[-1].bias)
        self._affines: dict[int, list[Affine]] = {}
        self._labels = [
            f"mlp layer {index}: {len(weights)}x{len(bias)} {activation} "
            for index, (weights, bias, activation) in enumerate(layers)
        ]

    def forward(self, x: npt.ArrayLike, precision: str, out: FloatArray | None, /) -> FloatArray:
        # Like the C kernels, let NaN and infinity flow through without a warning.
        with np.errstate(all="ignore"):
            return self._forward(x, precision, out)

    def _forward(self, x: npt.ArrayLike, precision: str, out: FloatArray | None) -> FloatArray:
        index = precision_index(precision)
        affines = self._affines_at(index)
        x = forward_input(x, out, self._inputs, self._outputs)
        if out is None:
            out = np.empty((*x.shape[:-1], self._outputs), np.float32)
        rows, results = x.reshape(-1, self._inputs), np.asarray(out).reshape(-1, self._outputs)
        regions = self._regions(index, len(rows))
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = rows[start : start + _BLOCK_ROWS]
            for affine, layer, region in zip(affines, self._layers, regions, strict=True):
                with region:
                    block = ACTIVATE[layer.activation](affine(block))
            results[start : start + _BLOCK_ROWS] = block
        for region in regions:
            region.finish()
        return out

    def _regions(self, precision: int, rows: int) -> list[Intermittent]:
        """With the names, FLOPs and bytes of csrc/mlp/forward.c."""
        return [
            intermittent_kernel(
                label + PRECISIONS[precision],
                2 * rows * weights.size,
                weights.size * _BYTES_PER_WEIGHT[precision]
                + 4 * (len(bias) + rows * sum(weights.shape)),
            )
            for label, (weights, bias, _) in zip(self._labels, self._layers, strict=True)
        ]

    def _affines_at(self, precision: int) -> list[Affine]:
        if precision not in self._affines:
            prepare = _AFFINE_OF_PRECISION[precision]
            self._affines[precision] = [prepare(*numbered) for numbered in enumerate(self._layers)]
        return self._affines[precision]
