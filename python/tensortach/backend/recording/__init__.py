"""Records regions with the C profiler, or in pure Python where the extension is absent."""

import importlib
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import cast

from tensortach import backend
from tensortach.backend.recording.protocol import Implementation, Timer

__all__ = ["PausableRegion", "implementation", "kernel_region", "pausable_kernel_region"]

_UNWATCHED = nullcontext()


@cache
def implementation() -> Implementation:
    """Return the recorder's module. It is chosen at first use, once the backend is known."""
    name = "_core" if backend.HAS_C_BACKEND else "recording.pure"
    return cast(Implementation, importlib.import_module(f"tensortach.backend.{name}"))


def kernel_region(name: str, flops: int, bytes_moved: int) -> AbstractContextManager[object]:
    """Report a `with` block as a child of the innermost open Timer, and to an NVTX tool."""
    return implementation().kernel_timer(name, flops, bytes_moved) or _UNWATCHED


class PausableRegion:
    """Times one call that runs in several intervals, each a `with` block, until `finish`."""

    __slots__ = ("_may_overlap", "_timer")

    def __init__(self, timer: Timer | None, may_overlap: bool = False) -> None:
        self._timer = timer
        self._may_overlap = may_overlap

    def __enter__(self) -> None:
        if self._timer:
            self._timer._resume(self._may_overlap)

    def __exit__(self, *exception: object) -> None:
        if self._timer:
            self._timer._pause()

    def finish(self) -> None:
        if self._timer:
            self._timer.__exit__()


_UNWATCHED_INTERVALS = PausableRegion(None)


def pausable_kernel_region(name: str, flops: int, bytes_moved: int) -> PausableRegion:
    """Like `kernel_region`, for a kernel that is paused and resumed while others run."""
    timer = implementation().kernel_timer(name, flops, bytes_moved)
    return PausableRegion(timer) if timer else _UNWATCHED_INTERVALS
