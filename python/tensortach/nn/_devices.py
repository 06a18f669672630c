"""Holds the code that differs between the CPU and the GPU.

The rest of `nn` treats a CudaArray as a NumPy array, in its type annotations too.
"""

from typing import Any, cast

import numpy as np

from tensortach import backend
from tensortach.backend.cuda.array import CudaArray, mixed_devices
from tensortach.backend.cuda.device import Device
from tensortach.backend.cuda.ops import CudaOps
from tensortach.backend.ops_protocol import Ops
from tensortach.base.arrays import Array

ARRAY_TYPES = (np.ndarray, CudaArray)

_CUDA_OPS: Ops = CudaOps()


def on_gpu(array: object) -> bool:
    return type(array) is CudaArray


def device_of(array: object) -> Device:
    return "cuda" if type(array) is CudaArray else "cpu"


def ops_for(name: str, *arrays: Any) -> Ops:
    """Return the operations of the arrays' device. None and CPU scalars can mix with GPU arrays."""
    for array in arrays:
        if type(array) is CudaArray:
            if any(type(other) is np.ndarray and other.ndim for other in arrays):
                raise mixed_devices(name)
            return _CUDA_OPS
    return backend.active.ops


def moved(array: Any, device: Device) -> Array:
    """Return `array` on `device`, copying it only if it is on the other one."""
    if device_of(array) == device:
        return cast(Array, array)
    return cast(Array, array.download() if device == "cpu" else CudaArray.upload(array))


def result_array(result: Any) -> Array:
    """Return `result` as an array, since NumPy returns a scalar for a result without axes."""
    return cast(Array, result) if type(result) is CudaArray else np.asarray(result)


def row_major(array: Array) -> Array:
    return array if array.flags.c_contiguous else array.copy()


def empty(shape: tuple[int, ...], device: Device) -> Array:
    return np.empty(shape, np.float32) if device == "cpu" else cast(Array, CudaArray.empty(shape))


def full(shape: tuple[int, ...], value: float, device: Device) -> Array:
    if device == "cpu":
        return np.full(shape, value, np.float32)
    return cast(Array, CudaArray.full(shape, float(value)))


def zeros(shape: tuple[int, ...], device: Device) -> Array:
    return np.zeros(shape, np.float32) if device == "cpu" else full(shape, 0, device)


def make_read_only(array: Any) -> Array:
    (array if type(array) is CudaArray else array.flags).writeable = False
    return cast(Array, array)


def immutable_copy(array: Any) -> Array:
    if type(array) is CudaArray:
        return make_read_only(array.copy())
    # An array backed by bytes cannot be made writable again.
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
