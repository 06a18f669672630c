"""Thread counts that belong to the process: set for a while, read back, and restored."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import tensortach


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
    torch = sys.modules.get("torch")
    return (
        _threads_set(torch.get_num_threads, torch.set_num_threads, count)
        if torch
        else nullcontext()
    )


class Pools:
    """The BLAS and OpenMP libraries that are loaded. Finding them is slow, so it is done once."""

    def __init__(self) -> None:
        import threadpoolctl  # Here, since most workers need none of it.

        self._controller = threadpoolctl.ThreadpoolController()

    def limited(self, count: int | None) -> AbstractContextManager[object]:
        return self._controller.limit(limits=count) if count else nullcontext()

    def blas_threads(self) -> int | None:
        pools = self._controller.select(user_api="blas").info()
        return max((pool["num_threads"] for pool in pools), default=None)

    @contextmanager
    def all_limited(self, count: int | None) -> Iterator[None]:
        """For code that may use any of them, PyTorch and our engine too."""
        with ExitStack() as stack:
            for limit in (torch_threads, engine_threads, self.limited):
                stack.enter_context(limit(count))
            yield
