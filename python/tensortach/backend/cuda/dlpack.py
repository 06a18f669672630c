"""Shares GPU arrays with other libraries through DLPack, without a copy."""

from typing import Any

import numpy as np

from tensortach.backend.cuda import layout
from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.device import require_gpu
from tensortach.base.errors import InputError, one_line

GPU = (2, 0)
_HOST = (1, 0)
_HOST_TYPES = (1, 3)  # ordinary and page-locked
_NO_ORDER, _LEGACY_STREAM, _PER_THREAD_STREAM = -1, 1, 2
_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
# By code, bits and lanes.
_DTYPES: dict[tuple[int, int, int], np.dtype[Any]] = {
    (2, 32, 1): np.dtype(np.float32),
    (2, 16, 1): np.dtype(np.float16),
    (0, 64, 1): np.dtype(np.int64),
    (6, 8, 1): np.dtype(np.bool_),
}
_CODES = {dtype: code for (code, _, _), dtype in _DTYPES.items()}


def is_off_host(source: Any) -> bool:
    """Return whether `source` is another library's array in device memory, to `borrow`."""
    if isinstance(source, np.ndarray | type) or not hasattr(source, "__dlpack_device__"):
        return False
    try:
        return source.__dlpack_device__()[0] not in _HOST_TYPES
    except (BufferError, RuntimeError, ValueError):
        return False  # NumPy's conversion will say what is wrong with it.


def borrow(source: Any, name: str) -> CudaArray:
    """View `source`'s memory, ordered after its library's queued work. Errors use `name`."""
    kind, number = source.__dlpack_device__()
    if (kind, number) != GPU:
        place = f"GPU {number}" if kind == GPU[0] else f"a device of DLPack type {int(kind)}"
        raise InputError(f"{name} is on {place}, and tensortach uses the CPU and CUDA's GPU 0")
    core = require_gpu()
    try:
        # PyTorch lends a tensor's memory only once it is detached.
        capsule = _capsule(source.detach() if getattr(source, "requires_grad", False) else source)
        address, shape, strides, code, owner, writeable = core.cuda_dlpack.borrow(capsule)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be shared: {one_line(error)}") from error
    dtype = _DTYPES.get(code)
    if dtype is None:
        found = f"{_TYPE_NAMES[code[0]]}{code[1]}" if code[0] in _TYPE_NAMES else f"type {code}"
        raise InputError(
            f"{name} holds {found}{f' in {code[2]} lanes' * (code[2] != 1)} on the GPU: "
            "convert it to float32, float16, int64 or bool first"
        )
    if address % dtype.itemsize:
        raise InputError(f"{name} is not aligned to its values' size, {dtype.itemsize} bytes")
    return CudaArray(address, shape, strides or layout.row_major(shape), dtype, owner, writeable)


def _capsule(source: Any) -> object:
    try:
        return source.__dlpack__(stream=_LEGACY_STREAM, max_version=(1, 0))
    except TypeError:  # A producer from before DLPack 1.
        return source.__dlpack__(stream=_LEGACY_STREAM)


def needs_copy(array: Any, copy: bool | None) -> bool:
    """Return whether an export must be a copy, on either device.

    PyTorch ignores the read-only flag, and cannot take negative strides.
    """
    if array.flags.writeable and min(array.strides, default=0) >= 0:
        return False
    if copy is False:
        raise BufferError("a read-only or reversed tensor is exported only as a copy")
    return True


def lend(
    array: CudaArray,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """Export the array, as `__dlpack__` does."""
    if dl_device is not None and tuple(dl_device) != GPU:
        if tuple(dl_device) != _HOST or copy is False:
            raise BufferError(f"the values are on the GPU, not on DLPack's device {dl_device}")
        return array.download().__dlpack__()
    stream = _LEGACY_STREAM if stream is None else stream
    if not isinstance(stream, int) or not (stream == _NO_ORDER or 0 < stream < 2**64):
        raise InputError(f"__dlpack__: stream is None, -1, 1, 2 or a CUDA stream, not {stream!r}")
    copied = bool(copy) or needs_copy(array, copy)
    if copied:
        array = array.copy()
    capsules = require_gpu().cuda_dlpack
    # CUDA itself keeps the two default streams in order.
    if stream > _PER_THREAD_STREAM:
        capsules.hand_over(stream)
    make = capsules.lend_versioned if max_version and max_version[0] else capsules.lend_legacy
    on_other_streams = stream not in (_LEGACY_STREAM, _PER_THREAD_STREAM)
    return make(array, _CODES[array.dtype], 8 * array.dtype.itemsize, on_other_streams, copied)
