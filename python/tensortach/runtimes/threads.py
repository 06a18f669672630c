"""Sets the process's thread counts for a while, and restores them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import tensortach
from tensortach.base.optional import thread_pool_controller


@contextmanager
def _threads_set(
    get: Callable[[], int], set_to: Callable[[int], object], count: int | None
) -> Iterator[None]:
    before = get()
    if count is None or count == before:
        yield
        return
    set_to(count)
    try:
        yield
    finally:
        set_to(before)


def engine_threads(count: int | None) -> AbstractContextManager[object]:
    return _threads_set(tensortach.get_num_threads, tensortach.set_num_threads, count)


def torch_threads(count: int | None) -> AbstractContextManager[object]:
    if torch := sys.modules.get("torch"):
        return _threads_set(torch.get_num_threads, torch.set_num_threads, count)
    return nullcontext()


class Pools:
    """Controls the loaded BLAS and OpenMP libraries. It finds them once, since that is slow."""

    def __init__(self) -> None:
        self._controller = thread_pool_controller()

    def limited(self, count: int | None) -> AbstractContextManager[object]:
        return self._controller.limit(limits=count) if count else nullcontext()

    def blas_threads(self) -> int | None:
        pools = self._controller.select(user_api="blas").info()
        return max((pool["num_threads"] for pool in pools), default=None)

    @contextmanager
    def all_limited(self, count: int | None) -> Iterator[None]:
        """Limits these libraries, PyTorch and our engine, for code that may use any of them."""
        with torch_threads(count), engine_threads(count), self.limited(count):
            yield
