"""Collects samples, regions and kernels inside one process of a profiled program.

It starts before the program does, so it may import only the standard library, the extension, and
those of our modules that keep the same rule.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import re
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensortach.backend import _core
from tensortach.profiling.program import exchange, library_hooks, path_names
from tensortach.profiling.sampler import SampledThread, Sampler
from tensortach.profiling.sampling import function_name

INTERVAL_S = 0.008
_MOST_EVENTS, _MOST_STRETCHES, _MOST_THREAD_NAMES = 65_536, 30_000, 10_000
# Later threads are grouped by their names without digits, and after that all together.
_SEPARATE_THREADS, _THREAD_GROUPS = 16, 48
_REPORT_INTERVAL_S, _MOST_CPU_FOR_REPORTS = 1, 0.005

_Place = tuple[int, int]
_program = _core.program


class Collector:
    """One process's samples. A forked child gets a new one."""

    def __init__(self, folder: Path, parent: Collector | None = None) -> None:
        self.token = exchange.new_token()
        # memray names a forked child's file after that of the process which started it.
        self.memory_stem: str = parent.memory_stem if parent else f"{self.token}.memory"
        self._memory_file = self.memory_stem + (f".{os.getpid()}" if parent else "")
        self.has_wakeup_fd: bool = parent.has_wakeup_fd if parent else False
        self._folder = folder
        self._mailbox: exchange.Mailbox | None = None
        self._start_cpu = time.process_time_ns()
        # By the region's handle, or outside any region by the thread's label, and by the stack.
        self._samples: dict[tuple[int | str, int], list[int]] = {}
        self._sample_count = 0
        self._stretches: deque[list[int]] = deque(maxlen=_MOST_STRETCHES)
        self._stretch_count = 0
        self._thread_names: dict[int, str] = {}
        self._labels: set[str] = set()
        self._stacks: list[tuple[int, tuple[str, str, int, int], int]] = []
        self._next_report_s = time.monotonic() + _REPORT_INTERVAL_S
        self._lock = threading.RLock()
        self.sampler = Sampler(_program, threading.enumerate, self._charge, INTERVAL_S, self._tick)

    def label_of(self, thread: threading.Thread, native_id: int) -> str:
        """Return the first name in the paths of a thread's regions."""
        if len(self._thread_names) < _MOST_THREAD_NAMES:
            self._thread_names[native_id] = thread.name
        name = thread.name[:200] if thread.name.isprintable() else ascii(thread.name[:50])
        if name not in self._labels and len(self._labels) >= _SEPARATE_THREADS:
            name = re.sub(r"\d+", "N", name)
            if name not in self._labels and len(self._labels) >= _THREAD_GROUPS:
                name = "other threads"
        self._labels.add(name)
        return path_names.THREAD + name

    def report(self, is_whole: bool) -> None:
        """Write what was collected. The folder is gone if this process outlives the command."""
        with self._lock, contextlib.suppress(OSError):
            if is_whole:
                _memory_tracking.close()
            self.open_mailbox().send(self._contents(is_whole))

    def open_mailbox(self) -> exchange.Mailbox:
        """Let others ask this process for its report, as they do before they end it."""
        with self._lock:
            self._mailbox = self._mailbox or exchange.Mailbox(self._folder, self.token)
            return self._mailbox

    def _tick(self) -> None:
        try:
            is_asked = (self._mailbox or self.open_mailbox()).is_asked()
        except OSError:
            raise SystemExit from None  # It ends the sampler's thread, and nothing else.
        if is_asked or time.monotonic() > self._next_report_s:
            start_s = time.thread_time()
            self.report(is_asked)
            pause_s = (time.thread_time() - start_s) / _MOST_CPU_FOR_REPORTS
            self._next_report_s = time.monotonic() + max(pause_s, _REPORT_INTERVAL_S)

    def _charge(self, thread: SampledThread[_Place], place: _Place, cpu: int, waiting: int) -> None:
        region, stack = place
        label = thread.label = thread.label or self.label_of(thread.thread, thread.native_id)
        times = self._samples.setdefault((region or label, stack), [0, 0])
        times[0] += cpu
        times[1] += waiting
        if waiting < 0:
            return
        self._sample_count += 1
        now, last = _program.now_ns(), thread.last_stretch
        if last and last[1] == stack:
            last[3] = now
        else:
            start = last[3] if last else now - cpu - waiting
            thread.last_stretch = [thread.native_id, stack, start, now]
            self._stretches.append(thread.last_stretch)
            self._stretch_count += 1

    def _contents(self, is_whole: bool) -> exchange.Report:
        # The stacks are read last, so that they include all those that the rest refers to.
        samples = [
            ((at,) if isinstance(at, str) else _program.names_of(at), stack, cpu, waiting)
            for (at, stack), (cpu, waiting) in self._samples.copy().items()
        ]
        sites = {site: _program.names_of(site) for site in library_hooks.job_sites.copy()}
        tallies = [tuple(tally) for tally, _ in _recorder.paths()]
        events: Any = _recorder.events() if is_whole else []
        stretches: Any = [tuple(each) for each in self._stretches.copy()] if is_whole else []
        self._stacks += [
            (
                outer,
                (function_name(code), code.co_filename, code.co_firstlineno, code.co_flags),
                line,
            )
            for outer, code, line in _program.stacks_from(len(self._stacks))
        ]
        too_deep, too_many_paths, trace_events = _recorder.dropped()
        sampled_cpu = sum(cpu for _, _, cpu, _ in samples)
        return {
            "token": self.token,
            "process_id": os.getpid(),
            "name": _process_name(),
            "is_whole": is_whole,
            "stacks": self._stacks,
            "samples": samples,
            "sample_count": self._sample_count,
            "tallies": tallies,
            "kinds": library_hooks.kinds.copy(),
            "job_sites": sites,
            "events": events,
            "stretches": stretches,
            "thread_names": self._thread_names.copy(),
            "children": library_hooks.children.copy(),
            "memory_file": self._memory_file,
            "unsampled_cpu": max(0, time.process_time_ns() - self._start_cpu - sampled_cpu),
            "lost": {
                "too_deep": too_deep,
                "too_many_paths": too_many_paths,
                "too_many_stacks": _program.stacks_cut_short(),
                "timeline_events": trace_events + max(0, self._stretch_count - _MOST_STRETCHES),
            },
        }


