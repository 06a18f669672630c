"""The report's section for timings with no verdict, such as a suite's or another tool's."""

from collections import Counter

from tensortach.base.text import counted
from tensortach.report.comparison import shared_file, tone_of
from tensortach.report.drawing import BLUE, Chart
from tensortach.report.page import Part, Row, Section, Table, Tone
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
    causes = [(label, rows[label]["status"], rows[label]["reason"]) for label in untimed]
    notes = [f"{label}: {status}" + f": {why}" * bool(why) for label, status, why in causes]
    part = Part(notes=notes + run["notes"])
    if slowest:
        labelled = [(label, BLUE, rows[label]) for label in slowest]
        part.charts = [spread_chart("Time per call", labelled, "slowest"), *_batch_charts(run)]
    lines = [Row([label, status], tone_of(status)) for label, status, _ in causes]
    lines += [Row([label, units.duration(times[label]), *_tail(rows[label])]) for label in slowest]
    has_samples = any(row["latency_s"] for row in rows.values())
    headings = ("median", "mean", "p99", "timings") if has_samples else ("time",)
    corner = file.removesuffix("::") or "benchmark"
    part.tables = [Table((corner, *headings), "l" + "r" * len(headings), lines)]
    statuses = Counter(status for _, status, _ in causes)
    answer = " ".join([_answer(slowest, times), *(f"{n:,} {s}." for s, n in statuses.items())])
    tone: Tone = "bad" if statuses["failed"] else ""
    return Section(f"Timings: {name}", [answer], [part], facts_of(run), tone)


def _time(row: Measurement) -> float:
    return row["latency_s"]["median"] if row["latency_s"] else time_of(row) or 0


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
