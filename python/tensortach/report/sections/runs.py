"""The report's section for timings with no verdict, such as a suite's or another tool's."""

from collections import Counter

from tensortach.base.text import counted
from tensortach.report.comparison import shared_file
from tensortach.report.page import BLUE, Chart, Part, Row, Section, Table
from tensortach.report.sections.common import batch_charts, facts_of, key_at, spread_chart
from tensortach.results import units
from tensortach.results.record import Measurement, Run
from tensortach.results.timing import named, time_of


def run_section(run: Run, name: str) -> Section:
    rows = named(run)
    file = shared_file(list(rows))
    rows = {label.removeprefix(file): row for label, row in rows.items()}
    times = {label: _time(row) for label, row in rows.items() if row["status"] == "ok"}
    slowest = sorted(times, key=times.__getitem__, reverse=True)
    untimed = sorted(rows.keys() - times.keys(), key=lambda label: (rows[label]["status"], label))
    part = Part(
        notes=[f"{label}: {_status_and_reason(rows[label])}" for label in untimed] + run["notes"]
    )
    if slowest:
        labelled = [(label, BLUE, rows[label]) for label in slowest]
        part.charts = [spread_chart("Time per call", labelled, "slowest"), *_batch_charts(run)]
    lines = [
        Row([label, rows[label]["status"]], "bad" if rows[label]["status"] == "failed" else "")
        for label in untimed
    ]
    lines += [Row([label, units.duration(times[label]), *_tail(rows[label])]) for label in slowest]
    has_samples = any(row["latency_s"] for row in rows.values())
    headings = ("median", "mean", "p99", "timings") if has_samples else ("time",)
    corner = file.removesuffix("::") or "benchmark"
    part.tables = [Table((corner, *headings), "l" + "r" * len(headings), lines)]
    statuses = Counter(rows[label]["status"] for label in untimed)
    answer = _answer(slowest, times) + "".join(
        f" {n:,} {status}." for status, n in statuses.items()
    )
    return Section(
        f"Timings: {name}", [answer], [part], facts_of(run), "bad" if statuses["failed"] else ""
    )


def _time(row: Measurement) -> float:
    return row["latency_s"]["median"] if row["latency_s"] else time_of(row) or 0


def _status_and_reason(row: Measurement) -> str:
    return ": ".join(filter(None, (row["status"], row["reason"])))


def _tail(row: Measurement) -> list[str]:
    if not (latency := row["latency_s"]):
        return []
    count = sum(map(len, row["samples_s"]))
    return [units.duration(latency["mean"]), units.duration(latency["p99"]), f"{count:,}"]


def _answer(slowest: list[str], times: dict[str, float]) -> str:
    if not slowest:
        return "Nothing was timed."
    most, least = (units.duration(times[slowest[at]]) for at in (0, -1))
    if len(slowest) == 1:
        return f"{slowest[0]} takes {most} a call."
    return (
        f"Of {counted(len(slowest), 'benchmark')}, {slowest[0]} is the slowest, at {most} a call, "
        f"and {slowest[-1]} the fastest, at {least}."
    )


def _batch_charts(run: Run) -> list[Chart]:
    """Chart the result of `bench.benchmark`, whose rows are named by stage and batch size."""
    stages: dict[str, list[tuple[int, float, float]]] = {}
    for row in run["measurements"]:
        stage, found, _ = row["name"].partition(", batch_size_")
        if found and (seconds := time_of(row)):
            size = row["batch_size"]
            stages.setdefault(stage, []).append((size, seconds, size / seconds))
    return batch_charts({key_at(at, name): stages[name] for at, name in enumerate(stages)})
