"""A race's record as text for a terminal of 80 columns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from tensortach.report.terminal import new_table, plain
from tensortach.results import units
from tensortach.results.measurement import by_speed
from tensortach.results.record import Machine, Measurement, Model, Record, Verdict
from tensortach.results.statistics import CONFIDENCE, is_tie

HEADINGS = ("median", "p99", "items/s", f"speed-up ({CONFIDENCE:.0%})", "error", "top-1")


def print_race(record: Record, console: Console | None = None) -> None:
    console = console or Console()
    for line in heading(record["model"], record["machine"]):
        console.print(plain(line))
    said: set[str] = set()
    for verdict in record["verdicts"]:
        rows = [row for row in record["measurements"] if row["batch_size"] == verdict["batch_size"]]
        console.print()
        console.print(_table(rows, verdict))
        if any(row["startup_s"] for row in rows):
            for table in _survey_tables(by_speed(rows), console.width):
                console.print()
                console.print(table)
        footnotes = footnotes_of(by_speed(rows))
        for remark in (*remarks_of(rows, verdict), *footnotes):
            if remark not in said:
                console.print(plain(remark))
        # A tie or a rejection is a finding at one batch size, and no table shows it.
        said.update(footnotes, remarks_of([row for row in rows if row["status"] != "ok"], verdict))
    console.print()
    for note in record["notes"]:
        console.print(plain(note, "dim"))
    for verdict in record["verdicts"]:
        console.print(plain(verdict["summary"], "bold"))


def work_of(row: Measurement) -> list[str]:
    params, flops, uncounted = row["cost"]["params"], row["cost"]["flops"], row["cost"]["uncounted"]
    if flops is None:
        return []
    if not flops and uncounted:
        return [f"Work: unknown, with no formula for {', '.join(uncounted)}."]
    text = f"Work: {flops:,} FLOPs a call" + ("" if params is None else f", {params:,} parameters")
    return [text + (f"; not counted: {', '.join(uncounted)}." if uncounted else ".")]


def heading(model: Model, machine: Machine) -> list[str]:
    inputs = ", ".join(
        f"{spec['name']} {spec['dtype']} {'x'.join(map(str, spec['row_shape'])) or 'scalar'}"
        for spec in model["inputs"]
    )
    cpus = machine["pinned_cpus"]
    pinning = "not pinned" if cpus is None else f"pinned to CPU {', '.join(map(str, cpus))}"
    gpu = [f"GPU:     {machine['gpu']['name']}"] if machine["gpu"] else []
    engine = machine["backend"] + (f", {machine['isa']}" if machine["isa"] else " fallback")
    return [
        f"Model:   {model['name']}" + (", with random weights" if model["random_weights"] else ""),
        f"Row:     {inputs}",
        f"Machine: {machine['cpu'] or machine['architecture']}, {pinning}",
        *gpu,
        f"Engine:  {engine}",
    ]


def _table(rows: Sequence[Measurement], verdict: Verdict) -> Table:
    threads = usual_threads(rows)
    suffix = f", {threads} thread{'s' * (threads > 1)}" if threads else ""
    table = new_table(f"batch {verdict['batch_size']}{suffix}", HEADINGS)
    for row in [*by_speed(rows), *(row for row in rows if row["status"] != "ok")]:
        style = "bold" if row["name"] == verdict["recommended"] else ""
        table.add_row(*map(plain, [row["name"], *speed_cells(row, verdict)]), style=style)
    return table


def speed_cells(row: Measurement, verdict: Verdict) -> list[str]:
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


def _survey_tables(rows: Sequence[Measurement], width: int) -> Iterator[Table]:
    """Only the columns that some row has a figure for, in as many tables as the width asks."""
    cells = [survey_cells(row) for row in rows]
    # A name may fold, but no figure.
    room = width - min(width // 3, max(len(row["name"]) for row in rows))
    groups: list[list[str]] = []
    left = 0
    for name in (name for name in cells[0] if any(row[name] != "-" for row in cells)):
        needed = 1 + max(len(name), *(len(row[name]) for row in cells))
        if needed > left:
            groups.append([])
            left = room
        groups[-1].append(name)
        left -= needed
    for headings in groups:
        table = new_table("", headings)
        for row, figures in zip(rows, cells, strict=True):
            table.add_row(*map(plain, [row["name"], *(figures[name] for name in headings)]))
        yield table


def survey_cells(row: Measurement) -> dict[str, str]:
    startup, idle, stages = row["startup_s"], row["idle"], row["stages_s"] or {}
    joules = _figure(row["energy"]["joules"], units.energy)
    return {
        "load": _figure(startup and startup["load"], units.duration),
        "1st call": _figure(startup and startup["first_call"], units.duration),
        "after idle": _figure(idle and idle["latency_s"]["median"], units.duration),
        **{
            name: _figure(stages[key]["median"] if key in stages else None, units.duration)
            for name, key in (("to GPU", "to_gpu"), ("compute", "compute"), ("to CPU", "to_cpu"))
        },
        "memory": _figure(row["memory"]["peak_bytes"], units.size),
        "GPU memory": _figure(row["memory"]["gpu_peak_bytes"], units.size),
        "CPU": _figure(row["cpu_percent"], "{:.0f}%".format),
        "energy": f"~{joules}" if row["energy"]["is_estimate"] else joules,
        "accuracy": _figure(row["accuracy"], units.share),
    }


def _figure(value: Any, show: Callable[[Any], str]) -> str:
    return "-" if value is None else show(value)


def footnotes_of(rows: Sequence[Measurement]) -> list[str]:
    if not rows:
        return []
    lines, energy, unmeasured = work_of(rows[0]), rows[0]["energy"], rows[0]["unmeasured"]
    if energy["is_estimate"]:
        lines.append(f"Energy a call is an {energy['source']}; {unmeasured['energy.idle_watts']}.")
    elif energy["idle_watts"] is not None:
        idle = units.three_digits(energy["idle_watts"])
        lines.append(f"Energy a call is from {energy['source']}, and includes {idle} W of idling.")
    elif rows[0]["startup_s"]:
        lines.append(f"Energy is not measured: {unmeasured['energy']}.")
    return lines


def remarks_of(rows: Sequence[Measurement], verdict: Verdict) -> list[str]:
    """Rows that share a reason share a line."""
    names_by_remark: dict[str, list[str]] = {}
    for row in rows:
        for remark in _remarks_on(row, verdict, usual_threads(rows)):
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


def usual_threads(rows: Sequence[Measurement]) -> int:
    return max((row["threads"] or 0 for row in rows), default=0)
