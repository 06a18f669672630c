"""Prints an operator profile."""

from rich.console import Console

from tensortach.base.text import counted
from tensortach.report.page import Row, Table
from tensortach.report.race import heading, work_of
from tensortach.report.terminal import Terminal
from tensortach.results import units
from tensortach.results.record import Operator, Profile

_HEADINGS = ("operator", "count", "time", "share", "GFLOP/s", "moved", "the runtime's names")
_NAMED_PARTS = 3


def print_profile(profile: Profile, console: Console | None = None) -> None:
    terminal, row = Terminal(console), profile["measurement"]
    runtime = f"{row['name']}, batch {row['batch_size']}, {counted(row['threads'] or 1, 'thread')}"
    terminal.say(*heading(profile["model"], profile["machine"]), f"Runtime: {runtime}", "")
    # Our engine's parts are its layers or nodes, and it counts the bytes that each moves.
    has_parts = row["runtime"] == "tensortach"
    has_bytes = any(operator.get("part_bytes") for operator in profile["operators"])
    lines = []
    for operator in profile["operators"]:
        is_listed = has_parts and len(operator["parts"]) > 1
        lines.append(_cells(operator, is_listed))
        if is_listed:
            lines += [
                _part_cells(operator, name, profile["operators_s"]) for name in operator["parts"]
            ]
    columns = [place for place, name in enumerate(_HEADINGS) if has_bytes or name != "moved"]
    headings, *cells = ([line[place] for place in columns] for line in (_HEADINGS, *lines))
    alignments = "l" + "r" * (len(columns) - 2) + "l"
    terminal.table(Table(headings, alignments, [*map(Row, cells)]), flexible=len(columns) - 1)
    terminal.say("", *work_of(row), *profile["notes"], style="dim")
    terminal.say(summary_of(profile), style="bold")


def _part_cells(operator: Operator, name: str, total_s: float) -> list[str]:
    seconds, flops = operator["parts"][name], operator["part_flops"].get(name)
    speed = units.three_digits(flops / seconds / 1e9) if flops and seconds else "-"
    moved = _bytes(operator.get("part_bytes", {}).get(name, 0))
    return ["", "", units.duration(seconds), f"{seconds / total_s:.1%}", speed, moved, name]


def _bytes(count: int) -> str:
    return units.size(count) if count else "-"


def _cells(operator: Operator, is_listed: bool) -> list[str]:
    speed, parts = operator["flops_per_s"], list(operator["parts"])
    return [
        operator["name"],
        f"{operator['count']:g}",
        units.duration(operator["seconds"]),
        f"{operator['share']:.1%}",
        units.three_digits(speed / 1e9) if speed else "-",
        _bytes(sum(operator.get("part_bytes", {}).values())),
        ""
        if is_listed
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
