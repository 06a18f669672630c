"""The MLP's base class. The extension has its own, as a Python frame would show at batch 1."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy.typing as npt

from tensortach.backend import HAS_C_BACKEND
from tensortach.base.arrays import FloatArray

if HAS_C_BACKEND and not TYPE_CHECKING:
    from tensortach.backend._core import Forwarder
else:

    class Forwarder:
        __slots__ = ("_forward",)
        _forward: Callable[[npt.ArrayLike, str, FloatArray | None], FloatArray]

        def forward(
            self, x: npt.ArrayLike, precision: str = "float32", out: FloatArray | None = None
        ) -> FloatArray:
            """The outputs for `x`: see the class."""
            return self._forward(x, precision, out)

        __call__ = forward


__all__ = ["Forwarder"]
