"""A test's turns: from inside the test, answer the parent until it says to leave."""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

# By name, since a test may patch these in their modules.
from os import getpid
from time import perf_counter
from typing import IO, Any

from tensortach.measure.loop import BlockTimer, Pace, Preparation, PreparedTimer
from tensortach.measure.pipes import send
from tensortach.measure.suite.regions import RegionWatch


class Line:
    """The pipes to the parent, which a child that a test forks must neither use nor hold open."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._requests, self._replies, self._pid = requests, replies, getpid()
        self.forks = 0
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_parent=self._count_fork, after_in_child=self._let_go)

    def tell(self, kind: str, value: object) -> None:
        self.end_if_forked()
        send(self._replies, ("ok", (kind, value)))

    def listen(self) -> Any:
        try:
            return pickle.load(self._requests)
        except EOFError:
            os._exit(1)

    def in_parent_only(self, function: Callable[[], Any]) -> Any:
        """A child that came back into the timing loop would fork again, without end."""
        try:
            return function()
        finally:
            self.end_if_forked()

    def end_if_forked(self) -> None:
        if getpid() != self._pid:
            error = sys.exc_info()[1]
            code = error.code if isinstance(error, SystemExit) else error
            os._exit(code if isinstance(code, int) else int(code is not None))

    def _count_fork(self) -> None:
        self.forks += 1

    def _let_go(self) -> None:
        self._requests.close()
        self._replies.close()


class Turns:
    """Of one test. What it serves is called once as a check, and an error in any call ends it."""

    def __init__(self, line: Line, pace: Pace) -> None:
        self._line, self._pace = line, pace
        self._forks = line.forks
        self.has_begun = self.passed_once = self.is_over = False
        self.samples_s: list[float] = []

    def serve(self, function: Callable[[], Any]) -> Any:
        result, first_call_s = self._first_call(lambda: nullcontext(function))
        self.serve_again(function, first_call_s)
        return result

    def serve_again(self, function: Callable[[], object], first_call_s: float) -> None:
        """For a function that pytest has just called."""
        if self._line.forks != self._forks:
            function = partial(self._line.in_parent_only, function)
        timer = BlockTimer(function, (), self._pace)
        self.answer(timer, lambda: nullcontext(function), first_call_s)

    def serve_prepared(self, prepared: Preparation) -> Any:
        result, first_call_s = self._first_call(prepared)
        self.answer(PreparedTimer(prepared, self._pace), prepared, first_call_s)
        return result

    def _first_call(self, prepared: Preparation) -> tuple[Any, float]:
        self.has_begun, start = True, perf_counter()
        with prepared() as function:
            result = self._line.in_parent_only(function)
        return result, perf_counter() - start

    def answer(self, timer: BlockTimer, prepared: Preparation, first_call_s: float) -> None:
        self.has_begun = self.passed_once = True
        watch = RegionWatch(prepared)
        answer: object = first_call_s
        while True:
            self._line.tell("ready", answer)
            request, *arguments = self._line.listen()
            if request == "warm_up":
                answer = timer.warm_up_after(first_call_s, *arguments)
            elif request == "block":
                answer = block = timer.block()
                self.samples_s += block
            elif request == "regions":
                answer = watch.one_call()
            else:
                self.samples_s = self.samples_s or [first_call_s]
                self.is_over = True
                return
