"""How many threads compute: our pool's, or on the NumPy backend those of its BLAS."""

import operator
import os
import warnings

from tensortach import backend
from tensortach.base.errors import InputError

_MOST_THREADS = 256


def set_num_threads(n: int) -> None:
    """Use `n` threads, the caller's included, for large jobs; 0 means every CPU at hand."""
    if not 0 <= operator.index(n) <= _MOST_THREADS:
        raise InputError(
            f"cannot use {n} threads: give 1 to {_MOST_THREADS}, or 0 for every CPU at hand"
        )
    backend.active.set_num_threads(operator.index(n))


def get_num_threads() -> int:
    return backend.active.get_num_threads()


def _start_as_the_environment_asks() -> None:
    text = os.environ.get("TENSORTACH_NUM_THREADS", "").strip()
    if text.isdecimal() and int(text) <= _MOST_THREADS:
        set_num_threads(int(text))
        return
    if text:
        message = f"TENSORTACH_NUM_THREADS={text} is ignored: give 0 to {_MOST_THREADS}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    # NumPy's BLAS is the whole process's, so it is left alone unless the user asks.
    if backend.HAS_C_BACKEND:
        set_num_threads(0)


_start_as_the_environment_asks()
