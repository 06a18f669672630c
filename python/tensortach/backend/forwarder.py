"""Defines MLP's base class. The extension has its own, which avoids a Python frame per call."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy.typing as npt

from tensortach.backend import HAS_C_BACKEND
from tensortach.base.arrays import FloatArray

if HAS_C_BACKEND and not TYPE_CHECKING:
    from tensortach.backend._core import Forwarder as _Direct
else:

    class _Direct:
        __slots__ = ("_forward",)
        _forward: Callable[[npt.ArrayLike, str, FloatArray | None], FloatArray]

        def forward(
            self, x: npt.ArrayLike, precision: str = "float32", out: FloatArray | None = None
        ) -> FloatArray:
            """Return the outputs for `x`. The class's docstring describes the arguments."""
            return self._forward(x, precision, out)

        __call__ = forward


def _call_forward(self: _Direct, *arguments: Any, **keywords: Any) -> Any:
    return self.forward(*arguments, **keywords)


class Forwarder(_Direct):
    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        """Make a call of the model use the subclass's `forward`, if it overrides that."""
        super().__init_subclass__(**options)
        if cls.forward is not _Direct.forward and cls.__call__ is _Direct.__call__:
            cls.__call__ = _call_forward  # type: ignore[method-assign]
