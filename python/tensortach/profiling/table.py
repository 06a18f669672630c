"""Formats the call tree as a table, as csrc/profiler/print.c does."""

from collections.abc import Iterator, Sequence

from tensortach.backend.recording.protocol import Drops
from tensortach.profiling.figures import PathSummary, has_concurrent_calls, summed_seconds
from tensortach.profiling.notebook import ESCAPES, table_html

_COLUMNS = 80
_MAX_INDENT = 20
_WIDTHS = {"calls": 5, "share": 5, "total": 6, "p50": 6, "p99": 6, "GFLOP/s": 7, "GPU": 6}
_TIMES = (("h", 3600), ("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9))
_COUNTS = (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3))


def table_lines(paths: Sequence[PathSummary], drops: Drops) -> Iterator[str]:
    """Yield the table's lines. A name that is too long for its column gets a line of its own."""
    headings = _headings(paths)
    widths = [_WIDTHS[heading] + 1 for heading in headings[1:]]
    room = _COLUMNS - sum(widths)
    for name, *figures in (headings, *(cells for cells, _, _ in _rows(paths))):
        # From U+3000 on, most characters take two columns.
        gap = room - len(name) - sum(ord(letter) >= 0x3000 for letter in name)
        start = name + " " * gap if gap >= 0 else f"{name}\n{'':{room}}"
        yield start + "".join(map(str.rjust, figures, widths))
    yield from _notes(paths, drops)


def table_for_notebook(paths: Sequence[PathSummary], drops: Drops) -> str:
    """Render the table as HTML, with an extra column for the self time."""
    rows = (([*cells, _scaled(self_s, _TIMES)], share) for cells, share, self_s in _rows(paths))
    return table_html([*_headings(paths), "self"], rows, "; ".join(_notes(paths, drops)))


def _headings(paths: Sequence[PathSummary]) -> list[str]:
    return ["region", *(title for title in _WIDTHS if title != "GPU" or summed_seconds(paths)[1])]


def _rows(paths: Sequence[PathSummary]) -> Iterator[tuple[Sequence[str], float, float]]:
    """Yield each path's cells, its share of the whole, and its self time in seconds."""
    host_s, gpu_s = summed_seconds(paths)
    for path in paths:
        stats, whole_s = path.stats(), gpu_s if path.tally.is_on_gpu else host_s
        share = path.summed_ns / 1e9 / whole_s if whole_s else 0
        speed = stats.flops / stats.total_s / 1e9 if stats.total_s else 0
        cells = (
            "  " * min(path.tally.depth, _MAX_INDENT) + stats.name.translate(ESCAPES),
            str(stats.calls) if stats.calls < 100_000 else _scaled(stats.calls, _COUNTS),
            f"{100 * share:.{1 if share < 0.9995 else 0}f}%",
            *(_scaled(seconds, _TIMES) for seconds in (stats.total_s, stats.p50_s, stats.p99_s)),
            _scaled(speed, (("", 1),)) if speed else "-",
            *([_scaled(stats.gpu_s, _TIMES)] if gpu_s else []),
        )
        yield cells, share, stats.self_s


def _scaled(value: float, units: Sequence[tuple[str, float]]) -> str:
    """Format a value with three digits, in the largest unit that it reaches."""
    name, step = next((unit for unit in units if value >= 0.9995 * unit[1]), units[-1])
    number = value / step
    return f"{number:.{(number < 9.995) + (number < 99.95)}f}{name}" if value else "0"


def _notes(paths: Sequence[PathSummary], drops: Drops) -> Iterator[str]:
    if has_concurrent_calls(paths):
        yield f"shares are of the summed task time, {_scaled(summed_seconds(paths)[0], _TIMES)}"
    if any(drops):
        yield (
            f"dropped: {drops.too_deep} calls too deep, "
            f"{drops.too_many_paths} on too many paths, {drops.trace_events} trace events"
        )
