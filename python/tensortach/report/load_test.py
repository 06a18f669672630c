"""The tables and sentences that show a load test, in a terminal and in a report."""

import math
from bisect import bisect_left
from collections.abc import Sequence

from tensortach.base.text import counted
from tensortach.report.comparison import time_of
from tensortach.report.page import Row, Table
from tensortach.report.race import heading, output_cells, output_columns, problems_of
from tensortach.report.terminal import Terminal
from tensortach.results import units
from tensortach.results.load_record import Bins, LoadMeasurement, LoadRecord, Trial
from tensortach.results.load_verdict import ranked
from tensortach.results.record import Verdict

NO_MODEL = "no model (jitter)"

_EDGES_S = [float(f"{step}e{power}") for power in range(-9, 31) for step in (1, 2, 5)]
_BAR_WIDTH = 36


def print_load_test(record: LoadRecord) -> None:
    terminal = Terminal()
    terminal.say(*heading(record["model"], record["machine"]), f"Load:    {describe_load(record)}")
    for verdict in record["verdicts"]:
        rows = rows_of(record, verdict)
        tables = [
            latency_table(record, verdict, f"batch {verdict['batch_size']}"),
            cause_table(record, verdict, ""),
        ]
        if shown := featured(rows, verdict):
            tables.append(histogram_table(shown, "#" if terminal.is_ascii else "█"))
        terminal.tables(*(table for table in tables if table.rows))
        remarks = remarks_of(rows, verdict)
        terminal.say(*([""] if remarks else []), *remarks)
    terminal.say("", *record["notes"], style="dim")
    terminal.say(*(verdict["summary"] for verdict in record["verdicts"]), style="bold")


def rows_of(record: LoadRecord, verdict: Verdict) -> list[LoadMeasurement]:
    return [row for row in record["measurements"] if row["batch_size"] == verdict["batch_size"]]


def describe_load(record: LoadRecord) -> str:
    load, limit_s = record["load"], record["budget"]["max_p99_s"]
    deadline_s = load["deadline_s"]
    rate = "a range of rates" if load["rate_per_s"] is None else units.hertz(load["rate_per_s"])
    parts = [
        f"{'periodic' if load['arrivals'] == 'periodic' else 'Poisson'} calls at {rate}"
        + (f" for {units.duration(load['duration_s'])}" if load["duration_s"] else ""),
        f"deadline {units.duration(deadline_s)}" if deadline_s and deadline_s != limit_s else "",
        f"p99 within {units.duration(limit_s)}" if limit_s else "",
        f"{load['workers']} workers" * (load["workers"] > 1),
        f"up to {load['max_batch']:,} calls in a batch" * (load["max_batch"] > 1),
        "spinning between calls" * (load["wait"] == "spin"),
    ]
    return ", ".join(filter(None, parts))


def latency_table(record: LoadRecord, verdict: Verdict, corner: str) -> Table:
    """List the candidates that ran, best first, then the loop without a model, then failures."""
    rows, is_search = rows_of(record, verdict), record["load"]["rate_per_s"] is None
    lines = []
    for row in ranked(rows):
        rate = units.hertz(row["max_rate_per_s"]) if row["max_rate_per_s"] else "none"
        cells = [row["name"], *[rate] * is_search, *_latency_cells(row)]
        lines.append(Row(cells, "good" if row["name"] == verdict["recommended"] else ""))
    lines.append(Row([NO_MODEL, *["-"] * is_search, *_latency_cells(record["jitter"])]))
    lines += [Row([row["name"], "failed"]) for row in rows if row["status"] == "failed"]
    headings = [corner, *["max rate"] * is_search, "p50", "p90", "p99", "p99.9", "worst"]
    headings += ["missed", "calls"]
    table = Table(headings, "l" + "r" * len(headings[1:]), lines)
    # Misses need a deadline. A search's budget is its p99, and its table has no room for p90.
    if is_search:
        return table.with_columns([0, 1, 2, 4, 5, 6, 8])
    return table if record["load"]["deadline_s"] else table.with_columns([0, 1, 2, 3, 4, 5, 7])


