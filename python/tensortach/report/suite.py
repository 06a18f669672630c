"""The record of a pytest suite, as text for a terminal of 80 columns."""

from collections import Counter

from rich.console import Console

from tensortach.report.comparison import shared_file, short_commit
from tensortach.report.terminal import new_table, plain
from tensortach.results import statistics, units
from tensortach.results.record import Measurement, SuiteRecord

_HEADINGS = ("median", "p90", "spread", "samples")


def print_suite(
    record: SuiteRecord, console: Console | None = None, unit: str | None = None
) -> None:
    console, rows, machine = console or Console(), record["measurements"], record["machine"]
    console.print(plain(f"Commit:  {short_commit(record['git'])}"))
    console.print(plain(f"Machine: {machine['cpu'] or machine['architecture']}"))
    console.print()
    file = shared_file([row["name"] for row in rows])
    table = new_table(file.removesuffix("::") or "benchmark", _HEADINGS)
    for column in table.columns[1:]:
        column.no_wrap = True
    for row in rows:
        cells = [row["name"].removeprefix(file), *_cells(row, unit)]
        table.add_row(*map(plain, cells), style="bold red" if row["status"] == "failed" else "")
    console.print(table)
    console.print()
    for row in rows:
        if row["status"] != "ok":
            name = row["name"].removeprefix(file)
            console.print(plain(f"{name}: {row['status']}: {row['reason']}"), soft_wrap=True)
    found = Counter("timed" if row["status"] == "ok" else row["status"] for row in rows)
    legend = "Samples are processes x calls; spread is the slowest process over the fastest."
    for note in [*([legend] if found["timed"] else []), *record["notes"]]:
        console.print(plain(note, "dim"))
    console.print(plain(", ".join(f"{n} {status}" for status, n in found.items()) + ".", "bold"))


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
