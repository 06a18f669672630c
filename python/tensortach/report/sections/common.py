"""Facts and charts that several kinds of section use."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import cast

from tensortach.report.comparison import short_commit
from tensortach.report.drawing import (
    COLOURS,
    MOST_CHART_ROWS,
    SYMBOLS,
    Axis,
    Chart,
    Key,
    Plot,
    Series,
    Span,
    Spans,
    shown_of,
)
from tensortach.report.page import Part, Section
from tensortach.report.race import model_name, sample_shapes
from tensortach.results import statistics, units
from tensortach.results.load_record import LoadRecord
from tensortach.results.record import Machine, Measurement, Model, Profile, Record, Run
from tensortach.results.timing import Imported, time_of

_SYMBOLS = dict(zip(("float32", "float16", "int8", "bfloat16"), SYMBOLS, strict=True))


def verdict_section(
    kind: str, record: Record | LoadRecord, parts: Sequence[Part], terms: list[str]
) -> Section:
    """Open with what to ship. What weakens that answer, such as a busy machine, goes beside it."""
    verdicts = record["verdicts"]
    return Section(
        f"{kind}: {record['model']['name']}",
        [verdict["summary"] for verdict in verdicts],
        [Part(notes=record["notes"]), *parts, Part("How to read the tables", notes=terms)],
        facts_of(record, record["model"]),
        "good" if all(verdict["recommended"] for verdict in verdicts) else "bad",
    )


def facts_of(run: Run | Profile | LoadRecord, model: Model | None = None) -> dict[str, str]:
    """List where and when a run was measured, leaving out what its file does not say."""
    machine, cpus = run["machine"], run["machine"]["pinned_cpus"]
    versions = {"Python": machine["python"], "NumPy": machine["numpy"], **machine["packages"]}
    facts = {
        "Model": model and model_name(model),
        "A sample": model and sample_shapes(model),
        "Data": model and (model["data"] or "random inputs"),
        "Machine": describe(machine),
        "Pinned to": f"CPU {', '.join(map(str, cpus))}" if cpus else "",
        "Engine": ", ".join(filter(None, (machine["backend"], machine["isa"]))),
        "Versions": ", ".join(f"{name} {number}" for name, number in versions.items() if number),
        "Commit": short_commit(run["git"]) if run["git"]["sha"] else "",
        "Measured": run["created"].replace("T", " ").replace("+00:00", " UTC"),
    }
    return {name: fact for name, fact in facts.items() if fact}


def describe(machine: Machine) -> str:
    count, gpu = machine["logical_cpus"], machine["gpu"]
    parts = [machine["cpu"] or machine["architecture"], count and f"{count} CPU{'s' * (count > 1)}"]
    return ", ".join(str(part) for part in (*parts, gpu and gpu["name"], machine["system"]) if part)


def key_at(number: int, label: str, precision: str = "") -> Key:
    """Make a legend entry. `number` picks the colour, and the precision picks the marker."""
    return Key(label, COLOURS[number % len(COLOURS)], _SYMBOLS.get(precision, SYMBOLS[0]))


def batch_charts(
    lines: Mapping[Key, Sequence[tuple[int, float, float]]],
    titles: tuple[str, str] = ("Latency", "Throughput"),
    timed: str = "per call",
) -> list[Chart]:
    """Chart time and throughput. A line's points are (batch size, seconds, samples per second)."""
    shown = {key: sorted(lines[key]) for key in list(lines)[:MOST_CHART_ROWS]}
    sizes = sorted({point[0] for points in shown.values() for point in points})
    if len(sizes) < 2:
        return []
    x = Axis("batch size", "count", ticks={size: f"{size:,}" for size in sizes})
    axes = Axis(f"time {timed}", "seconds"), Axis("samples per second", "rate")
    charts = []
    for at, best in enumerate(("Lower", "Higher")):
        series = [Series(key, [(p[0], p[at + 1]) for p in points]) for key, points in shown.items()]
        caption = f"{best} is better; both scales are logarithmic.{shown_of(len(lines), 'first')}"
        charts.append(Chart(f"{titles[at]} by batch size", caption, Plot(x, axes[at], series)))
    return charts


def spread_chart(title: str, rows: Sequence[tuple[str, str, Measurement]], which: str) -> Chart:
    """Chart the spread of (label, colour, measurement) rows. `which` describes the first ones."""
    spans = [_span(*row) for row in rows[:MOST_CHART_ROWS]]
    if any(span.outer for span in spans):
        caption = "Dot: the median. Thick line: the middle half. Thin line: 1st to 99th percentile."
    elif any(span.inner for span in spans):
        caption = "Dot: the file's mean or median. Line: its quartiles, or a deviation either way."
    else:
        caption = "The file has one figure for each, and no spread."
    caption += " Left is faster; the scale is logarithmic." + shown_of(len(rows), which)
    return Chart(title, caption, Spans("seconds", spans))


def _span(label: str, colour: str, row: Measurement) -> Span:
    seconds, samples = time_of(row) or 0, list(chain.from_iterable(row["samples_s"]))
    span = Span(label, units.duration(seconds), colour, seconds)
    if len(samples) > 1:
        outer = statistics.percentile(samples, 1), statistics.percentile(samples, 99)
        return span._replace(inner=statistics.quartiles(samples), outer=outer)
    summary = cast(Imported, row).get("summary_s")
    if summary and summary["low"] is not None and summary["high"] is not None:
        # A deviation may reach to zero, where a logarithmic scale does not.
        return span._replace(inner=(max(summary["low"], seconds / 100), summary["high"]))
    return span
