"""Chooses the backend: the compiled extension, or NumPy. Other folders only use `active`."""

from tensortach.backend.choice import choose
from tensortach.backend.protocol import ACTIVATIONS, PRECISIONS, Layer, MlpEngine

__all__ = ["ACTIVATIONS", "HAS_C_BACKEND", "PRECISIONS", "Layer", "MlpEngine", "active"]

active = choose()[0]
HAS_C_BACKEND = active.name == "compiled"
