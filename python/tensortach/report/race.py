"""The tables and sentences that show a race, in a terminal and in a report."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tensortach.base.text import counted
from tensortach.report.page import Row, Table
from tensortach.report.terminal import Terminal
from tensortach.results import units
from tensortach.results.load_record import LoadMeasurement
from tensortach.results.measurement import by_speed
from tensortach.results.output_limits import LIMITS
from tensortach.results.record import Machine, Measurement, Model, ModelInput, Record, Verdict
from tensortach.results.statistics import CONFIDENCE, is_tie
from tensortach.results.units import or_dash

_Row = Measurement | LoadMeasurement

_HEADINGS = ("median", "p99", "samples/s", f"speed-up ({CONFIDENCE:.0%})")
# The headings of the figures in a measurement's `error` that each task is judged by.
_FIGURES: dict[str | None, dict[str, str]] = {
    None: {"relative": "error", "top1_agreement": "top-1"},
    "classification": {"relative": "error", "top1_agreement": "top-1"},
    "regression": {"relative": "error", "largest": "largest"},
    "embedding": {"cosine": "cosine", "neighbor_overlap": "overlap"},
}
_THREADS_IN_NAME = re.compile(r", (\d+) threads?( \(ran \w+\))?$")
_SHOW = {limit.key: limit.show for limit in LIMITS.values()} | {"score": "{:.4g}".format}


def print_race(record: Record) -> None:
    terminal = Terminal()
    terminal.say(*heading(record["model"], record["machine"]))
    said: set[str] = set()
    for verdict in record["verdicts"]:
        rows = [row for row in record["measurements"] if row["batch_size"] == verdict["batch_size"]]
        speeds = speed_table(rows, verdict, batch_title(rows, verdict))
        terminal.tables(speeds, *resource_tables(by_speed(rows), ""))
        footnotes = [*problems_of(rows), *footnotes_of(by_speed(rows))]
        # What holds for every batch size is said once.
        remarks = [*remarks_of(rows, verdict), *(line for line in footnotes if line not in said)]
        said.update(footnotes)
        terminal.say(*([""] if remarks else []), *remarks)
    terminal.say("", *record["notes"], style="dim")
    terminal.say(*(verdict["summary"] for verdict in record["verdicts"]), style="bold")


def heading(model: Model, machine: Machine) -> list[str]:
    cpus = machine["pinned_cpus"]
    pinning = "not pinned" if cpus is None else f"pinned to CPU {', '.join(map(str, cpus))}"
    engine = machine["backend"] + (f", {machine['isa']}" if machine["isa"] else " fallback")
    return [
        f"Model:   {model_name(model)}",
        f"Sample:  {sample_shapes(model)}",
        f"Machine: {machine['cpu'] or machine['architecture']}, {pinning}",
        *([f"GPU:     {machine['gpu']['name']}"] if machine["gpu"] else []),
        f"Engine:  {engine}",
    ]


def model_name(model: Model) -> str:
    return model["name"] + (", with random weights" if model["random_weights"] else "")


def sample_shapes(model: Model) -> str:
    parts = [", ".join(f"{s['name']} {s['dtype']} {_shape(s)}" for s in model["inputs"])]
    if "static_shapes" in model:
        parts.append("static shapes" if model["static_shapes"] else "dynamic shapes")
    parts += [f"{output} feeds {name}" for output, name in model.get("state", {}).items()]
    parts += [f"{name} is {value:g}" for name, value in model.get("constants", {}).items()]
    return "; ".join(parts)


def _shape(spec: ModelInput) -> str:
    ends = zip(spec.get("smallest", spec["row_shape"]), spec["row_shape"], strict=False)
    return (
        "x".join(str(high) if low == high else f"({low}-{high})" for low, high in ends) or "scalar"
    )


def batch_title(rows: Sequence[Measurement], verdict: Verdict) -> str:
    races_threads = any(_THREADS_IN_NAME.search(row["name"]) for row in rows)
    threads = 0 if races_threads else _most_threads(rows)
    return f"batch {verdict['batch_size']}" + (f", {counted(threads, 'thread')}" if threads else "")


def speed_table(rows: Sequence[Measurement], verdict: Verdict, corner: str) -> Table:
    """List the candidates that ran, fastest first, and then those that failed."""
    figures = output_columns(rows, verdict)
    lines = [
        Row(
            [row["name"], *_speed_cells(row, verdict, [*figures])],
            "good" if row["name"] == verdict["recommended"] else "",
        )
        for row in [*by_speed(rows), *(row for row in rows if row["status"] == "failed")]
    ]
    return Table((corner, *_HEADINGS, *figures.values()), "lrrrrrr", lines)


def _speed_cells(row: Measurement, verdict: Verdict, figures: Sequence[str]) -> list[str]:
    latency, items_per_s = row["latency_s"], row["items_per_s"]
    if latency is None or items_per_s is None:
        return [row["status"]]
    timing = [*map(units.duration, (latency["median"], latency["p99"])), units.rate(items_per_s)]
    is_reference = row["name"] == verdict["reference"]
    speedup = "reference" if is_reference else or_dash(row["speedup"], units.times)
    return [*timing, speedup, *output_cells(row, verdict, figures)]


def output_columns(rows: Sequence[_Row], verdict: Verdict) -> dict[str, str]:
    """Return the headings of the two figures that show how good outputs are, by their keys."""
    figures = _FIGURES.get(verdict.get("task"), _FIGURES[None])
    if any(row["error"] and "score" in row["error"] for row in rows):
        return dict([next(iter(figures.items())), ("score", "score")])
    return figures


def output_cells(row: _Row, verdict: Verdict, figures: Sequence[str]) -> list[str]:
    error: Mapping[str, Any] = row["error"] or {}
    if row["name"] == verdict["reference"]:
        error = {"score": error.get("score")}
    return [or_dash(error.get(key), _SHOW[key]) for key in figures]


def resource_tables(rows: Sequence[Measurement], corner: str) -> list[Table]:
    """Return the table of load time, memory and so on, without the columns that have no figure."""
    cells = [_resource_cells(row) for row in rows]
    shown = [name for name in cells[0] if any(row[name] != "-" for row in cells)] if rows else []
    lines = [
        Row([row["name"], *(figures[name] for name in shown)])
        for row, figures in zip(rows, cells, strict=True)
    ]
    return [Table((corner, *shown), "l" + "r" * len(shown), lines)] if shown else []


def _resource_cells(row: Measurement) -> dict[str, str]:
    startup, idle, stages = row["startup_s"], row["idle"], row["stages_s"] or {}
    energy = row["energy"]
    return {
        "load": or_dash(startup and startup["load"], units.duration),
        "1st call": or_dash(startup and startup["first_call"], units.duration),
        "after idle": or_dash(idle and idle["latency_s"]["median"], units.duration),
        **{
            name: or_dash(stages[key]["median"] if key in stages else None, units.duration)
            for name, key in (("to GPU", "to_gpu"), ("compute", "compute"), ("to CPU", "to_cpu"))
        },
        "memory": or_dash(row["memory"]["peak_bytes"], units.size),
        "GPU memory": or_dash(row["memory"]["gpu_peak_bytes"], units.size),
        "CPU": or_dash(row["cpu_percent"], "{:.0f}%".format),
        # Without a sensor, the record holds an estimate that only restates the CPU time.
        "energy": or_dash(None if energy["is_estimate"] else energy["joules"], units.energy),
        "accuracy": or_dash(row["accuracy"], units.share),
    }


def work_of(row: Measurement) -> list[str]:
    """Return the line about a call's FLOPs and the model's parameters, if they were counted."""
    params, flops, uncounted = row["cost"]["params"], row["cost"]["flops"], row["cost"]["uncounted"]
    if not flops and uncounted:
        return [f"Work: unknown, with no formula for {', '.join(uncounted)}."]
    if flops is None:
        return []
    text = f"Work: {flops:,} FLOPs a call" + ("" if params is None else f", {params:,} parameters")
    return [text + (f"; not counted: {', '.join(uncounted)}." if uncounted else ".")]


def footnotes_of(rows: Sequence[Measurement]) -> list[str]:
    if not rows:
        return []
    by_model, energy = {row.get("model"): row for row in reversed(rows)}, rows[0]["energy"]
    lines = [
        f"{name}: {line}" if name else line
        for name, row in by_model.items()
        for line in work_of(row)
    ]
    if not energy["is_estimate"] and energy["idle_watts"] is not None:
        idle = f"the idle power of {units.three_digits(energy['idle_watts'])} W"
        lines.append(f"Energy per call is read from {energy['source']}, and includes {idle}.")
    return lines


def problems_of(rows: Sequence[_Row]) -> list[str]:
    """Say why candidates were skipped or failed, with one line for a runtime and a reason."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for row in rows:
        if row["status"] != "ok":
            key = row["runtime"], row["status"], row["reason"] or ""
            groups.setdefault(key, []).append(row["name"])
    lines = []
    for (runtime, status, reason), names in groups.items():
        is_whole_runtime = len(names) == sum(row["runtime"] == runtime for row in rows)
        if status == "failed" or not is_whole_runtime:
            lines.append(f"{', '.join(names)}: {status}: {reason}")
        elif reason.startswith(f"{runtime} "):
            lines.append(f"Skipped: {reason}")
        else:
            lines.append(f"{runtime}: skipped: {reason}")
    return lines


def remarks_of(rows: Sequence[Measurement], verdict: Verdict) -> list[str]:
    """Name the candidates that were rejected or tied. Those with the same remark share a line."""
    names_by_remark: dict[str, list[str]] = {}
    for row in by_speed(rows):
        name, remarks = row["name"], []
        if name in verdict["rejected"]:
            remarks.append(f"not recommended: {verdict['rejected'][name]}")
        if name in verdict.get("undecided", {}):
            remarks.append(f"too few samples to tell: {verdict['undecided'][name]}")
        speedup = None if verdict.get("is_rough") else row["speedup"]
        if name != verdict["reference"] and speedup and is_tie(speedup):
            remarks.append("tied with the reference")
        asked = _THREADS_IN_NAME.search(name)
        if row["threads"] not in (None, int(asked[1]) if asked else _most_threads(rows)):
            remarks.append(f"threads used: {row['threads']}")
        for remark in remarks:
            names_by_remark.setdefault(remark, []).append(name)
    return [f"{', '.join(names)}: {remark}" for remark, names in names_by_remark.items()]


def _most_threads(rows: Sequence[Measurement]) -> int:
    return max((row["threads"] or 0 for row in rows), default=0)
