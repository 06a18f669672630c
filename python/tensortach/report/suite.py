"""Prints the timings of a pytest suite."""

from collections import Counter

from tensortach.report.comparison import shared_file, short_commit, tone_of
from tensortach.report.page import Row, Table
from tensortach.report.terminal import Terminal
from tensortach.results import statistics, units
from tensortach.results.record import Measurement, SuiteRecord

_HEADINGS = ("median", "p90", "spread", "timings")
_LEGEND = "Timings are processes x calls. Spread compares the slowest and fastest process."


def print_suite(record: SuiteRecord, unit: str | None = None) -> None:
    terminal, rows, machine = Terminal(), record["measurements"], record["machine"]
    cpu = machine["cpu"] or machine["architecture"]
    terminal.say(f"Commit:  {short_commit(record['git'])}", f"Machine: {cpu}", "")
    file = shared_file([row["name"] for row in rows])
    named = [(row["name"].removeprefix(file), row) for row in rows]
    lines = [Row([name, *_cells(row, unit)], tone_of(row["status"])) for name, row in named]
    terminal.table(Table((file.removesuffix("::") or "benchmark", *_HEADINGS), "lrrrr", lines))
    untimed = ((name, row) for name, row in named if row["status"] != "ok")
    terminal.say("", *(f"{n}: {row['status']}: {row['reason']}" for n, row in untimed), wrap=False)
    found = Counter("timed" if row["status"] == "ok" else row["status"] for row in rows)
    terminal.say(*([_LEGEND] if found["timed"] else []), *record["notes"], style="dim")
    terminal.say(", ".join(f"{n} {status}" for status, n in found.items()) + ".", style="bold")


def _cells(row: Measurement, unit: str | None) -> list[str]:
    latency, samples = row["latency_s"], row["samples_s"]
    if latency is None:
        return [row["status"]]
    medians, counts = list(map(statistics.median, samples)), sorted(set(map(len, samples)))
    return [
        units.duration(latency["median"], unit),
        units.duration(latency["p90"], unit),
        f"{max(medians) / min(medians) - 1:.0%}",
        f"{len(samples)} x {counts[0]}" + (f"-{counts[-1]}" if counts[1:] else ""),
    ]
