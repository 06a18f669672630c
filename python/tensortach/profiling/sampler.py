"""Samples where each Python thread is, and whether it runs or waits there.

A thread of ours looks at the others at intervals. Alone it would be biased, as it gets the GIL, and
on a busy machine a CPU, mostly when the code that it watches blocks. So on Linux:

- A sample is weighted by the thread's own clocks. CPU time goes only to places where the thread
  was running, and time asleep only to places where it was asleep.
- The main thread's CPU time is sampled by a signal from a timer on its CPU clock. Python defers a
  handler until native code returns, so our thread gets the signal too, and whichever is first
  takes the sample.
- While the main thread runs alone and without a pause, the signal is enough, and rounds are rare.
- While other threads are busy, the interpreter's switch interval is shortened.

This module imports only the standard library, since it starts before a profiled program does.
"""

import _thread
import contextlib
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Generic, Protocol, TypeVar

from tensortach.profiling.cpu_timer import CpuTimer, cpu_clock_of

HAS_THREAD_CLOCKS = sys.platform == "linux"

Place = TypeVar("Place", bound=Hashable)
_Place = TypeVar("_Place", bound=Hashable, covariant=True)

# Programs hardly ever use it, and by default it is ignored, so a late one is harmless.
_SIGNAL = getattr(signal, "SIGURG", 0)
# The sampler slows down to use no more than this share of a CPU.
_MOST_CPU = 0.02
# Time of one kind goes to a sample of the other kind once this long has passed without its own.
_LONGEST_CARRY_NS = 500_000_000
# The switch intervals while one thread is busy, and while several are, when each switch costs time.
_SWITCH_ALONE_S, _SWITCH_SHARED_S = 2e-5, 1e-3
_LEAST_SLEEP_NS = 1_000_000
# Linux looks at CPU timers only on its scheduler's tick, which is usually this long or shorter.
_KERNEL_TICK_NS = 4_000_000
# While the main thread runs alone, a round is put off up to this many times its pause. It may have
# been off its CPU for this share of the time.
_LONGEST_PUTTING_OFF, _MOST_PAUSED = 12, 0.05
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class Stacks(Protocol[_Place]):
    """Turns stacks into places: any values that are equal for the same point in the program."""

    def places_of_threads(self) -> Mapping[int, _Place]:
        """Return the place of each other thread, by its `ident`."""

    def place_of(self, frame: FrameType | None, /) -> _Place: ...

    def read_files(self, paths: Sequence[str], /) -> Sequence[bytes]:
        """Read small files. One that is gone reads as b""."""


class SampledThread(Generic[Place]):
    """A thread's clocks, and how much of each has been charged to places. All are in ns."""

    def __init__(self, thread: threading.Thread) -> None:
        self.thread = thread
        self.native_id = thread.native_id or 0
        # Its total time on a CPU, and ready to run but waiting for one.
        self.cpu = self.delay = 0
        self.charged_cpu = self.charged_delay = self.charged_sleep = 0
        self.start = self.last_running = self.last_asleep = 0
        # What `sleeping_place` has been charged in a row, and `delay` at the last such charge.
        self.last_sleep = self.delay_when_asleep = 0
        self.is_running = True
        self.busy_until = 0
        self.running_place: Place | None = None
        self.sleeping_place: Place | None = None
        # These two are for the sampler's user.
        self.label = ""
        self.last_stretch: list[int] = []

    def read_cpu(self) -> int:
        """Return the thread's CPU time, or the last that was noted if the thread has ended."""
        try:
            return time.clock_gettime_ns(cpu_clock_of(self.native_id)) if HAS_THREAD_CLOCKS else 0
        except OSError:
            return self.cpu

    def uncharged_sleep(self, now: int) -> int:
        return now - self.start - self.cpu - self.delay - self.charged_sleep


