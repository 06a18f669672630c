"""Writes events in Chrome's trace format, which Perfetto opens."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from tensortach.backend.recording.protocol import FIRST_GPU_TRACK, GPU_TRACKS, Event
from tensortach.profiling.document import json_lines


class _Open(NamedTuple):
    path: tuple[str, ...]
    end_ns: int


def trace_json(events: Sequence[Event], dropped_events: int) -> str:
    about = {"format": "tensortach.trace", "version": 1, "dropped_events": dropped_events}
    return (
        f'{{"traceEvents": {json_lines(list(_trace_rows(events)))},\n'
        f'"displayTimeUnit": "ns", "otherData": {json.dumps(about)}}}\n'
    )


def _trace_rows(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    """Yield the trace's rows. A track's events must nest, so overlapping tasks get extra tracks."""
    process = os.getpid()
    lanes: dict[int, list[list[_Open]]] = defaultdict(list)
    tracks = {(thread, 0): thread for *_, thread in events}
    spare_ids = count(max(tracks.values(), default=0) + 1)
    for thread, _ in sorted(tracks):
        if _is_stream(thread):
            yield _track_name(process, thread, _title(thread))
    for path, start_ns, ns, thread in sorted(events, key=lambda e: (e[1], -e[2], len(e[0]))):
        lane = _place(lanes[thread], _Open(path, start_ns + ns), start_ns)
        if (thread, lane) not in tracks:
            tracks[thread, lane] = next(spare_ids)
            yield _track_name(process, tracks[thread, lane], f"{_title(thread)}, overlap {lane}")
        where = {"pid": process, "tid": tracks[thread, lane]}
        yield {"name": path[-1], "ph": "X", **where, "ts": start_ns / 1e3, "dur": ns / 1e3}


def _is_stream(thread: int) -> bool:
    return 0 <= thread - FIRST_GPU_TRACK < GPU_TRACKS


def _title(thread: int) -> str:
    return f"GPU stream {thread - FIRST_GPU_TRACK}" if _is_stream(thread) else f"thread {thread}"


def _track_name(process: int, track: int, name: str) -> dict[str, Any]:
    return {"name": "thread_name", "ph": "M", "pid": process, "tid": track, "args": {"name": name}}


def _place(lanes: list[list[_Open]], event: _Open, start_ns: int) -> int:
    """Put the event in its nearest open ancestor's lane, or an empty one. Return the lane."""
    best, best_depth = len(lanes), -1
    for index, lane in enumerate(lanes):
        while lane and lane[-1].end_ns <= start_ns:
            lane.pop()
        outer = lane[-1] if lane else _Open((), event.end_ns)
        depth = len(outer.path)
        fits = best_depth < depth < len(event.path) and event.end_ns <= outer.end_ns
        if fits and event.path[:depth] == outer.path:
            best, best_depth = index, depth
            if depth == len(event.path) - 1:
                break
    if best == len(lanes):
        lanes.append([])
    lanes[best].append(event)
    return best
