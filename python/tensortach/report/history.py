"""Shows the history, in a terminal and as Markdown."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tensortach.report import markdown
from tensortach.report.comparison import ratio_of, shared_file, time_of, tone_of
from tensortach.report.page import Row, Table
from tensortach.report.terminal import Terminal
from tensortach.results.trends import History, Point, Result, Trend

EMPTY = "No stored run matches. `tensortach run` adds one, and --all shows other projects."
_COMMIT_HEADINGS = ("commit", "last run (UTC)", "runs", "changes", "subject")
# More benchmarks than this get a line each, in place of a table each.
_MOST_IN_FULL = 3
_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.,-~=*^"
_MOST_BARS = 20
# A full bar stands for a rise of at least 25%, so that noise does not look like a trend.
_LEAST_RISE = 0.25

_Series = list[tuple[Point, Result]]


def print_history(history: History, unit: str | None = None) -> None:
    terminal = Terminal()
    if not history["trends"]:
        terminal.say(EMPTY)
    for number, trend in enumerate(history["trends"]):
        names = f"Project: {trend['project']}", f"Machine: {trend['machine']}"
        terminal.say(*([""] if number else []), *names, "")
        for table in tables_of(trend, unit, _ASCII_BARS if terminal.is_ascii else _BARS):
            terminal.table(table, flexible=4 if table.headings == _COMMIT_HEADINGS else 0)
            terminal.say("")
        terminal.say(*findings_of(trend))
        terminal.say(summary_of(trend, history["threshold"]), style="bold")


def to_markdown(history: History, unit: str | None = None) -> str:
    parts = [] if history["trends"] else [EMPTY]
    for trend in history["trends"]:
        parts.append("### " + markdown.escape(f"{trend['project']} on {trend['machine']}"))
        parts += map(markdown.table, tables_of(trend, unit))
        parts.append("\n".join(f"- {markdown.escape(line)}" for line in findings_of(trend)))
        parts.append(f"**{summary_of(trend, history['threshold'])}**")
    return "\n\n".join(filter(None, parts)) + "\n"


def tables_of(trend: Trend, unit: str | None = None, bars: str = _BARS) -> Iterator[Table]:
    """Yield the table of commits, and then those of the benchmarks."""
    rows = []
    for point in trend["commits"]:
        cells = [name_of(point), _time(point), str(point["runs"]), _marks(point), _subject(point)]
        rows.append(Row(cells, "bad" if "slower" in cells[3] or "failed" in cells[3] else ""))
    yield Table(_COMMIT_HEADINGS, "llrll", rows)
    series: dict[str, _Series] = {}
    for point in trend["commits"]:
        for result in point["benchmarks"]:
            series.setdefault(result["name"], []).append((point, result))
    if len(series) <= _MOST_IN_FULL:
        for name, results in series.items():
            rows = [_result_row(point, result, unit) for point, result in results]
            yield Table((name, "median", "ratio", "verdict"), "lrrl", rows)
        return
    file, rows = shared_file(list(series)), []
    for name, results in series.items():
        times = [result["time_s"] for _, result in results]
        ends = [time_of(times[0], unit), time_of(times[-1], unit)]
        rows.append(Row([name.removeprefix(file), *ends, _sparkline(times[-_MOST_BARS:], bars)]))
    yield Table((file.removesuffix("::") or "benchmark", "first", "last", "trend"), "lrrl", rows)


def _result_row(point: Point, result: Result, unit: str | None) -> Row:
    cells = [name_of(point), time_of(result["time_s"], unit), ratio_of(result), _mark(result)]
    return Row(cells, tone_of(_mark(result)))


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
    """Count only a commit's most serious verdicts, so that the column stays narrow."""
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
    """List each regression, and what fails at the newest commit."""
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
