"""Chooses who computes: the compiled extension, or NumPy. No other folder asks."""

import importlib.util
import os
import warnings

from tensortach.backend.numpy_backend import NumpyBackend
from tensortach.backend.protocol import ACTIVATIONS, PRECISIONS, Backend, Layer, MlpEngine
from tensortach.base.errors import one_line

__all__ = ["ACTIVATIONS", "HAS_C_BACKEND", "PRECISIONS", "Layer", "MlpEngine", "active"]


def _choose() -> Backend:
    wanted = os.environ.get("TENSORTACH_BACKEND", "").strip().lower()
    if wanted not in ("", "numpy"):
        warnings.warn(
            f"TENSORTACH_BACKEND={wanted} is ignored: its only value is numpy",
            RuntimeWarning,
            stacklevel=2,
        )
    if wanted == "numpy" or importlib.util.find_spec("tensortach.backend._core") is None:
        return NumpyBackend()
    try:
        from tensortach.backend.compiled import CompiledBackend
    except ImportError as error:
        warnings.warn(
            f"tensortach's extension failed to load, so the slower NumPy backend runs: "
            f"{one_line(error)}",
            RuntimeWarning,
            stacklevel=2,
        )
        return NumpyBackend()
    return CompiledBackend()


active = _choose()
HAS_C_BACKEND = active.name == "compiled"
