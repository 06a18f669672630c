"""The history as text for a terminal of 80 columns, and as Markdown."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import Console

from tensortach.report import markdown
from tensortach.report.comparison import STYLES, ratio_of, shared_file, time_of
from tensortach.report.terminal import new_table, plain
from tensortach.results.trends import History, Point, Result, Trend

EMPTY = "No stored run matches. `tensortach run` adds one, and --all shows other projects."
# More benchmarks than this get a line each, in place of a table each.
_MOST_IN_FULL = 3
_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.,-~=*^"
_MOST_BARS = 20
# The least rise that the bars' height stands for, so that noise does not look like a trend.
_LEAST_RISE = 0.25

_Series = list[tuple[Point, Result]]


class _Grid(NamedTuple):
    """The column at `wraps` takes the room that the others leave."""

    headings: Sequence[str]
    alignment: str
    rows: list[list[str]]
    wraps: int = 0


def print_history(
    history: History, console: Console | None = None, unit: str | None = None
) -> None:
    console = console or Console()
    bars = _ASCII_BARS if console.options.ascii_only else _BARS
    if not history["trends"]:
        console.print(plain(EMPTY))
    for number, trend in enumerate(history["trends"]):
        console.line(bool(number))
        console.print(plain(f"Project: {trend['project']}"))
        console.print(plain(f"Machine: {trend['machine']}"))
        for grid in grids_of(trend, unit, bars):
            table = new_table(grid.headings[0], grid.headings[1:])
            for at, column in enumerate(table.columns):
                column.justify = "left" if grid.alignment[at] == "l" else "right"
                column.no_wrap = at != grid.wraps
            for cells in grid.rows:
                table.add_row(*(plain(cell, STYLES.get(cell, "")) for cell in cells))
            console.print()
            console.print(table)
        console.print()
        for line in findings_of(trend):
            console.print(plain(line))
        console.print(plain(summary_of(trend, history["threshold"]), "bold"))


def to_markdown(history: History, unit: str | None = None) -> str:
    parts = [] if history["trends"] else [EMPTY]
    for trend in history["trends"]:
        parts.append("### " + markdown.escape(f"{trend['project']} on {trend['machine']}"))
        for grid in grids_of(trend, unit):
            headings, *rows = ([*map(markdown.escape, row)] for row in (grid.headings, *grid.rows))
            parts.append(markdown.table(headings, grid.alignment, rows))
        parts.append("\n".join(f"- {markdown.escape(line)}" for line in findings_of(trend)))
        parts.append(f"**{summary_of(trend, history['threshold'])}**")
    return "\n\n".join(filter(None, parts)) + "\n"


def grids_of(trend: Trend, unit: str | None = None, bars: str = _BARS) -> Iterator[_Grid]:
    rows = [
        [name_of(point), _time(point), str(point["runs"]), _marks(point), _subject(point)]
        for point in trend["commits"]
    ]
    yield _Grid(("commit", "last run (UTC)", "runs", "changes", "subject"), "llrll", rows, 4)
    series: dict[str, _Series] = {}
    for point in trend["commits"]:
        for result in point["benchmarks"]:
            series.setdefault(result["name"], []).append((point, result))
    if len(series) <= _MOST_IN_FULL:
        for name, results in series.items():
            rows = [
                [name_of(point), time_of(result["time_s"], unit), ratio_of(result), _mark(result)]
                for point, result in results
            ]
            yield _Grid((name, "median", "ratio", "verdict"), "lrrl", rows)
        return
    file, rows = shared_file(list(series)), []
    for name, results in series.items():
        times = [result["time_s"] for _, result in results]
        ends = [time_of(times[0], unit), time_of(times[-1], unit)]
        rows.append([name.removeprefix(file), *ends, _sparkline(times[-_MOST_BARS:], bars)])
    yield _Grid((file.removesuffix("::") or "benchmark", "first", "last", "trend"), "lrrl", rows)


def name_of(point: Point) -> str:
    return (point["sha"] or "no git")[:7] + " (dirty)" * point["dirty"]


def _time(point: Point) -> str:
    return point["created"][:16].replace("T", " ")


def _subject(point: Point) -> str:
    subject = point["subject"] or ""
    return subject if len(subject) <= 50 else subject[:47] + "..."


def _mark(result: Result) -> str:
    return result["verdict"] or "" if result["status"] == "ok" else result["status"]


def _marks(point: Point) -> str:
    """The gravest that there are, so that the column stays narrow."""
    found = Counter(map(_mark, point["benchmarks"]))
    for marks in (("slower", "failed"), ("faster",), ("inconclusive",)):
        if text := ", ".join(f"{found[mark]} {mark}" for mark in marks if found[mark]):
            return text
    return "none" if found["same"] else "-"


def _sparkline(times_s: Sequence[float | None], bars: str) -> str:
    known = [time for time in times_s if time] or [1]
    least = min(known)
    rise = max(max(known) - least, least * _LEAST_RISE)
    return "".join(bars[round((t - least) / rise * (len(bars) - 1))] if t else "x" for t in times_s)


def _regressions(trend: Trend) -> _Series:
    results = ((point, result) for point in trend["commits"] for result in point["benchmarks"])
    return [(point, result) for point, result in results if result["verdict"] == "slower"]


def findings_of(trend: Trend) -> list[str]:
    """Each regression, and what fails at the newest commit."""
    lines = [
        f"Slower at {name_of(point) if point['sha'] else _time(point)}: {result['name']}, "
        f"{ratio_of(result)} against {(result['against'] or '')[:7] or 'the run before'}"
        for point, result in _regressions(trend)
    ]
    newest = trend["commits"][-1]["benchmarks"]
    return lines + [f"Fails now: {each['name']}" for each in newest if each["status"] == "failed"]


def summary_of(trend: Trend, threshold: float) -> str:
    count, shown = len(_regressions(trend)), sum(point["runs"] for point in trend["commits"])
    found = f"{count or 'no'} regression{'s' * (count > 1)}"
    runs = f"{shown:,} of {trend['runs']:,} run{'s' * (trend['runs'] > 1)}"
    return f"At a threshold of {100 * threshold:g}%: {found}. Shown: {runs}."
