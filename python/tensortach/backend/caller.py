"""The base class of `Graph` and `Stream`. The extension has its own, with no Python frame."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensortach.backend import HAS_C_BACKEND

__all__ = ["Caller"]

if HAS_C_BACKEND and not TYPE_CHECKING:
    from tensortach.backend._core import Caller
else:

    class Caller:
        """A call goes to the `_call` attribute."""

        __slots__ = ("_call",)
        _call: Callable[..., Any]

        def __call__(self, *arguments: Any, **keywords: Any) -> Any:
            return self._call(*arguments, **keywords)
