"""Defines the public Profiler class, and the global profiler."""

from __future__ import annotations

import operator
import sys
from typing import Any, TextIO

from tensortach.backend.recording import implementation
from tensortach.backend.recording.protocol import Drops
from tensortach.base.errors import InputError
from tensortach.base.files import StrPath, write_atomically
from tensortach.profiling import document
from tensortach.profiling.figures import (
    PathSummary,
    RegionNode,
    RegionStats,
    as_tree,
    by_name,
    summarize,
)
from tensortach.profiling.limits import checked_name, checked_ns
from tensortach.profiling.table import table_for_notebook, table_lines
from tensortach.profiling.trace import trace_json

_MAX_TRACE_EVENTS = 100_000_000


class Profiler:
    """Sums the regions of all threads and tasks, by call path and by name.

    With `kernels`, tensortach's own kernels report as children of its regions. The trace keeps the
    first `trace_events` events, and 0 turns it off. In a forked child it starts empty.
    """

    def __init__(
        self, enabled: bool = True, *, kernels: bool = True, trace_events: int = 65_536
    ) -> None:
        if not 0 <= operator.index(trace_events) <= _MAX_TRACE_EVENTS:
            raise InputError(f"trace_events is 0 to {_MAX_TRACE_EVENTS:,}, not {trace_events}")
        self._kernels = bool(kernels)
        self._trace_events = trace_events
        self._recorder = implementation().Recorder(bool(enabled), self._kernels, trace_events)

    @property
    def enabled(self) -> bool:
        """Whether regions that begin now are recorded."""
        return self._recorder.enabled

    @enabled.setter
    def enabled(self, enabled: bool) -> None:
        self._recorder.enabled = bool(enabled)

    @property
    def dropped(self) -> dict[str, int]:
        """The number of calls or events lost to each limit: depth, paths and the trace's size."""
        return self._drops()._asdict()

    def record(self, name: str, seconds: float) -> None:
        """Count a call that was timed elsewhere, as a child of the innermost open region."""
        self._recorder.record(checked_name(name), checked_ns(seconds))

    def get(self, name: str) -> RegionStats | None:
        """Return a name's statistics, summed over its call paths, or None if it has no call."""
        found = by_name(path for path in self._paths() if path.tally.name == name)
        return found[0] if found else None

    def tree(self) -> tuple[RegionNode, ...]:
        """Return the outermost regions, each with its `children`."""
        return as_tree(self._paths())

    def reset(self) -> None:
        """Clear all statistics and the trace. Open regions stay open."""
        self._recorder.reset()

    def merge(self, other: Profiler | StrPath) -> None:
        """Add the statistics of another Profiler, or of its JSON as text or in a file."""
        if isinstance(other, Profiler):
            self._recorder.add([path.tally for path in other._paths()], other._drops())
        else:
            self._recorder.add(*document.read(other))

    def print_summary(self, file: TextIO | None = None) -> None:
        """Print the call tree, with each region's share of the whole and each kernel's GFLOP/s."""
        text = "\n".join(table_lines(self._paths(), self._drops()))
        encoding = getattr(file or sys.stdout, "encoding", None) or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=file)

    def to_json(self) -> str:
        return document.to_json(self._paths(), self._drops())

    def save_json(self, path: StrPath) -> None:
        write_atomically(path, f"{self.to_json()}\n".encode())

    def save_trace(self, path: StrPath) -> None:
        """Write this process's events as a Chrome trace, which Perfetto opens."""
        if not self._trace_events:
            raise InputError("this profiler keeps no trace: make it with trace_events above 0")
        text = trace_json(self._recorder.events(), self._drops().trace_events)
        write_atomically(path, text.encode())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the statistics but not the trace, so that a worker can return its profiler."""
        return _restore, (self.enabled, self._kernels, self._trace_events, self.to_json())

    def _repr_html_(self) -> str:
        return table_for_notebook(self._paths(), self._drops())

    def _paths(self) -> list[PathSummary]:
        # Imported here to keep `import tensortach` quick.
        from tensortach.backend.recording.overlap import merge_overlapping

        return summarize(merge_overlapping(self._recorder.paths()))

    def _drops(self) -> Drops:
        return Drops(*self._recorder.dropped())


def _restore(enabled: bool, kernels: bool, trace_events: int, text: str) -> Profiler:
    profiler = Profiler(enabled, kernels=kernels, trace_events=trace_events)
    profiler.merge(text)
    return profiler


_shared: dict[str, Profiler] = {}


def get_profiler() -> Profiler:
    """Return the global profiler, which `Timer("name")` and `@timeit` use. It starts enabled."""
    # Made at first use; setdefault gives threads that race here the same one.
    return _shared.get("global") or _shared.setdefault("global", Profiler())