class Sampler(Generic[Place]):
    """Calls `charge(thread, place, cpu_ns, waiting_ns)` for each sample, and `tick` after a round.

    `threads` returns the threads to sample. `charge` may run in a signal handler. A negative
    `waiting_ns` takes back some of what that place was charged.
    """

    def __init__(
        self,
        stacks: Stacks[Place],
        threads: Callable[[], Iterable[threading.Thread]],
        charge: Callable[[SampledThread[Place], Place, int, int], None],
        interval_s: float,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        self._stacks, self._list_threads, self._charge, self._tick = stacks, threads, charge, tick
        self._interval_s = interval_s
        self._period_ns = max(round(interval_s * 1e9), _KERNEL_TICK_NS)
        self._threads: dict[threading.Thread, SampledThread[Place]] = {}
        self._main: SampledThread[Place] | None = None
        self._is_stopping = self._handler_was_first = self._thread_was_first = False
        # Up to this time, no thread but the main one has run since the last round.
        self._alone_until = 0
        self._has_ended = _thread.allocate_lock()
        self._own_switch_s = self._program_switch_s = sys.getswitchinterval()
        self._restore_handler: Callable[[], object] = lambda: None

    def start(self, may_signal: bool = True) -> None:
        """Start sampling, on a thread that the `threading` module does not list."""
        own = self._threads[threading.current_thread()] = SampledThread(threading.current_thread())
        own.native_id = threading.get_native_id()  # After a fork, the Thread has its parent's.
        self._read_clocks([own], time.monotonic_ns())
        own.charged_cpu, own.charged_delay = own.cpu, own.delay
        if may_signal and HAS_THREAD_CLOCKS and own.thread is threading.main_thread():
            self._main = own
            previous = signal.signal(_SIGNAL, self._on_signal) or signal.SIG_DFL
            self._restore_handler = lambda: signal.signal(_SIGNAL, previous)
            signal.siginterrupt(_SIGNAL, False)
        self._start_thread()

    def give_up_signal(self) -> None:
        """Sample the main thread like any other from now on. Only that thread can ask for it."""
        if self._main and not self._is_stopping and self._main.thread is threading.current_thread():
            self.stop()
            self._main, self._is_stopping, self._restore_handler = None, False, lambda: None
            self._start_thread()

    def _start_thread(self) -> None:
        self._has_ended.acquire()
        _thread.start_new_thread(self._run, ())

    def stop(self) -> None:
        """Stop sampling. Call it on the thread that started it."""
        self._is_stopping = True
        with self._has_ended:
            self._restore_handler()

    def forget_after_fork(self) -> None:
        """Undo in a forked child what would outlast our thread, which a fork does not copy."""
        self._is_stopping = True
        self._set_switch_interval(math.inf)

    def _run(self) -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._has_ended.release)
            cleanup.callback(self._set_switch_interval, math.inf)
            if HAS_THREAD_CLOCKS:
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            if main := self._main:
                try:
                    for receiver in (main.native_id, threading.get_native_id()):
                        timer = CpuTimer(main.native_id, receiver, _SIGNAL, self._period_ns)
                        cleanup.callback(timer.close)
                except OSError:  # Without timers the main thread is sampled like any other.
                    self._main = None
            rounds, cost_s = 0, 0.0
            while not self._is_stopping:
                rounds += 1
                # A round tends to end where the program releases the GIL. So the pause varies
                # widely, or the next round would always come to the same point of a loop.
                pause_s = self._interval_s * (0.05 + rounds * _GOLDEN_RATIO % 1 * 2.4)
                self._wait(pause_s, may_extend=rounds > 1)
                start_s = time.thread_time()
                self._sample()
                cost_s += (time.thread_time() - start_s - cost_s) / 8
                self._tick()
                if (rest_s := cost_s / _MOST_CPU - 2 * self._interval_s) > 0:
                    time.sleep(rest_s)

    def _wait(self, seconds: float, may_extend: bool) -> None:
        """Wait, and meanwhile take the timer's samples that the handler is late for.

        A signal does not end the wait, or rounds would come only while the main thread runs. It
        may extend the wait if a round would find nothing, as a round costs as much as many signals.
        """
        main, last = self._main, time.monotonic_ns()
        if not main or sys.platform != "linux":
            time.sleep(seconds)
            return
        end, latest = last + seconds * 1e9, last + seconds * 1e9 * _LONGEST_PUTTING_OFF
        others = [each for each in self._threads.values() if each is not main]
        is_alone = may_extend and not any(each.is_running for each in others)
        last_cpu, count = main.read_cpu(), threading.active_count()
        while signal.sigtimedwait((_SIGNAL,), max(0, end - time.monotonic_ns()) / 1e9):
            is_first, self._handler_was_first = not self._handler_was_first, False
            now, cpu = time.monotonic_ns(), main.read_cpu()
            if is_first and cpu - main.charged_cpu >= self._period_ns:
                place = self._stacks.places_of_threads().get(main.thread.ident or 0)
                if place is not None and not self._handler_was_first:
                    self._thread_was_first = True
                    self._charge_signal(main, place)
            is_alone = (
                is_alone
                and now - last - (cpu - last_cpu) < _MOST_PAUSED * self._period_ns
                and threading.active_count() == count
                and all(each.read_cpu() == each.cpu for each in others)
            )
            if is_alone:
                self._alone_until, last, last_cpu = now, now, cpu
                end = max(end, min(latest, now + self._period_ns + 1.25 * _KERNEL_TICK_NS))
            if now >= end:
                return

    def _on_signal(self, _number: int, frame: FrameType | None) -> None:
        was_taken, self._thread_was_first = self._thread_was_first, False
        main = self._main
        if not main or self._is_stopping or (was_taken and not self._periods_due(main)):
            return
        self._handler_was_first = True
        # A function that has only just been entered did not use the time.
        if frame and frame.f_back and frame.f_lasti <= 2:
            frame = frame.f_back
        self._charge_signal(main, self._stacks.place_of(frame))

    def _periods_due(self, main: SampledThread[Place]) -> int:
        return max(0, main.read_cpu() - main.charged_cpu) // self._period_ns

    def _charge_signal(self, main: SampledThread[Place], place: Place) -> None:
        """Charge whole periods of the timer, and at least one.

        The time since the last sample would be biased: a long native call is sampled at its end, so
        short code that follows it would get only its own length, and only when a signal hits it.
        """
        cpu = max(1, self._periods_due(main)) * self._period_ns
        self._charge_running(main, place, time.monotonic_ns(), cpu)

    def _sample(self) -> None:
        places, now, main = self._stacks.places_of_threads(), time.monotonic_ns(), self._main
        known, self._threads = self._threads, {}
        for each in known.values():
            slept_on = each is not main and each.last_asleep < self._alone_until
            if slept_on and each.sleeping_place is not None:
                self._charge_sleep(each, each.sleeping_place, self._alone_until)
        for thread in self._list_threads():
            if thread in known or (thread.ident in places and thread.native_id):
                self._threads[thread] = (
                    known.pop(thread) if thread in known else SampledThread(thread)
                )
        for ended in known.values():
            if ended.running_place is not None and ended is not main:
                self._charge_running(ended, ended.running_place, now)
        self._read_clocks(self._threads.values(), now)
        for each in self._threads.values():
            if (place := places.get(each.thread.ident or 0)) is None:
                continue
            if each.is_running and each is not main:
                self._charge_running(each, place, now)
            elif now - each.last_running > _LONGEST_CARRY_NS and (
                self._periods_due(each) > 1 if each is main else each.cpu > each.charged_cpu
            ):
                self._charge_running(each, each.running_place or place, now)
            # The wait for a CPU is no chance to be seen asleep.
            awake = now - each.last_asleep - (each.delay - each.delay_when_asleep)
            if not each.is_running:
                self._charge_sleep(each, place, now)
            elif awake > _LONGEST_CARRY_NS:
                # Only a busy machine hides this much sleep, so it is taken to be like the last.
                is_hidden = each.uncharged_sleep(now) > awake / 10
                self._charge_sleep(each, (is_hidden and each.sleeping_place) or place, now)
        busy = [each for each in self._threads.values() if each.busy_until > now]
        if busy in ([], [main]):
            self._set_switch_interval(math.inf)
        else:
            self._set_switch_interval(_SWITCH_ALONE_S if len(busy) == 1 else _SWITCH_SHARED_S)

    def _read_clocks(self, threads: Iterable[SampledThread[Place]], now: int) -> None:
        """Update threads' clocks and states. One that slept and has used no CPU still sleeps."""
        stirred = []
        for thread in threads:
            before, thread.cpu = thread.cpu, thread.read_cpu()
            has_run = thread.cpu > before
            # The main thread's state matters only once it has some time off the CPU to place.
            if thread is self._main and has_run and thread.uncharged_sleep(now) < _LEAST_SLEEP_NS:
                thread.is_running = True
            elif has_run or thread.is_running:
                stirred.append(thread)
            if thread.cpu - before > self._interval_s * 1e8 or not HAS_THREAD_CLOCKS:
                thread.busy_until = now + _LONGEST_CARRY_NS
        if not stirred:
            return
        # Reading releases the GIL, which wakes a thread that we took it from. So that one is ready.
        files = [
            f"/proc/self/task/{thread.native_id}/{name}"
            for thread in stirred
            for name in ("stat", "schedstat")
        ]
        lines = self._stacks.read_files(files) if HAS_THREAD_CLOCKS else [b""] * len(files)
        for thread, status, times in zip(stirred, lines[::2], lines[1::2], strict=True):
            thread.is_running = status.rpartition(b")")[2].startswith(b" R")
            thread.delay = int(times.split()[1]) if times else thread.delay
            if not thread.start:
                thread.start = now - thread.cpu - thread.delay
                thread.last_running = thread.last_asleep = now
                thread.delay_when_asleep = thread.delay
            # A thread that has been woken looks asleep until it gets a CPU. That wait is taken
            # back, or a sleep would seem longer whenever a round happened to see its end.
            woken = min(-thread.uncharged_sleep(now), thread.last_sleep)
            if woken > 0 and thread.sleeping_place is not None:
                thread.charged_sleep -= woken
                thread.last_sleep -= woken
                self._charge(thread, thread.sleeping_place, 0, -woken)

    def _charge_running(
        self, thread: SampledThread[Place], place: Place, now: int, cpu: int = 0
    ) -> None:
        cpu, delay = cpu or thread.cpu - thread.charged_cpu, thread.delay - thread.charged_delay
        thread.charged_cpu += cpu
        thread.charged_delay += delay
        thread.running_place, thread.last_running = place, now
        self._charge(thread, place, max(cpu, 0), max(delay, 0))

    def _charge_sleep(self, thread: SampledThread[Place], place: Place, now: int) -> None:
        sleep = max(0, thread.uncharged_sleep(now))
        thread.charged_sleep += sleep
        thread.last_sleep = sleep + (thread.last_sleep if place == thread.sleeping_place else 0)
        thread.sleeping_place, thread.last_asleep = place, now
        thread.delay_when_asleep = thread.delay
        self._charge(thread, place, 0, sleep)

    def _set_switch_interval(self, most_s: float) -> None:
        if (current_s := sys.getswitchinterval()) != self._own_switch_s:
            self._program_switch_s = current_s
        # Python rounds it down to microseconds.
        sys.setswitchinterval(min(most_s, self._program_switch_s) + 1e-8)
        self._own_switch_s = sys.getswitchinterval()