_recorder = _core.Recorder(True, True, _MOST_EVENTS)
_collector: Collector
_memory_tracking = contextlib.ExitStack()


def start() -> None:
    """Collect until this process ends, and in the children that it forks."""
    global _collector
    folder = Path(os.environ.get(exchange.FOLDER_VARIABLE, os.devnull))
    is_helper = any("multiprocessing.resource_tracker" in word for word in sys.orig_argv[:6])
    if is_helper or not folder.is_dir():
        return
    _recorder.keep_latest(True)
    _collector = Collector(folder)
    # A forked child leaves this to its first round of samples, since many exec at once.
    with contextlib.suppress(OSError):
        _collector.open_mailbox()
    _program.start(
        _recorder,
        lambda: _collector.label_of(threading.current_thread(), threading.get_native_id()),
    )
    library_hooks.install(lambda: _collector.token)
    os.register_at_fork(after_in_child=lambda: _start_in_child(folder))
    atexit.register(_finish)
    # These end a process without running its exit handlers, as multiprocessing does.
    for name in ("_exit", "execv", "execve"):
        setattr(os, name, _after(lambda *_: _collector.report(True), getattr(os, name)))
    os.kill = _after(functools.partial(_warn_victim, folder), os.kill)
    signal.set_wakeup_fd = _after(_spare_wakeup_fd, signal.set_wakeup_fd)
    if (folder / exchange.MEMORY_SWITCH).exists():
        _track_memory(folder / _collector.memory_stem)
    _collector.sampler.start()


def _start_in_child(folder: Path) -> None:
    global _collector
    _collector.sampler.forget_after_fork()
    _program.forget_open_regions()
    library_hooks.children.clear()
    if folder.is_dir():
        _collector = Collector(folder, _collector)
        _collector.sampler.start(may_signal=not _collector.has_wakeup_fd)


def _spare_wakeup_fd(*arguments: Any) -> None:
    """Stop signalling a program that is told of every signal through a file, as event loops are.

    Our signals would fill that file while the loop is busy, and its own would then be lost.
    """
    if arguments and arguments[0] != -1:
        _collector.has_wakeup_fd = True
        _collector.sampler.give_up_signal()


def _finish() -> None:
    _collector.sampler.stop()
    _collector.report(True)


def _after(first: Callable[..., object], function: Any) -> Any:
    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        first(*arguments)
        return function(*arguments, **keywords)

    return wrapper


def _warn_victim(folder: Path, *arguments: Any) -> None:
    """Let a process report before it is killed, as the workers of a multiprocessing pool are."""
    if len(arguments) == 2 and arguments[1] in (signal.SIGTERM, signal.SIGKILL) and arguments[0]:
        exchange.ask_for_reports(folder, exchange.tokens_in(folder, arguments[0]))


def _process_name() -> str:
    loading = sys.modules.get("torch.utils.data._utils.worker")
    if getattr(loading, "_worker_info", None):
        return "DataLoader worker"
    processes = sys.modules.get("multiprocessing.process")
    if processes and getattr(processes, "_parent_process", None):
        return re.sub(r"-[\d:]+$", "", str(processes.current_process().name))
    if any("multiprocessing.forkserver" in word for word in sys.orig_argv[:6]):
        return "fork server"
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    name = spec.name.removesuffix(".__main__") if spec else Path((sys.argv or [""])[0]).name
    return "python -c" if name == "-c" else name


def _track_memory(file: Path) -> None:
    """Start memray. It leaves out the frames that the starting thread has, so a new one does it."""
    import memray

    tracker = memray.Tracker(
        file,
        file_format=memray.FileFormat.AGGREGATED_ALLOCATIONS,
        memory_interval_ms=20,
        follow_fork=True,
    )
    starter = threading.Thread(target=_memory_tracking.enter_context, args=[tracker])
    starter.start()
    starter.join()
