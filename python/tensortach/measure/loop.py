"""The timing loop, through which every measured call goes."""

import gc
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, repeat, starmap
from typing import Any

Clock = Callable[[], int]
"""Returns nanoseconds since any fixed moment."""

_REWARM_CALLS = 3
# A call this long refills the caches in a negligible part of its own time.
_SELF_WARMING_S = 0.05


@dataclass(frozen=True)
class BlockOptions:
    """The size of a block of consecutive calls, and of the warm-up before it.

    Blocks are short, so that the workers being compared run under the same machine conditions.
    """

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
    """Return the seconds of each of `count` calls of `function(*arguments)`.

    One clock read ends a call and starts the next, so each time includes one read, which is not
    subtracted. The garbage collector is off until the last call has ended.
    """
    return _timed(function, repeat(arguments, count), len(arguments), clock)


def time_each(
    function: Callable[..., object],
    calls: Sequence[tuple[Any, ...]],
    clock: Clock = time.perf_counter_ns,
) -> list[float]:
    """Like `time_calls`, but each call has arguments of its own."""
    return _timed(function, calls, len(calls[0]), clock)


def _timed(
    function: Callable[..., object], calls: Iterable[tuple[Any, ...]], arity: int, clock: Clock
) -> list[float]:
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        if arity == 2:
            # Spelled-out arguments let the interpreter enter a Python function directly, which is
            # 10 ns cheaper than starmap and 30 ns cheaper than a partial.
            stamps = [clock()]
            for first, second in calls:
                function(first, second)
                stamps.append(clock())
        else:
            results = starmap(function, calls)
            stamps = [clock()]
            for result in results:
                del result  # Freeing the result counts toward its own call, as it does above.
                stamps.append(clock())
    finally:
        if was_collecting:
            gc.enable()
    return [(end - start) / 1e9 for start, end in pairwise(stamps)]


class BlockSizer:
    """Warms up and sizes blocks, from the latest cost of a call.

    `time_batch(count)` makes that many calls and returns their times. With `has_set_up`, it also
    does untimed work around each call, which counts toward the length of a block.
    """

    def __init__(
        self,
        time_batch: Callable[[int], list[float]],
        options: BlockOptions,
        clock: Clock = time.perf_counter_ns,
        *,
        has_set_up: bool = False,
    ) -> None:
        self._time_batch, self._has_set_up = time_batch, has_set_up
        self._options, self._clock = options, clock
        self._call_s = 0.0

    def warm_up(self) -> float:
        """Get past lazy initialization, and return about how many seconds a call takes."""
        (first_call_s,) = self._time(1)
        return self.warm_up_after(first_call_s, None)

    def warm_up_after(self, first_call_s: float, calls: int | None) -> float:
        """Warm up after the caller has made the first call: for `calls` calls, or else by time."""
        self._call_s = first_call_s
        if calls is None:
            self._warm(self._options.warm_up_s, min_calls=1)
        for _ in range(calls or 0):
            self._time(1)
        return self._call_s

    def block(self) -> list[float]:
        """Time one block, after refilling the caches that another worker has just used."""
        self.rewarm(_REWARM_CALLS)
        return self._time(self._calls_in(self._options.block_s))

    def rewarm(self, min_calls: int) -> None:
        if self._call_s < _SELF_WARMING_S:
            self._warm(self._options.rewarm_s, min_calls)

    def _warm(self, seconds: float, min_calls: int) -> None:
        deadline = self._clock() + seconds * 1e9
        calls = len(self._time(min_calls))
        # The bound on calls ends this even where the clock is too coarse to move.
        while self._clock() < deadline and calls < 1000 * self._options.max_calls:
            calls += len(self._time(self._calls_in(seconds / 4)))

    def _calls_in(self, seconds: float) -> int:
        return max(1, min(self._options.max_calls, round(seconds / max(self._call_s, 1e-9))))

    def _time(self, count: int) -> list[float]:
        start = self._clock()
        times_s = self._time_batch(count)
        with_set_up_s = (self._clock() - start) / 1e9 / count
        self._call_s = with_set_up_s if self._has_set_up else sorted(times_s)[count // 2]
        return times_s


class BlockTimer(BlockSizer):
    """Times `function(*arguments)` in blocks."""

    def __init__(
        self,
        function: Callable[..., object],
        arguments: tuple[Any, ...],
        options: BlockOptions,
        clock: Clock = time.perf_counter_ns,
    ) -> None:
        super().__init__(partial(time_calls, function, arguments, clock=clock), options, clock)
