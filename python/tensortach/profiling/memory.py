"""Defines MemoryTracker, which measures the peak memory of a part of a program."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from typing import TypedDict

from tensortach.base.errors import InputError
from tensortach.profiling.gauges import (
    EngineGauge,
    Gauge,
    GpuGauge,
    PythonGauge,
    SampledGauge,
    resident_gauge,
    return_freed_memory,
)
from tensortach.profiling.notebook import table_html

FORMAT = "tensortach.memory"
VERSION = 1
_PARTS = ("engine", "python", "resident", "gpu")


class Part(TypedDict):
    current_bytes: int
    peak_bytes: int


class Checkpoint(Part):
    name: str


class MemoryReport(Part):
    format: str
    version: int
    parts: dict[str, Part]
    resident_is_sampled: bool
    checkpoints: list[Checkpoint]


class _Window:
    """One tracker's readings, in bytes above its start. Pickles refer to it by this name."""

    def __init__(self, start: dict[str, int], resident_is_sampled: bool) -> None:
        self.start = start
        self.resident_is_sampled = resident_is_sampled
        self.parts = {name: Part(current_bytes=0, peak_bytes=0) for name in _PARTS}
        self.checkpoints: list[Checkpoint] = []

    def update(self, name: str, held: int, peak: int) -> None:
        part = self.parts[name]
        part["current_bytes"] = held - self.start[name]
        part["peak_bytes"] = max(part["peak_bytes"], max(held, peak) - self.start[name])

    def overall(self) -> Part:
        """Return the largest part. The parts overlap, so their sum would be wrong."""
        return Part(
            current_bytes=max((part["current_bytes"] for part in self.parts.values()), key=abs),
            peak_bytes=max(part["peak_bytes"] for part in self.parts.values()),
        )


class _Meter:
    """Reads the gauges for all running trackers, since a reading resets the process's peaks."""

    def __init__(self) -> None:
        # Re-entrant, since the garbage collector may close a forgotten tracker at any moment.
        self.lock = threading.RLock()
        self.gauges: dict[str, Gauge] = {}
        self.windows: list[_Window] = []

    def open(self) -> _Window:
        with self.lock:
            if not self.windows:
                resident = resident_gauge()
                self.gauges = {
                    "engine": EngineGauge(),
                    "python": PythonGauge(),
                    "resident": resident,
                    "gpu": GpuGauge(),
                }
            # Do this before the reading that resets the peak, or the freed memory would count.
            return_freed_memory()
            window = _Window(self.read(), isinstance(self.gauges["resident"], SampledGauge))
            self.windows.append(window)
            return window

    def read(self) -> dict[str, int]:
        with self.lock:
            readings = {name: gauge.read() for name, gauge in self.gauges.items()}
            for window in self.windows.copy():
                for name, (held, peak) in readings.items():
                    window.update(name, held, peak)
            return {name: held for name, (held, _) in readings.items()}

    def close(self, window: _Window) -> None:
        with self.lock:
            self.read()
            with contextlib.suppress(ValueError):
                self.windows.remove(window)
            while self.gauges and not self.windows:
                self.gauges.popitem()[1].close()

    def start_child(self) -> None:
        """Replace the lock and the sampler after a fork, which their threads do not survive."""
        self.lock = threading.RLock()
        if isinstance(self.gauges.get("resident"), SampledGauge):
            self.gauges["resident"] = SampledGauge()


_meter = _Meter()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_meter.start_child)


class MemoryTracker:
    """Measures the process's peak memory between `start()` and `stop()`, or in a `with` block.

    It watches tensortach's allocator and its GPU pool, Python and NumPy objects, and the resident
    set, which includes other libraries' tensors. Trackers can nest. Python allocates more slowly
    while one runs.
    """

    def __init__(self) -> None:
        self._window: _Window | None = None
        self._close: weakref.finalize[[_Window], MemoryTracker] | None = None

    def start(self) -> MemoryTracker:
        """Start measuring, with the memory that is held now as the baseline."""
        if self._is_running():
            raise InputError("this MemoryTracker is already running")
        self._window = _meter.open()
        self._close = weakref.finalize(self, _meter.close, self._window)
        return self

    def stop(self) -> int:
        """Stop measuring, and return the peak in bytes."""
        self._require_running("stop it")
        self.__exit__()
        return self.peak()

    def peak(self) -> int:
        """Return the peak in bytes above the baseline: the largest of the report's parts."""
        return self._current_window().overall()["peak_bytes"]

    def checkpoint(self, name: str) -> None:
        """Record the bytes held now, and the peak so far, under `name`."""
        self._require_running("set a checkpoint")
        window = self._current_window()
        window.checkpoints.append({"name": name, **window.overall()})

    def report(self) -> MemoryReport:
        """Return the peak and the bytes still held, overall and by part, and the checkpoints."""
        window = self._current_window()
        return {
            "format": FORMAT,
            "version": VERSION,
            **window.overall(),
            "parts": {name: part.copy() for name, part in window.parts.items()},
            "resident_is_sampled": window.resident_is_sampled,
            "checkpoints": [checkpoint.copy() for checkpoint in window.checkpoints],
        }

    def __enter__(self) -> MemoryTracker:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        if self._close:
            self._close()

    def _repr_html_(self) -> str | None:
        if self._window is None:
            return None
        report, rows = self.report(), []
        steps = [(point["name"], point) for point in report["checkpoints"]]
        for name, part in (*steps, ("(now)" if self._is_running() else "(the end)", report)):
            held, peak = part["current_bytes"], part["peak_bytes"]
            cells = str(name), f"{held / 2**20:,.2f}", f"{peak / 2**20:,.2f}"
            rows.append((cells, max(0, held) / max(1, report["peak_bytes"])))
        return table_html(("checkpoint", "MiB held", "MiB at the peak so far"), rows)

    def _is_running(self) -> bool:
        return self._close is not None and self._close.alive

    def _require_running(self, action: str) -> None:
        if not self._is_running():
            raise InputError(f"this MemoryTracker is not running: start it before you {action}")

    def _current_window(self) -> _Window:
        if self._window is None:
            raise InputError("this MemoryTracker has no figures yet: start it first")
        if self._is_running():
            _meter.read()
        return self._window
