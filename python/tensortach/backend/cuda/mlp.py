"""An MLP's forward pass on the GPU, for each kind of array.

A small batch takes a few microseconds, so a clean call does little here but read attributes.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensortach.backend.arguments import check_width, forward_input, precision_index
from tensortach.backend.cuda import layout
from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.device import require_gpu
from tensortach.backend.cuda.layout import Shape
from tensortach.backend.protocol import Layer, numbered
from tensortach.base.arrays import FloatArray
from tensortach.base.errors import InputError

# x's address, whether it is half, the rows, the same two of y, and the stream.
Launch = Callable[[int, bool, int, int, bool, int], None]

_IS_HALF: dict[Any, bool] = {np.dtype(np.float32): False, np.dtype(np.float16): True}


class _Batch(NamedTuple):
    rows: int
    x_strides: Shape
    y_shape: Shape
    y_strides: Shape


@lru_cache(256)
def _batch(shape: Shape, inputs: int, outputs: int) -> _Batch:
    shape = tuple(shape)
    check_width(shape, inputs)
    y_shape = (*shape[:-1], outputs)
    return _Batch(
        math.prod(shape[:-1]), layout.row_major(shape), y_shape, layout.row_major(y_shape)
    )


@cache
def _pytorch() -> tuple[dict[Any, bool], Callable[[int], int]]:
    """Its two types, and the way to its current stream."""
    torch = sys.modules["torch"]
    # Triton launches with this one too. The public call costs as much as a launch.
    raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return (
        {torch.float32: False, torch.float16: True},
        raw_stream or (lambda device: torch.cuda.current_stream(device).cuda_stream),
    )


def _wrong_type(name: str, dtype: object) -> InputError:
    return InputError(f"{name} holds {dtype} on the GPU: convert it to float32 or float16 first")


def _wrong_out(shape: Shape, out: Any) -> InputError:
    return InputError(
        f"out must be writable, in C order and of shape {shape}; it has shape {tuple(out.shape)}"
    )


class CudaMlp:
    """Runs fixed layers, packing them for each precision at its first use."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._inputs, self._outputs = len(layers[0].weights), len(layers[-1].bias)
        self._launches: dict[str, Launch] = {}

    def on_host(self, x: Any, precision: str, out: FloatArray | None) -> FloatArray:
        self._launch_at(precision)
        rows = forward_input(x, out, self._inputs, self._outputs)
        y = self.on_array(CudaArray.upload(rows), precision, None)
        if out is None:
            return y.download()
        require_gpu().cuda.download(out, y.address)
        return out

    def on_array(self, x: CudaArray, precision: str, out: CudaArray | None) -> CudaArray:
        launch = self._launch_at(precision)
        rows, x_strides, y_shape, y_strides = _batch(x.shape, self._inputs, self._outputs)
        x_is_half = _IS_HALF.get(x.dtype)
        if x_is_half is None:
            raise _wrong_type("x", x.dtype)
        if x.strides != x_strides and not x.is_contiguous:
            x = x.copy()
        if out is None:
            out = CudaArray.empty(y_shape)
        elif not (
            out.shape == y_shape
            and out.writeable
            and (out.strides == y_strides or out.is_contiguous)
        ):
            raise _wrong_out(y_shape, out)
        y_is_half = _IS_HALF.get(out.dtype)
        if y_is_half is None:
            raise _wrong_type("out", out.dtype)
        if self._overlap(out.address - x.address, rows, x_is_half, y_is_half):
            x = x.copy()
        launch(x.address, x_is_half, rows, out.address, y_is_half, 0)
        return out

    def on_pytorch(self, x: Any, precision: str, out: Any) -> Any:
        """On PyTorch's current stream, as one of its own operations. DLPack's export is slower."""
        launch = self._launch_at(precision)
        is_half, current_stream = _pytorch()
        rows, _, y_shape, _ = _batch(x.shape, self._inputs, self._outputs)
        x_is_half = is_half.get(x.dtype)
        if x_is_half is None:
            raise _wrong_type("x", x.dtype)
        if not x.is_contiguous():
            x = x.detach().contiguous()
        if out is None:
            out = x.new_empty(y_shape)
        elif not (out.shape == y_shape and out.is_contiguous()):
            raise _wrong_out(y_shape, out)
        y_is_half = is_half.get(out.dtype)
        if y_is_half is None:
            raise _wrong_type("out", out.dtype)
        x_address, y_address = x.data_ptr(), out.data_ptr()
        if self._overlap(y_address - x_address, rows, x_is_half, y_is_half):
            x = x.detach().clone()
            x_address = x.data_ptr()
        launch(x_address, x_is_half, rows, y_address, y_is_half, current_stream(0))
        return out

    def _overlap(self, distance: int, rows: int, x_is_half: bool, y_is_half: bool) -> bool:
        if distance >= 0:
            return distance < rows * self._inputs * (2 if x_is_half else 4)
        return -distance < rows * self._outputs * (2 if y_is_half else 4)

    def _launch_at(self, precision: str) -> Launch:
        try:
            return self._launches[precision]
        except (KeyError, TypeError):
            pass
        index = precision_index(precision)
        launch: Launch = require_gpu().cuda_mlp.pack(numbered(self._layers), index)
        return self._launches.setdefault(precision, launch)
