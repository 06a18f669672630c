"""Raises KeyboardInterrupt at a known point in a computation, whatever the machine's speed."""

import contextlib
import functools
import signal

import pytest

import tensortach as tt

# For `preexec_fn`: tests that run in a shell's background inherit an ignored SIGINT. It is bound
# at import, since the `cli` fixture replaces `signal.signal`.
stop_ignoring_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)


@contextlib.contextmanager
def signal_every_millisecond(handler):
    if not hasattr(signal, "setitimer"):
        pytest.skip("needs an interval timer")
    usual = signal.signal(signal.SIGALRM, lambda number, frame: handler(frame))
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)


@contextlib.contextmanager
def ctrl_c_when(is_due):
    """Expect the block to be interrupted at its first check for signals after `is_due()`."""
    is_armed = True

    def handle(frame):
        nonlocal is_armed
        if is_armed:
            is_armed = False  # The next signal may arrive while this handler runs.
            if is_due():
                raise KeyboardInterrupt
            is_armed = True

    with pytest.raises(KeyboardInterrupt), signal_every_millisecond(handle):
        yield


@contextlib.contextmanager
def ctrl_c_after(kernel, calls=1):
    """Interrupt the block once a kernel has run that often. Yields the profiler that counts it."""
    profiler = tt.Profiler(trace_events=0)

    def is_due():
        return getattr(profiler.get(kernel), "calls", 0) >= calls

    with ctrl_c_when(is_due), tt.Timer(profiler, "block"):
        yield profiler
