"""The one timing loop."""

import gc
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import pairwise, repeat, starmap
from typing import Any

Clock = Callable[[], int]
"""Nanoseconds since any fixed moment."""

Preparation = Callable[[], AbstractContextManager[Callable[[], object]]]

_REWARM_CALLS = 3
# A call this long refills the caches in a negligible part of its own time.
_SELF_WARMING_S = 0.05


@dataclass(frozen=True)
class Pace:
    """How long a block is. Blocks are short, so that rivals meet the same machine."""

    block_s: float = 0.005
    max_calls: int = 128
    warm_up_s: float = 0.02
    rewarm_s: float = 0.002


def time_calls(
    function: Callable[..., object],
    arguments: tuple[Any, ...],
    count: int,
    clock: Clock = time.perf_counter_ns,
) -> list[float]:
    """The seconds of each of `count` calls of `function(*arguments)`.

    The read that ends a call starts the next, so a sample holds one clock read. It is not
    subtracted. The garbage collector waits until the last call has ended.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        stamps = _stamps(function, arguments, count, clock)
    finally:
        if was_collecting:
            gc.enable()
    return [(end - start) / 1e9 for start, end in pairwise(stamps)]


def _stamps(
    function: Callable[..., object], arguments: tuple[Any, ...], count: int, clock: Clock
) -> list[int]:
    if len(arguments) == 2:
        # Spelled-out arguments let the interpreter enter a Python function directly, which is
        # 10 ns cheaper than starmap and 30 ns cheaper than a partial.
        first, second = arguments
        turns = repeat(None, count)
        stamps = [clock()]
        for _ in turns:
            function(first, second)
            stamps.append(clock())
        return stamps
    calls = starmap(function, repeat(arguments, count))
    stamps = [clock()]
    for result in calls:
        del result  # Freed within its own sample, as above.
        stamps.append(clock())
    return stamps


class BlockTimer:
    """Times one call in blocks, which it sizes from the call's latest cost."""

    def __init__(
        self,
        function: Callable[..., object],
        arguments: tuple[Any, ...],
        pace: Pace,
        clock: Clock = time.perf_counter_ns,
    ) -> None:
        self._function = function
        self._arguments = arguments
        self._pace = pace
        self._clock = clock
        self._call_s = self.first_call_s = 0.0

    def warm_up(self) -> float:
        """Get past lazy set-up, and return about how many seconds a call takes."""
        (self.first_call_s,) = self._time(1)
        self._warm(self._pace.warm_up_s, min_calls=1)
        return self._call_s

    def warm_up_after(self, first_call_s: float, calls: int | None) -> float:
        """`warm_up`, where someone else has made the first call. `calls` replaces the pace's."""
        self._call_s = self.first_call_s = first_call_s
        if calls is None:
            self._warm(self._pace.warm_up_s, min_calls=1)
        for _ in range(calls or 0):
            self._time(1)
        return self._call_s

    def block(self) -> list[float]:
        """One block's samples, after winning back the caches that a rival has just had."""
        if self._call_s < _SELF_WARMING_S:
            self._warm(self._pace.rewarm_s, _REWARM_CALLS)
        return self._time(self._calls_in(self._pace.block_s))

    def _warm(self, seconds: float, min_calls: int) -> None:
        deadline = self._clock() + seconds * 1e9
        calls = len(self._time(min_calls))
        # The bound on calls ends this even where the clock is too coarse to move.
        while self._clock() < deadline and calls < 1000 * self._pace.max_calls:
            calls += len(self._time(self._calls_in(seconds / 4)))

    def _calls_in(self, seconds: float) -> int:
        return max(1, min(self._pace.max_calls, round(seconds / max(self._call_s, 1e-9))))

    def _time(self, count: int) -> list[float]:
        samples = time_calls(self._function, self._arguments, count, self._clock)
        self._call_s = sorted(samples)[count // 2]
        return samples


class PreparedTimer(BlockTimer):
    """For a call that must be set up each time. `prepared()` gives it, and then cleans up."""

    def __init__(
        self, prepared: Preparation, pace: Pace, clock: Clock = time.perf_counter_ns
    ) -> None:
        super().__init__(int, (), pace, clock)
        self._prepared = prepared

    def _time(self, count: int) -> list[float]:
        start, samples = self._clock(), []
        for _ in range(count):
            with self._prepared() as function:
                samples += time_calls(function, (), 1, self._clock)
        # With the set-up, which is in no sample but makes a block longer.
        self._call_s = (self._clock() - start) / 1e9 / count
        return samples
