"""The report's section for a race: what to ship, then each batch size."""

from collections.abc import Sequence
from itertools import chain

from tensortach.report import race
from tensortach.report.drawing import (
    MOST_CHART_ROWS,
    Axis,
    Bar,
    Chart,
    Key,
    Plot,
    Series,
    bar_chart,
)
from tensortach.report.page import Part, Section
from tensortach.report.pictures.histogram import Latencies, bucketed
from tensortach.report.sections.common import batch_charts, key_at, spread_chart, verdict_section
from tensortach.report.sections.pictures import histogram_picture
from tensortach.results import units
from tensortach.results.measurement import by_speed
from tensortach.results.output_limits import limits_for
from tensortach.results.record import Measurement, Record, Verdict

_Keys = dict[str, Key]

_TERMS = [
    "A candidate is a runtime at a precision, and a sample is one input.",
    "p99 is the time that 99% of calls stay within.",
    "samples/s is the batch size divided by the mean time, so a few slow calls lower it.",
    "A speed-up is relative to the reference, with its confidence interval in brackets.",
    "Error is the relative distance from the reference's outputs, and top-1 the share of samples "
    "for which both choose the same class.",
    "For embeddings, cosine is the mean similarity to the reference's vectors, and overlap the "
    "share of each sample's 10 nearest neighbors that stay the same.",
]


def race_section(record: Record) -> Section:
    rows, verdicts = record["measurements"], record["verdicts"]
    keys, by_size = _keys(rows), dict[int, list[Measurement]]()
    for row in rows:
        by_size.setdefault(row["batch_size"], []).append(row)
    batches = (_batch(by_size.get(each["batch_size"], []), each, keys) for each in verdicts)
    parts = [Part("By batch size", _batch_charts(rows, keys)), *batches, _histogram(rows)]
    return verdict_section("Race", record, parts, _TERMS)


def _keys(rows: Sequence[Measurement]) -> _Keys:
    runtimes = {name: at for at, name in enumerate(dict.fromkeys(row["runtime"] for row in rows))}
    return {r["name"]: key_at(runtimes[r["runtime"]], r["name"], r["precision"]) for r in rows}


def _timed(rows: Sequence[Measurement]) -> list[Measurement]:
    return by_speed([row for row in rows if row["status"] == "ok"])


def _median(row: Measurement) -> float:
    return row["latency_s"]["median"] if row["latency_s"] else 0


def _batch_charts(rows: Sequence[Measurement], keys: _Keys) -> list[Chart]:
    lines: dict[Key, list[tuple[int, float, float]]] = {key: [] for key in keys.values()}
    for row in _timed(rows):
        lines[keys[row["name"]]].append((row["batch_size"], _median(row), row["items_per_s"] or 0))
    return batch_charts({key: points for key, points in lines.items() if points})


def _histogram(rows: Sequence[Measurement]) -> Part:
    choices = []
    for row in sorted(_timed(rows), key=lambda row: row["batch_size"]):
        name, each = f"{row['name']}, batch {row['batch_size']:,}", row["calls_per_sample"]
        if latency := row["latency_s"]:
            calls = bucketed(chain.from_iterable(row["samples_s"]))
            name += f", as means of {each:,}" * (each > 1)
            choices.append(
                Latencies(name, calls, latency["median"], latency["p99"], latency["max"])
            )
    return Part("Latency histogram", pictures=[histogram_picture(choices)] if choices else [])


def _batch(rows: Sequence[Measurement], verdict: Verdict, keys: _Keys) -> Part:
    timed, part = _timed(rows), Part(race.batch_title(rows, verdict).capitalize())
    if timed:
        labelled = [(_label(row, verdict), keys[row["name"]].colour, row) for row in timed]
        part.charts.append(spread_chart("Latency by candidate", labelled, "fastest"))
        part.charts += [*_error_chart(timed, verdict, keys), *_memory_chart(timed, keys)]
    speeds = race.speed_table(rows, verdict, "candidate")
    part.tables = [speeds, *race.resource_tables(timed, "candidate")]
    remarks = race.remarks_of(rows, verdict)
    part.notes = [*remarks, *race.problems_of(rows), *race.footnotes_of(timed)]
    return part


def _label(row: Measurement, verdict: Verdict) -> str:
    """Mark a candidate's fate, so that a chart shows why the fastest may not be the answer."""
    label = row["name"] + " (ship)" * (row["name"] == verdict["recommended"])
    return label + " (rejected)" * (row["name"] in verdict["rejected"])


def _error_chart(rows: Sequence[Measurement], verdict: Verdict, keys: _Keys) -> list[Chart]:
    points = {
        row["name"]: (row["error"]["relative"], _median(row))
        for row in rows[:MOST_CHART_ROWS]
        if row["error"]
    }
    if len(points) < 2:
        return []
    limit = verdict.get("limits", limits_for(None, verdict["budget"], None)).get("max_error")
    plot = Plot(
        Axis("relative error of the outputs", "error"),
        Axis("median time per call", "seconds"),
        [Series(keys[name], [point], is_line=False) for name, point in points.items()],
        limit,
        points.get(verdict["recommended"] or ""),
    )
    caption = f"Lower left is better. Error is against {verdict['reference']}"
    caption += "." if limit is None else f"; the dashed line is its limit of {units.error(limit)}."
    caption += " The ring is the one to ship." * bool(plot.ringed)
    return [Chart("Speed against output error", caption, plot)]


def _memory_chart(rows: Sequence[Measurement], keys: _Keys) -> list[Chart]:
    bars = [
        Bar(row["name"], units.size(peak), keys[row["name"]].colour, peak)
        for row in rows[:MOST_CHART_ROWS]
        if (peak := row["memory"]["peak_bytes"])
    ]
    caption = "The peak while loading and calling the model."
    return [bar_chart("Memory by candidate", caption, "bytes", bars)] if len(bars) > 1 else []
