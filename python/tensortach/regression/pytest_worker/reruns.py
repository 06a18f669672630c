"""Times a test that uses up its fixtures, by having pytest run all of it for each call."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial, wraps
from time import perf_counter
from typing import Any, cast

import pytest

from tensortach.measure.loop import BlockSizer
from tensortach.regression.pytest_worker.pytest_internals import run_test
from tensortach.regression.pytest_worker.timing_server import TimingServer


class _DidNotPass(Exception):
    """A run failed or was skipped. Its pytest report says why."""


class Reruns:
    """Only the test's body is timed. Fixtures of a wider scope than the function's are kept."""

    def __init__(
        self, item: pytest.Function, server: TimingServer, is_passing: Callable[[], bool]
    ) -> None:
        self._item, self._server, self._is_passing = item, server, is_passing
        self._times_s: list[float] = []

    def serve(self) -> None:
        timer, start = BlockSizer(self._time, self._server.options, has_set_up=True), perf_counter()
        with contextlib.suppress(_DidNotPass):
            self._rerun()
            first_call_s = perf_counter() - start
            self._server.serve(timer, lambda: contextlib.nullcontext(self._rerun), first_call_s)

    @contextlib.contextmanager
    def timing_the_body(self) -> Iterator[None]:
        """Replace the test function with one that times it, while pytest calls it."""
        body = self._item.obj

        @wraps(body)
        def timed(*args: Any, **kwargs: Any) -> None:
            self._times_s += self._server.time_one_call(partial(body, *args, **kwargs))

        self._item.obj = timed
        try:
            yield
        finally:
            self._item.obj = body

    def _time(self, count: int) -> list[float]:
        self._times_s = []
        for _ in range(count):
            self._rerun()
        return self._times_s[:]

    def _rerun(self) -> None:
        # With its own parent as what follows, only the function's fixtures are torn down.
        run_test(self._item, cast(pytest.Collector, self._item.parent))
        if not self._is_passing():
            raise _DidNotPass
