"""A race's record as text for a terminal of 80 columns."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tensortach.results import units
from tensortach.results.measurement import by_speed
from tensortach.results.record import Measurement, Record, Verdict
from tensortach.results.statistics import CONFIDENCE, is_tie

_HEADINGS = ("median", "p99", "items/s", f"speed-up ({CONFIDENCE:.0%})", "error", "top-1")


def print_race(record: Record, console: Console | None = None) -> None:
    """Everything goes through `Text`, so that brackets in a user's names are never markup."""
    console = console or Console()
    for line in _heading(record):
        console.print(Text(line))
    remarks: list[str] = []
    for verdict in record["verdicts"]:
        rows = [row for row in record["measurements"] if row["batch_size"] == verdict["batch_size"]]
        console.print()
        console.print(_table(rows, verdict))
        # What holds for every batch size is said once.
        for remark in _remarks(rows, verdict):
            if remark not in remarks:
                remarks.append(remark)
                console.print(Text(remark))
    console.print()
    for note in record["notes"]:
        console.print(Text(note, "dim"))
    for verdict in record["verdicts"]:
        console.print(Text(verdict["summary"], "bold"))


def _heading(record: Record) -> list[str]:
    model, machine = record["model"], record["machine"]
    inputs = ", ".join(
        f"{spec['name']} {spec['dtype']} {'x'.join(map(str, spec['row_shape'])) or 'scalar'}"
        for spec in model["inputs"]
    )
    cpus = machine["pinned_cpus"]
    pinning = "not pinned" if cpus is None else f"pinned to CPU {', '.join(map(str, cpus))}"
    engine = machine["backend"] + (f", {machine['isa']}" if machine["isa"] else " fallback")
    return [
        f"Model:   {model['name']}" + (", with random weights" if model["random_weights"] else ""),
        f"Row:     {inputs}",
        f"Machine: {machine['cpu'] or machine['architecture']}, {pinning}",
        f"Engine:  {engine}",
    ]


def _table(rows: Sequence[Measurement], verdict: Verdict) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    threads = _usual_threads(rows)
    suffix = f", {threads} thread{'s' * (threads > 1)}" if threads else ""
    table.add_column(f"batch {verdict['batch_size']}{suffix}", overflow="fold")
    for heading in _HEADINGS:
        table.add_column(heading, justify="right", overflow="fold")
    for row in [*by_speed(rows), *(row for row in rows if row["status"] != "ok")]:
        style = "bold" if row["name"] == verdict["recommended"] else ""
        table.add_row(*map(Text, [row["name"], *_cells(row, verdict)]), style=style)
    return table


def _cells(row: Measurement, verdict: Verdict) -> list[str]:
    latency, error, items_per_s = row["latency_s"], row["error"], row["items_per_s"]
    if latency is None or error is None or items_per_s is None:
        return [row["status"]]
    timing = [units.duration(latency["median"]), units.duration(latency["p99"])]
    timing.append(units.rate(items_per_s))
    if row["name"] == verdict["reference"]:
        return [*timing, "reference", "-", "-"]
    agreement = error["top1_agreement"]
    return [
        *timing,
        units.times(row["speedup"]) if row["speedup"] else "-",
        f"{error['relative']:.1e}" if error["relative"] else "0",
        "-" if agreement is None else units.share(agreement),
    ]


def _remarks(rows: Sequence[Measurement], verdict: Verdict) -> list[str]:
    """Rows that share a reason share a line."""
    names_by_remark: dict[str, list[str]] = {}
    for row in rows:
        for remark in _remarks_on(row, verdict, _usual_threads(rows)):
            names_by_remark.setdefault(remark, []).append(row["name"])
    return [f"{', '.join(names)}: {remark}" for remark, names in names_by_remark.items()]


def _remarks_on(row: Measurement, verdict: Verdict, threads: int) -> list[str]:
    if row["status"] != "ok":
        return [f"{row['status']}: {row['reason']}"]
    remarks = []
    if row["name"] in verdict["rejected"]:
        remarks.append(f"not recommended: {verdict['rejected'][row['name']]}")
    if row["name"] != verdict["reference"] and row["speedup"] and is_tie(row["speedup"]):
        remarks.append("tied with the reference")
    if row["threads"] not in (None, threads):
        remarks.append(f"threads used: {row['threads']}")
    return remarks


def _usual_threads(rows: Sequence[Measurement]) -> int:
    return max(row["threads"] or 0 for row in rows)
