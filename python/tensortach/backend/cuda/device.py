"""Parses device names, and gives access to the GPU through the extension."""

from __future__ import annotations

import importlib
from typing import Any, Literal

from tensortach import backend
from tensortach.backend.cuda.cublaslt import point_to_wheel
from tensortach.base.errors import DeviceError, InputError

Device = Literal["cpu", "cuda"]

_NAMES: dict[str, Device] = {"cpu": "cpu", "cpu:0": "cpu", "cuda": "cuda", "cuda:0": "cuda"}


def parse_device(device: object) -> Device:
    """Parse "cpu", "cuda", "cuda:0", or a `torch.device` of one of these."""
    is_pytorchs = type(device).__name__ == "device" and hasattr(device, "index")
    name = str(device) if is_pytorchs or isinstance(device, str) else ""
    if name in _NAMES:
        return _NAMES[name]
    if name.startswith("cuda:") and name[5:].isdigit():
        raise InputError(
            f"device {name!r}: tensortach uses GPU 0 alone; CUDA_VISIBLE_DEVICES says which that is"
        )
    raise InputError(f"unknown device {device!r}: choose 'cpu' or 'cuda'")


def extension() -> Any:
    """Return the extension without opening the GPU, or raise DeviceError on the NumPy backend."""
    if backend.active.name != "compiled":
        from tensortach.backend.choice import reason

        why = "" if backend.HAS_C_BACKEND else f": {reason()}"
        raise DeviceError(f"there is no usable GPU: the NumPy backend is running{why}")
    return importlib.import_module("tensortach.backend._core")


def require_gpu() -> Any:
    """Return the extension if the GPU is usable, or raise a DeviceError that says why it is not."""
    core = extension()
    core.cuda.check()
    point_to_wheel(core.cuda_ops)
    return core
