"""Makes a call that returns before its work is done wait for that work, so that it is timed.

What counts is the result, not how the function was declared: a lambda, a partial or a decorator
can hide an `async def`. This module uses the standard library alone, for the pytest worker's sake.
"""

import inspect
import sys
import warnings
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from typing import Any

from tensortach.base.errors import InputError

MAX_ITEMS = 1_000_000
"""How many items are taken from a generator, which may be endless."""

Wait = Callable[[Any], Any]

# The module, the class, and the method that blocks and returns the value.
_FUTURES = (
    ("concurrent.futures", "Future", "result"),
    ("distributed", "Future", "result"),
    ("jax", "Array", "block_until_ready"),
    ("multiprocessing.pool", "ApplyResult", "get"),
    ("torch._C", "Future", "wait"),
)


def finish_first_call(result: Any, function: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    """Wait for `result`, which `function` returned. Return its value, and the function to time.

    That is `function` itself if it is synchronous, and otherwise a wrapper that waits too. A
    generator is returned unconsumed, for the caller to check; the wrapper consumes the later ones.
    """
    wait = _how_to_wait(result)
    if wait is None:
        return result, function

    def call_and_wait(*args: Any, **kwargs: Any) -> Any:
        return wait(function(*args, **kwargs))

    is_lazy = inspect.isgenerator(result) or inspect.isasyncgen(result)
    return result if is_lazy else wait(result), call_and_wait


class AwaitedCall:
    """Holds the `function` to call. Its first call finds out whether later ones must wait."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._given = function
        self.function: Callable[..., Any] = self._first_call

    def _first_call(self, *args: Any) -> Any:
        result, self.function = finish_first_call(self._given(*args), self._given)
        return result


def running_loop() -> Any:
    """Return the asyncio loop that is running in this thread, or None."""
    try:
        return sys.modules["asyncio"].get_running_loop()
    except (KeyError, RuntimeError):
        return None


def _how_to_wait(result: Any) -> Wait | None:
    """Return the function that finishes results of this kind, or None if `result` is finished."""
    if type(result) in (list, tuple) and result:
        # A generator in a tuple is usually one value among others, not the call's work.
        wait = None if inspect.isgenerator(result[0]) else _how_to_wait(result[0])
        if wait is None or any(type(item) is not type(result[0]) for item in result):
            return None
        return lambda results: type(results)(map(wait, results))
    for module, name, method in _FUTURES:
        if issubclass(type(result), getattr(sys.modules.get(module), name, ())):
            return getattr(type(result), method)  # type: ignore[no-any-return]
    if inspect.isawaitable(result):
        return _loop_runner(result)
    if inspect.isasyncgen(result):
        run = _loop_runner(result)
        return lambda items: run(_consume(items))
    if inspect.isgenerator(result):
        return lambda items: deque(islice(items, MAX_ITEMS), maxlen=0)
    return None


async def _consume(items: Any) -> None:
    count = 0
    async for _ in items:
        if (count := count + 1) == MAX_ITEMS:
            await items.aclose()


def _loop_runner(result: Any) -> Wait:
    """Choose the event loop: a future's own, else this thread's, to which a fixture may be tied."""
    import asyncio

    if asyncio.isfuture(result):
        if result.get_loop().is_running():
            raise InputError(
                "the call returns a future of a running event loop, which cannot be waited for "
                "here: time an `async def` function that awaits it"
            )
        return lambda future: future.get_loop().run_until_complete(future)
    if running_loop():
        # A notebook or an async test is blocked in this very call, so another thread must run it.
        return partial(_run_in_thread, _own_loop())
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            loop = asyncio.get_event_loop()
    except RuntimeError:
        loop = _own_loop()
    return (_own_loop() if loop.is_closed() else loop).run_until_complete


def _run_in_thread(loop: Any, awaitable: Any) -> Any:
    return _own_thread().submit(loop.run_until_complete, awaitable).result()


@cache
def _own_loop() -> Any:
    import asyncio
    import atexit

    loop = asyncio.new_event_loop()
    atexit.register(loop.close)
    return loop


@cache
def _own_thread() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1)
