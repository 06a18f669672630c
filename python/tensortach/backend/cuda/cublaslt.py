"""Finds cuBLASLt in NVIDIA's wheels, where the dynamic loader does not look."""

import functools
import os
import sys
from pathlib import Path
from typing import Any

# The files of nvidia-cublas and nvidia-cublas-cu12, by the version of CUDA that they need.
_WHEEL_FILES = {
    13_000: "nvidia/cu13/lib/libcublasLt.so.13",
    12_000: "nvidia/cublas/lib/libcublasLt.so.12",
}


def find_in_wheels(driver: int) -> str | None:
    """Return the path of the newest copy that a driver of this version can run."""
    paths = (
        Path(folder, file).absolute()
        for needed, file in _WHEEL_FILES.items()
        if needed <= driver
        for folder in sys.path
    )
    return next(map(str, filter(os.path.isfile, paths)), None)


@functools.cache
def point_to_wheel(cuda_ops: Any) -> None:
    """Give the wheel's path to the extension, which loads it at its first matrix product."""
    from tensortach.base.cuda_driver import driver_version  # it brings in ctypes

    if path := find_in_wheels(driver_version()):
        cuda_ops.set_cublaslt_path(os.fsencode(path))
