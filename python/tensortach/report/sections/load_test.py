"""The report's section for a load test: what to ship, then each batch size."""

from collections.abc import Sequence
from itertools import accumulate

from tensortach.report import load_test
from tensortach.report.drawing import (
    BLUE,
    GREY,
    MOST_CHART_ROWS,
    RED,
    Axis,
    Bar,
    Chart,
    Key,
    Plot,
    Series,
    bar_chart,
)
from tensortach.report.page import Part, Section
from tensortach.report.sections.common import key_at, verdict_section
from tensortach.results import units
from tensortach.results.load_record import LoadMeasurement, LoadRecord, Trial
from tensortach.results.load_verdict import ranked
from tensortach.results.record import Verdict

_Lines = Sequence[tuple[Key, Trial]]

_TIMELINES = 3
_LATENCY = Axis("latency", "seconds")
_TERMS = [
    "A latency runs from a call's scheduled time to its answer, so it includes any wait.",
    "p99 is the latency that 99% of calls stay within.",
    "The row without a model is the same loop around a call that does nothing. Its latency is the "
    "machine's own delay in waking a worker.",
    "Model p50 and p99 are the model's time alone, and wake-up p99 is how late its worker woke.",
    "Error is the relative distance from the reference's outputs.",
]


def load_test_section(record: LoadRecord) -> Section:
    batches = [_batch(record, verdict) for verdict in record["verdicts"]]
    section = verdict_section("Load test", record, batches, _TERMS)
    section.facts = {"Load": load_test.describe_load(record)} | section.facts
    return section


def _batch(record: LoadRecord, verdict: Verdict) -> Part:
    rows, part = load_test.rows_of(record, verdict), Part(f"Batch {verdict['batch_size']}")
    shown = [
        (key_at(at, row["name"], row["precision"]), row)
        for at, row in enumerate(ranked(rows)[:MOST_CHART_ROWS])
    ]
    if searches := [
        Series(key, sorted((step["p99_s"], step["rate_per_s"]) for step in row["search"]), False)
        for key, row in shown
        if row["search"]
    ]:
        axes = Axis("p99 latency", "seconds"), Axis("calls a second", "rate")
        caption = "Each rate that the search tried. The dashed line is the budget."
        plot = Plot(*axes, searches, record["budget"]["max_p99_s"])
        part.charts.append(Chart("Rate against p99", caption, plot))
    if featured := load_test.featured(rows, verdict):
        deadline_s, jitter = record["load"]["deadline_s"], record["jitter"]
        no_model = [(Key(load_test.NO_MODEL, GREY), jitter)] if jitter["calls"] else []
        part.charts += [_tails([*shown, *no_model], deadline_s), _histogram(featured, deadline_s)]
        part.charts += _timeline(shown[:_TIMELINES])
    part.tables = [
        load_test.latency_table(record, verdict, "candidate"),
        load_test.cause_table(record, verdict, "candidate"),
        *([load_test.histogram_table(featured, "").with_columns([0, 1])] if featured else []),
    ]
    part.notes = load_test.remarks_of(rows, verdict)
    return part


def _tails(lines: _Lines, deadline_s: float | None) -> Chart:
    series = []
    for key, trial in lines:
        bins = trial["histogram"]
        shares = (1 - count / trial["calls"] for count in accumulate(bins["counts"], initial=0))
        series.append(Series(key, list(zip(bins["upper_s"], shares, strict=False))))
    caption = "The share of calls that took at least this long. Left is better."
    caption += " The dashed line is the deadline." * bool(deadline_s)
    plot = Plot(_LATENCY, Axis("share of calls", "share"), series, deadline_s)
    return Chart("The tail of the latency", caption, plot)


def _histogram(row: LoadMeasurement, deadline_s: float | None) -> Chart:
    bars = []
    for edge_s, count in load_test.coarse_counts(row["histogram"]).items():
        colour = RED if deadline_s and edge_s > deadline_s * (1 + 1e-9) else BLUE
        bars.append(Bar(f"up to {units.duration(edge_s)}", f"{count:,}", colour, count))
    caption = "Calls by their latency." + " Red reaches past the deadline." * bool(deadline_s)
    return bar_chart(f"Histogram of {row['name']}", caption, "count", bars[-MOST_CHART_ROWS:])


def _timeline(lines: _Lines) -> list[Chart]:
    series = []
    for key, trial in lines:
        worst_s, duration_s = trial["worst_by_time_s"], trial["duration_s"] or 0
        points = [(duration_s * at / len(worst_s), s) for at, s in enumerate(worst_s) if s]
        series += [Series(key, points)] * bool(points)
    caption = "The best candidates' slowest call in each hundredth of the test. "
    caption += "A stall is a peak, and overload a steady climb."
    plot = Plot(Axis("time into the test", "seconds", is_log=False), _LATENCY, series)
    return [Chart("Worst latency over time", caption, plot)] if series else []