def _latency_cells(trial: Trial) -> list[str]:
    if not (latency := trial["latency_s"]):
        return []
    times_s = latency["median"], latency["p90"], latency["p99"], latency["p99_9"], latency["max"]
    return [*map(units.duration, times_s), f"{trial['missed']:,}", f"{trial['calls']:,}"]


def cause_table(record: LoadRecord, verdict: Verdict, corner: str) -> Table:
    """Split the latency into the model's time and the machine's, beside the outputs' quality."""
    rows, batches, lines = ranked(rows_of(record, verdict)), record["load"]["max_batch"] > 1, []
    figures, has_accuracy = output_columns(rows, verdict), any(row["accuracy"] for row in rows)
    for row in rows:
        service, wake_up = row["service_s"], row["wake_up_s"]
        cells = [
            row["name"],
            time_of(service["median"] if service else None),
            time_of(service["p99"] if service else None),
            time_of(wake_up["p99"] if wake_up else None),
            f"{row['busy_share'] or 0:.0%}",
            *[units.three_digits(row["mean_batch"] or 0)] * batches,
            *output_cells(row, verdict, [*figures]),
            *[units.or_dash(row["accuracy"], units.share)] * has_accuracy,
        ]
        lines.append(Row(cells))
    headings = ["model p50", "model p99", "wake-up p99", "busy", *["batch"] * batches]
    headings += [*figures.values(), *["accuracy"] * has_accuracy]
    return Table([corner, *headings], "l" + "r" * len(headings), lines)


def featured(rows: Sequence[LoadMeasurement], verdict: Verdict) -> LoadMeasurement | None:
    """Return the candidate whose histogram is shown: the recommended one, or else the best."""
    return min(ranked(rows), key=lambda row: row["name"] != verdict["recommended"], default=None)


def histogram_table(row: LoadMeasurement, mark: str) -> Table:
    """A bar grows with the logarithm of its count, since the few slow calls matter most."""
    counts, lines = coarse_counts(row["histogram"]), []
    scale = (_BAR_WIDTH - 1) / math.log(max(2, *counts.values()))
    for edge_s, count in counts.items():
        bar = mark * (1 + round(scale * math.log(count))) if count else ""
        lines.append(Row([f"up to {units.duration(edge_s)}", f"{count:,}", bar]))
    return Table([row["name"], "calls", "(logarithmic)"], "lrl", lines)


def coarse_counts(bins: Bins) -> dict[float, int]:
    """Count the calls up to each of 1, 2, 5, 10... units of time, from the first to the last."""
    places = [bisect_left(_EDGES_S, upper_s) for upper_s in bins["upper_s"]]
    counts = dict.fromkeys(_EDGES_S[places[0] : places[-1] + 1], 0)
    for place, count in zip(places, bins["counts"], strict=True):
        counts[_EDGES_S[place]] += count
    return counts


def remarks_of(rows: Sequence[LoadMeasurement], verdict: Verdict) -> list[str]:
    """Say why candidates were rejected, tied, skipped or failed."""
    lines = []
    for row in ranked(rows):
        name, remarks = row["name"], []
        if name in verdict["rejected"]:
            remarks.append(f"not recommended: {verdict['rejected'][name]}")
        elif name in verdict["tied_with"]:
            remarks.append(f"tied with {verdict['recommended']}")
        if name in verdict.get("undecided", {}):
            remarks.append(f"too few samples to tell: {verdict['undecided'][name]}")
        if row["overloaded"] and row["unanswered"]:
            remarks.append(f"{counted(row['unanswered'], 'call')} got no answer")
        if name in verdict["rejected"] and row["missed_by_waking"]:
            remarks.append(f"late wake-ups caused {row['missed_by_waking']:,} of its misses")
        if remarks:
            lines.append(f"{name}: {'; '.join(remarks)}")
    return [*lines, *problems_of(rows)]
