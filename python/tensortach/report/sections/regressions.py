"""The report's sections for a comparison of two runs, and for the history."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

from tensortach.base.text import counted
from tensortach.report import comparison as comparisons
from tensortach.report import history as histories
from tensortach.report.drawing import (
    BLUE,
    GREEN,
    GREY,
    MOST_CHART_ROWS,
    RED,
    Axis,
    Chart,
    Key,
    Plot,
    Series,
    Span,
    Spans,
    shown_of,
)
from tensortach.report.page import Part, Section, Tone
from tensortach.results.comparison import Change, Comparison, Outcome, counts
from tensortach.results.trends import History, Trend

_COLOURS = {"slower": RED, "faster": GREEN, "same": BLUE}
_MARKS = {"slower": Key("slower", RED, "▲"), "faster": Key("faster", GREEN, "◆")}
_MOST_TRENDS = 12


class Timed(NamedTuple):
    """A benchmark at one step of a trend."""

    name: str
    seconds: float | None
    verdict: Outcome | None


def comparison_section(comparison: Comparison, unit: str | None = None) -> Section:
    severity = get_args(Outcome).index
    changes = sorted(
        comparison["benchmarks"], key=lambda c: (severity(c["verdict"]), -(c["ratio"] or 0))
    )
    file = comparisons.shared_file([change["name"] for change in changes])
    remarks = [(c["name"].removeprefix(file), comparisons.remark_of(c, unit)) for c in changes]
    reasons = [*comparisons.by_reason(remarks), *comparisons.reasons_of_checks(comparison)]
    table = comparisons.table_of(comparison, changes, unit)
    part = Part(
        charts=_ratio_chart(changes, file, comparison["threshold"]),
        tables=[table, *comparisons.detail_tables(comparison, changes, unit)],
        notes=[*comparison["notes"], *reasons],
    )
    answer, tone = _judgement(comparison, changes, file)
    base, new = comparison["base"], comparison["new"]
    facts = {"Base": comparisons.describe_side(base), "New": comparisons.describe_side(new)}
    title = f"Comparison: {new['name']} against {base['name']}"
    return Section(title, [answer, comparisons.summary(comparison)], [part], facts, tone)


def history_sections(history: History, unit: str | None = None) -> list[Section]:
    sections = [
        _trend_section(trend, history["threshold"], unit)
        for trend in history["trends"]
        if trend["commits"]
    ]
    return sections or [Section("History", ["No stored run matches."], [])]


def trend_charts(labels: Sequence[str], results: Sequence[Sequence[Timed]], step: str) -> Part:
    """Chart each benchmark over time, slower ones first. `results` has a list for each label."""
    series: dict[str, dict[int, Timed]] = {}
    for at, found in enumerate(results):
        for result in found:
            series.setdefault(result.name, {})[at] = result
    timed = [name for name in series if any(each.seconds for each in series[name].values())]
    timed.sort(key=lambda name: all(each.verdict != "slower" for each in series[name].values()))
    x = Axis(step, "count", False, {float(at): label for at, label in enumerate(labels)})
    file, part = comparisons.shared_file(timed), Part()
    for name in timed[:_MOST_TRENDS]:
        part.charts.append(_trend_chart(name.removeprefix(file), series[name], x))
    if len(timed) > _MOST_TRENDS:
        part.notes.append(
            f"{_MOST_TRENDS} of {len(timed):,} benchmarks are drawn, any slower ones first."
        )
    return part


def _judgement(comparison: Comparison, changes: Sequence[Change], file: str) -> tuple[str, Tone]:
    """Sum up a comparison in one sentence. The most serious of `changes` come first."""
    found = counts(comparison)
    if not changes:
        return "There is nothing to compare.", ""
    first, name = changes[0], changes[0]["name"].removeprefix(file)
    if first["verdict"] == "slower":
        count, ratio = found["slower"], comparisons.ratio_of(first)
        several = f"{count:,} benchmarks are slower, and most of all {name}"
        return f"{several if count > 1 else f'{name} is slower'}, at {ratio} the time.", "bad"
    if first["verdict"] == "missing":
        lost = [change["name"].removeprefix(file) for change in changes[: found["missing"]]]
        return f"The new run has no time for {comparisons.some_of(lost)}.", "bad"
    if failed := [c["name"] for c in comparison.get("checks", []) if c["verdict"] == "fails"]:
        return f"The new model fails on {', '.join(failed)}.", "bad"
    if doubts := found.get("inconclusive", 0) + found.get("not comparable", 0):
        total = counted(len(changes), "benchmark")
        return f"No slowdown is shown, but {doubts:,} of {total} cannot be judged.", ""
    if not found.keys() & {"same", "faster"}:
        return "Every benchmark is new, so none can be judged.", ""
    faster = found.get("faster", 0)
    return f"Nothing is slower{f', and {faster:,} got faster' * bool(faster)}.", "good"


def _ratio_chart(changes: Sequence[Change], file: str, threshold: float) -> list[Chart]:
    spans = [
        Span(
            change["name"].removeprefix(file),
            f"{change['verdict']}: {comparisons.ratio_of(change).partition(' ')[0]}",
            _COLOURS.get(change["verdict"], GREY),
            change["ratio"],
            (change["low"], change["high"]) if change["low"] and change["high"] else None,
        )
        for change in changes
        if change["ratio"] and change["verdict"] != "not comparable"
    ]
    caption = "Right is slower. A line is the interval, where the data give one; the grey band is "
    caption += f"the threshold of {100 * threshold:g}%.{shown_of(len(spans), 'most serious')}"
    drawing = Spans("ratio", spans[:MOST_CHART_ROWS], (1 / (1 + threshold), 1 + threshold))
    return [Chart("New time over the base's", caption, drawing)] if spans else []


def _trend_section(trend: Trend, threshold: float, unit: str | None) -> Section:
    points = trend["commits"]
    labels = [(point["sha"] or "no git")[:7] + "+" * point["dirty"] for point in points]
    step = "commit" + ", + with changes" * any(point["dirty"] for point in points)
    times = [[Timed(b["name"], b["time_s"], b["verdict"]) for b in p["benchmarks"]] for p in points]
    charts = trend_charts(labels, times, step)
    tables = list(histories.tables_of(trend, unit))
    findings, summary = histories.findings_of(trend), histories.summary_of(trend, threshold)
    # The newest finding matters most.
    answers = [f"{finding}." for finding in findings[-1:]] + [summary]
    details = Part("By commit", tables=tables, notes=findings[::-1])
    title, facts = f"History: {trend['project']}", {"Machine": trend["machine"]}
    return Section(title, answers, [charts, details], facts, "bad" if findings else "")


def _trend_chart(name: str, results: dict[int, Timed], x: Axis) -> Chart:
    points = {at: (at, each.seconds) for at, each in results.items() if each.seconds}
    series = [Series(Key("", BLUE), list(points.values()))]
    for verdict, key in _MARKS.items():
        if marked := [point for at, point in points.items() if results[at].verdict == verdict]:
            series.append(Series(key, marked, is_line=False))
    first, last = (comparisons.time_of(points[end(points)][1]) for end in (min, max))
    caption = f"From {first} to {last}." if len(points) > 1 else f"{first}, in one run."
    if untimed := len(results) - len(points):
        caption += f" It failed or was skipped {counted(untimed, 'time')}."
    return Chart(name, caption, Plot(x, Axis("median time per call", "seconds", False), series))
