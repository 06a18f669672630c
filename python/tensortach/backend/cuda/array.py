"""An array in the GPU's memory. All work on it is queued on the legacy default stream."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import numpy.typing as npt
from numpy.lib.mixins import NDArrayOperatorsMixin

from tensortach.backend.cuda import layout
from tensortach.backend.cuda.device import require_gpu
from tensortach.backend.cuda.layout import Shape
from tensortach.base.errors import DeviceError, InputError

DTYPES = tuple(map(np.dtype, (np.float32, np.float16, np.int64, np.bool_)))


class Flags(NamedTuple):
    writeable: bool
    c_contiguous: bool
    carray: bool


def mixed_devices(name: str) -> DeviceError:
    return DeviceError(
        f'{name}: one tensor is on "cuda" and another on "cpu": move one of them with .to()'
    )


def not_on_host(name: str) -> DeviceError:
    return DeviceError(f'{name}: the tensor is on "cuda", which NumPy cannot read: use .to("cpu")')


@functools.cache
def _module(name: str) -> Any:
    """Import a sibling module at its first use, since the siblings import this one."""
    return importlib.import_module(f"{__package__}.{name}")


class CudaArray(NDArrayOperatorsMixin):
    """A GPU array with the part of NumPy's interface that `nn` uses. It never uses the host.

    `strides` are in elements, and may be negative. The memory lasts as long as `owner` does.
    """

    __slots__ = ("address", "dtype", "owner", "shape", "strides", "writeable")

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
    def full(shape: Sequence[int], value: float, dtype: npt.DTypeLike = np.float32) -> CudaArray:
        return CudaArray.empty(shape, dtype).compute("copy", isinstance(value, float), value)

    @staticmethod
    def upload(values: npt.NDArray[Any]) -> CudaArray:
        """Return a row-major copy on the GPU."""
        array = CudaArray.empty(values.shape, values.dtype)
        require_gpu().cuda.upload(array.address, np.asarray(values, order="C"))
        return array

    def download(self) -> npt.NDArray[Any]:
        """Wait for the GPU, and return a row-major copy on the host."""
        core, source = require_gpu(), self.contiguous()
        values = np.empty(self.shape, self.dtype)
        core.cuda.download(values, source.address)
        core.cuda_dlpack.return_finished()
        return values

    def compute(self, op: str, in_floats: bool, a: Any = 0, b: Any = 0, c: Any = 0) -> CudaArray:
        """Fills this array from arrays and numbers, by an operation of kernels/arrays.h."""
        kernels = require_gpu().cuda_arrays
        kernels.map(kernels.MAP_OPS[op], in_floats, self, a, b, c)
        return self

    def astype(self, dtype: npt.DTypeLike, copy: bool = True) -> CudaArray:
        if not copy and self.dtype == dtype:
            return self
        return CudaArray.empty(self.shape, dtype).compute("copy", self.dtype.kind == "f", self)

    def copy(self) -> CudaArray:
        return self.astype(self.dtype)

    def contiguous(self) -> CudaArray:
        return self if self.is_contiguous else self.copy()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return layout.is_row_major(self.shape, self.strides)

    @property
    def flags(self) -> Flags:
        is_contiguous = self.is_contiguous
        return Flags(self.writeable, is_contiguous, self.writeable and is_contiguous)

    @property
    def base(self) -> object:
        return self.owner

    def view(self, shape: Shape, strides: Shape, offset: int = 0) -> CudaArray:
        address = self.address + offset * self.dtype.itemsize
        return CudaArray(address, shape, strides, self.dtype, self.owner, self.writeable)

    def transpose(self, axes: Sequence[int]) -> CudaArray:
        shape, strides = self.shape, self.strides
        return self.view(tuple(shape[axis] for axis in axes), tuple(strides[axis] for axis in axes))

    @property
    def T(self) -> CudaArray:
        return self.view(self.shape[::-1], self.strides[::-1])

    def swapaxes(self, first: int, second: int) -> CudaArray:
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(axes)

    def squeeze(self, axes: Sequence[int]) -> CudaArray:
        return self.reshape([length for axis, length in enumerate(self.shape) if axis not in axes])

    def reshape(self, *lengths: Any) -> CudaArray:
        """Return a view if the strides allow one, and otherwise a copy."""
        given = lengths[0] if lengths and isinstance(lengths[0], tuple | list) else lengths
        shape = layout.resolved(tuple(given), self.size)
        strides = layout.reshaped(self.shape, self.strides, shape)
        return self.copy().reshape(shape) if strides is None else self.view(shape, strides)

    def overlaps(self, other: CudaArray) -> bool:
        """Return whether the two address ranges overlap, as `np.may_share_memory` does."""
        (start, end), (other_start, other_end) = self._bounds(), other._bounds()
        return max(start, other_start) < min(end, other_end)

    def _bounds(self) -> tuple[int, int]:
        low, high = layout.span(self.shape, self.strides)
        return self.address + low * self.dtype.itemsize, self.address + high * self.dtype.itemsize

    def all(self) -> CudaArray:
        result: CudaArray = _module("reductions").truth("all", self)
        return result

    def any(self) -> CudaArray:
        result: CudaArray = _module("reductions").truth("any", self)
        return result

    def item(self) -> Any:
        return self.download().item()

    def tolist(self) -> Any:
        return self.download().tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"CudaArray(shape={self.shape}, dtype={self.dtype})"

    def __getitem__(self, key: Any) -> CudaArray:
        result: CudaArray = _module("indexing").select(self, key)
        return result

    def __setitem__(self, key: Any, values: Any) -> None:
        _module("indexing").assign(self, key, values)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise not_on_host("asarray")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _module("numpy_functions").call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        ours = _module("numpy_functions").FUNCTIONS.get(function.__name__)
        return NotImplemented if ours is None else ours(*args, **kwargs)

    def __dlpack__(self, **options: Any) -> Any:
        return _module("dlpack").lend(self, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaArray.upload, (self.download(),)

    def __deepcopy__(self, memo: object) -> CudaArray:
        return self.copy()
