"""Prints an operator profile."""

from rich.console import Console

from tensortach.base.text import counted
from tensortach.report.page import Row, Table
from tensortach.report.race import heading, work_of
from tensortach.report.terminal import Terminal
from tensortach.results import units
from tensortach.results.record import Operator, Profile

_HEADINGS = ("operator", "count", "time", "share", "GFLOP/s", "the runtime's names")
_NAMED_PARTS = 3


def print_profile(profile: Profile, console: Console | None = None) -> None:
    terminal, row = Terminal(console), profile["measurement"]
    runtime = f"{row['name']}, batch {row['batch_size']}, {counted(row['threads'] or 1, 'thread')}"
    terminal.say(*heading(profile["model"], profile["machine"]), f"Runtime: {runtime}", "")
    rows = []
    for operator in profile["operators"]:
        rows.append(Row(_cells(operator)))
        # Our engine's parts are its layers.
        if row["runtime"] == "tensortach" and len(operator["parts"]) > 1:
            for name, seconds in operator["parts"].items():
                share = f"{seconds / profile['operators_s']:.1%}"
                flops = operator["part_flops"].get(name)
                speed = units.three_digits(flops / seconds / 1e9) if flops and seconds else "-"
                rows.append(Row(["", "", units.duration(seconds), share, speed, name]))
    terminal.table(Table(_HEADINGS, "lrrrrl", rows), flexible=5)
    terminal.say("", *work_of(row), *profile["notes"], style="dim")
    terminal.say(summary_of(profile), style="bold")


def _cells(operator: Operator) -> list[str]:
    speed, parts = operator["flops_per_s"], list(operator["parts"])
    return [
        operator["name"],
        f"{operator['count']:g}",
        units.duration(operator["seconds"]),
        f"{operator['share']:.1%}",
        units.three_digits(speed / 1e9) if speed else "-",
        ""
        if len(parts) > 1 and parts[0].startswith("mlp layer")
        else ", ".join(parts[:_NAMED_PARTS]) + ", ..." * (len(parts) > _NAMED_PARTS),
    ]


def summary_of(profile: Profile) -> str:
    row, overhead_s = profile["measurement"], profile["call_overhead_s"]
    assert row["latency_s"] is not None
    call_s, flops = row["latency_s"]["median"], row["cost"]["flops"]
    text = f"A call takes {units.duration(call_s)} without the profiler"
    if flops:
        text += f", at {units.three_digits(flops / call_s / 1e9)} GFLOP/s"
        if peak := profile["peak_flops_per_s"]:
            text += f", which is {units.percent(flops / call_s / peak)} of the measured peak"
    text += "."
    if overhead_s is not None:
        text += f" Call overhead: {units.duration(overhead_s)} ({min(1, overhead_s / call_s):.1%})."
    return text
