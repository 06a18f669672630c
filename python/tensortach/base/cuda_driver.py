"""The GPU that CUDA programs use, asked of the driver itself, so that no runtime is needed."""

import ctypes
import functools
import sys
import uuid
from typing import Any, NamedTuple

from tensortach.base.errors import InputError

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NO_CONTEXT = 201


class Gpu(NamedTuple):
    """NVML numbers GPUs otherwise, and ignores CUDA_VISIBLE_DEVICES. The UUID is common to both."""

    name: str
    uuid: str
    memory_bytes: int


def visible_gpu() -> Gpu:
    """CUDA's device 0, or an `InputError` that says why there is none."""
    device, size = ctypes.c_int(), ctypes.c_size_t()
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.pointer(device), 0)
    _call("cuDeviceGetName", name, len(name), device)
    _call("cuDeviceGetUuid_v2", identity, device)
    _call("cuDeviceTotalMem_v2", ctypes.pointer(size), device)
    return Gpu(
        name.value.decode(errors="replace"), f"GPU-{uuid.UUID(bytes=identity.raw)}", size.value
    )


def driver_version() -> int:
    """The newest CUDA that the driver runs, such as 12080 for 12.8."""
    version = ctypes.c_int()
    _call("cuDriverGetVersion", ctypes.pointer(version))
    return version.value


def wait_for_gpu() -> None:
    """Return once the work that this thread's context has queued is done."""
    status = _driver().cuCtxSynchronize()
    if status == _NO_CONTEXT:
        raise InputError("the device is cuda, but the model gave the GPU no work")
    if status:
        raise RuntimeError(f"the GPU reports CUDA error {status}")


@functools.cache
def _driver() -> Any:
    try:
        return ctypes.CDLL(_LIBRARY)
    except OSError:
        raise _absent(f"NVIDIA's driver ({_LIBRARY}) is not installed") from None


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_driver(), function)(*arguments):
        raise _absent(f"{function} gives CUDA error {status}: see nvidia-smi, CUDA_VISIBLE_DEVICES")


def _absent(cause: str) -> InputError:
    return InputError(f"device 'cuda' was asked for, but there is no usable GPU: {cause}")
