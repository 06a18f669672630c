"""A race: what to ship, then each batch size."""

from collections.abc import Sequence

from tensortach.report.page import (
    MOST_CHART_ROWS,
    Axis,
    Bar,
    Bars,
    Chart,
    Key,
    Part,
    Plot,
    Row,
    Section,
    Series,
    Table,
    counted,
)
from tensortach.report.race import (
    HEADINGS,
    footnotes_of,
    remarks_of,
    speed_cells,
    survey_cells,
    usual_threads,
)
from tensortach.report.sections.common import batch_charts, facts_of, key_at, spread_chart
from tensortach.results import units
from tensortach.results.measurement import by_speed
from tensortach.results.record import Measurement, Record, Verdict
from tensortach.results.what_to_ship import MAX_RELATIVE_ERROR

_Keys = dict[str, Key]

_TERMS = [
    "p99 is the time that 99% of calls stay within.",
    "items/s is the rows of a batch over the mean time, so a few slow calls lower it.",
    "A speed-up is over the reference, with its interval in brackets.",
    "Error is the relative distance from the reference's outputs, and top-1 the share of rows for "
    "which both choose the same class.",
]


def race_section(record: Record) -> Section:
    rows, verdicts = record["measurements"], record["verdicts"]
    keys, by_size = _keys(rows), dict[int, list[Measurement]]()
    for row in rows:
        by_size.setdefault(row["batch_size"], []).append(row)
    # What weakens the answer, such as a busy machine, belongs beside it.
    parts = [Part(notes=record["notes"]), Part("By batch size", _batch_charts(rows, keys))]
    parts += [_batch(by_size.get(each["batch_size"], []), each, keys) for each in verdicts]
    parts.append(Part("How to read the tables", notes=_TERMS))
    return Section(
        f"Race: {record['model']['name']}",
        [verdict["summary"] for verdict in verdicts],
        parts,
        facts_of(record, record["model"]),
        "good" if all(verdict["recommended"] for verdict in verdicts) else "bad",
    )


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


def _batch(rows: Sequence[Measurement], verdict: Verdict, keys: _Keys) -> Part:
    timed, threads = _timed(rows), usual_threads(rows)
    heading = f"Batch {verdict['batch_size']:,}"
    part = Part(heading + (f", {counted(threads, 'thread')}" if threads else ""))
    if timed:
        labelled = [(_label(row, verdict), keys[row["name"]].colour, row) for row in timed]
        part.charts.append(spread_chart("Latency by runtime", labelled, "fastest"))
        part.charts += [*_error_chart(timed, verdict, keys), *_memory_chart(timed, keys)]
    speeds = [
        Row(
            [row["name"], *speed_cells(row, verdict)],
            "good" if row["name"] == verdict["recommended"] else "",
        )
        for row in (*timed, *(row for row in rows if row["status"] != "ok"))
    ]
    part.tables = [Table(("runtime", *HEADINGS), "lrrrrrr", speeds), *_survey(timed)]
    part.notes = [*remarks_of(rows, verdict), *footnotes_of(timed)]
    return part


def _label(row: Measurement, verdict: Verdict) -> str:
    """So that a reader sees at once why the fastest row is not the answer."""
    name = row["name"]
    return (
        name
        + " (ship)" * (name == verdict["recommended"])
        + " (rejected)" * (name in verdict["rejected"])
    )


def _error_chart(rows: Sequence[Measurement], verdict: Verdict, keys: _Keys) -> list[Chart]:
    points = {
        row["name"]: (row["error"]["relative"], _median(row))
        for row in rows[:MOST_CHART_ROWS]
        if row["error"]
    }
    if len(points) < 2:
        return []
    limit = verdict["budget"]["max_error"] if verdict["budget"] else None
    limit = MAX_RELATIVE_ERROR if limit is None else limit
    plot = Plot(
        Axis("relative error of the outputs", "error"),
        Axis("median time per call", "seconds"),
        [Series(keys[name], [point], is_line=False) for name, point in points.items()],
        limit,
        points.get(verdict["recommended"] or ""),
    )
    caption = f"Lower left is better. Error is against {verdict['reference']}; the dashed line is "
    caption += f"its limit of {limit:g}." + " The ring is the one to ship." * bool(plot.ringed)
    return [Chart("Speed against output error", caption, plot)]


def _memory_chart(rows: Sequence[Measurement], keys: _Keys) -> list[Chart]:
    bars = [
        Bar(row["name"], units.size(peak), keys[row["name"]].colour, peak)
        for row in rows[:MOST_CHART_ROWS]
        if (peak := row["memory"]["peak_bytes"])
    ]
    caption = "The most that loading and calling the model held."
    return [Chart("Memory by runtime", caption, Bars("bytes", bars))] if len(bars) > 1 else []


def _survey(rows: Sequence[Measurement]) -> list[Table]:
    cells = [survey_cells(row) for row in rows]
    shown = [name for name in cells[0] if any(row[name] != "-" for row in cells)] if rows else []
    lines = [
        Row([row["name"], *(figures[name] for name in shown)])
        for row, figures in zip(rows, cells, strict=True)
    ]
    return [Table(("runtime", *shown), "l" + "r" * len(shown), lines)] if shown else []
