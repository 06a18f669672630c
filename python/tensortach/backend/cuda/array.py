"""An array in the GPU's memory. All work on it is queued on the legacy default stream."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensortach.backend.cuda import layout
from tensortach.backend.cuda.device import require_gpu
from tensortach.backend.cuda.layout import Shape
from tensortach.base.errors import InputError

DTYPES = tuple(map(np.dtype, (np.float32, np.float16, np.int64, np.bool_)))


class CudaArray:
    """`strides` count values, and may be negative. The memory lasts as long as `owner` does."""

    __slots__ = ("__weakref__", "address", "dtype", "owner", "shape", "strides", "writeable")

    def __init__(
        self,
        address: int,
        shape: Shape,
        strides: Shape,
        dtype: np.dtype[Any],
        owner: object,
        writeable: bool = True,
    ) -> None:
        self.address = address
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.owner = owner
        self.writeable = writeable

    @staticmethod
    def empty(shape: Sequence[int], dtype: npt.DTypeLike = np.float32) -> CudaArray:
        shape, kind = tuple(shape), np.dtype(dtype)
        if kind not in DTYPES:
            raise InputError(f"the GPU holds float32, float16, int64 or bool, not {kind}")
        buffer = require_gpu().cuda.Buffer(min(math.prod(shape) * kind.itemsize, 2**64 - 1))
        return CudaArray(buffer.address, shape, layout.row_major(shape), kind, buffer)

    @staticmethod
    def upload(values: npt.NDArray[Any]) -> CudaArray:
        """A row-major copy."""
        array = CudaArray.empty(values.shape, values.dtype)
        require_gpu().cuda.upload(array.address, np.asarray(values, order="C"))
        return array

    def download(self) -> npt.NDArray[Any]:
        """A row-major copy. It waits for the GPU."""
        low, high = layout.span(self.shape, self.strides)
        size = self.dtype.itemsize
        values = np.empty(high - low, self.dtype)
        core = require_gpu()
        core.cuda.download(values, self.address + low * size)
        core.cuda_dlpack.return_finished()
        if self.is_contiguous:
            return values.reshape(self.shape)
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, values, -low * size, strides).copy()

    def copy(self) -> CudaArray:
        return CudaArray.upload(self.download())

    def __dlpack__(self, **options: Any) -> Any:
        from tensortach.backend.cuda.dlpack import lend

        return lend(self, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return layout.is_row_major(self.shape, self.strides)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"CudaArray(shape={self.shape}, dtype={self.dtype})"

    def view(self, shape: Shape, strides: Shape, offset: int = 0) -> CudaArray:
        address = self.address + offset * self.dtype.itemsize
        return CudaArray(address, shape, strides, self.dtype, self.owner, self.writeable)

    def __getitem__(self, key: Any) -> CudaArray:
        parts = key if isinstance(key, tuple) else (key,)
        offset, shape, strides = layout.sliced(self.shape, self.strides, parts)
        return self.view(shape, strides, offset)

    def transpose(self, axes: Sequence[int]) -> CudaArray:
        shape, strides = self.shape, self.strides
        return self.view(tuple(shape[axis] for axis in axes), tuple(strides[axis] for axis in axes))

    def reshape(self, *lengths: Any) -> CudaArray:
        given = lengths[0] if lengths and isinstance(lengths[0], tuple | list) else lengths
        shape = layout.resolved(tuple(given), self.size)
        strides = layout.reshaped(self.shape, self.strides, shape)
        if strides is None:
            raise ValueError(f"shape {shape} is no view of strides {self.strides}")
        return self.view(shape, strides)

    def overlaps(self, other: CudaArray) -> bool:
        """Whether the two stretches of memory meet, as `np.may_share_memory`."""
        (start, end), (other_start, other_end) = self._bounds(), other._bounds()
        return max(start, other_start) < min(end, other_end)

    def _bounds(self) -> tuple[int, int]:
        low, high = layout.span(self.shape, self.strides)
        return self.address + low * self.dtype.itemsize, self.address + high * self.dtype.itemsize
