"""Sets the thread count of our pool or, on the NumPy backend, of NumPy's BLAS."""

import operator

from tensortach import backend
from tensortach.backend.environment import MAX_THREADS, wanted_threads
from tensortach.base.errors import InputError


def set_num_threads(n: int) -> None:
    """Use `n` threads, the caller's included, for large jobs; 0 means every available CPU."""
    if not 0 <= operator.index(n) <= MAX_THREADS:
        raise InputError(
            f"cannot use {n} threads: give 1 to {MAX_THREADS}, or 0 for every available CPU"
        )
    backend.active.set_num_threads(operator.index(n))


def get_num_threads() -> int:
    return backend.active.get_num_threads()


def _set_initial_count() -> None:
    wanted = wanted_threads()
    # NumPy's BLAS serves the whole process, so it is left alone unless the user asks.
    if wanted is not None or backend.HAS_C_BACKEND:
        set_num_threads(wanted or 0)


_set_initial_count()
