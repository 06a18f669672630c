"""Timing a test that uses up its fixtures: pytest runs it whole for each sample."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from functools import partial, wraps
from time import perf_counter
from typing import Any, cast

import pytest
from _pytest.runner import runtestprotocol

from tensortach.measure.loop import BlockTimer, Pace, time_calls
from tensortach.measure.suite.turns import Line, Turns


class _Ended(Exception):
    """A run did not pass. Its report says why."""


class Reruns(BlockTimer):
    """Only the test's body is in a sample. Fixtures of a wider scope than the test's are kept."""

    def __init__(
        self, item: pytest.Function, line: Line, pace: Pace, is_passing: Callable[[], bool]
    ) -> None:
        super().__init__(int, (), pace)
        self._item, self._line, self._is_passing = item, line, is_passing
        self._samples_s: list[float] = []

    def serve(self, turns: Turns) -> None:
        with contextlib.suppress(_Ended):
            self._time(1)
            turns.answer(self, lambda: contextlib.nullcontext(self._rerun), self._call_s)

    @contextlib.contextmanager
    def timing_the_body(self) -> Iterator[None]:
        """For pytest's call hook."""
        body = self._item.obj

        @wraps(body)
        def timed(*args: Any, **kwargs: Any) -> None:
            call = partial(body, *args, **kwargs)
            self._samples_s += self._line.in_parent_only(lambda: time_calls(call, (), 1))

        self._item.obj = timed
        try:
            yield
        finally:
            self._item.obj = body

    def _time(self, count: int) -> list[float]:
        start, self._samples_s = perf_counter(), []
        for _ in range(count):
            self._rerun()
        # With the set-up, which is in no sample but makes a block longer.
        self._call_s = (perf_counter() - start) / count
        return self._samples_s[:]

    def _rerun(self) -> None:
        # pytest tears down whatever the following item does not descend from.
        run_once(self._item, cast(pytest.Item, self._item.parent))
        if not self._is_passing():
            raise _Ended


def run_once(item: pytest.Function, following: pytest.Item | None) -> None:
    """Not through the hook, where plugins rerun a test, fork it or set an alarm."""
    runtestprotocol(item, log=False, nextitem=following)
    if inspect.ismethod(vars(item).get("_obj")):
        # Another run then gets a new instance of the test's class.
        vars(item).pop("_instance", None)
        item.obj = None
