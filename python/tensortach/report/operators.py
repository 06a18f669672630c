"""A profile as text for a terminal of 80 columns."""

from rich.console import Console

from tensortach.report.race import heading, work_of
from tensortach.report.terminal import new_table, plain
from tensortach.results import units
from tensortach.results.record import Operator, Profile

_NAMED_PARTS = 3


def print_profile(profile: Profile, console: Console | None = None) -> None:
    console, row = console or Console(), profile["measurement"]
    for line in heading(profile["model"], profile["machine"]):
        console.print(plain(line))
    threads = f"{row['threads']} thread{'s' * (row['threads'] != 1)}"
    console.print(plain(f"Runtime: {row['name']}, batch {row['batch_size']}, {threads}"))
    console.print()
    table = new_table("operator", ("count", "time", "share", "GFLOP/s"))
    table.add_column("the runtime's names", overflow="fold")
    for operator in profile["operators"]:
        table.add_row(*map(plain, _cells(operator)))
        # Our engine's parts are its layers.
        for name, seconds in operator["parts"].items() if row["runtime"] == "tensortach" else ():
            if len(operator["parts"]) > 1:
                share = f"{seconds / profile['operators_s']:.1%}"
                flops = operator["part_flops"].get(name)
                speed = units.three_digits(flops / seconds / 1e9) if flops and seconds else "-"
                table.add_row(*map(plain, ["", "", units.duration(seconds), share, speed, name]))
    console.print(table)
    console.print()
    for line in (*work_of(row), *profile["notes"]):
        console.print(plain(line, "dim"))
    console.print(plain(summary_of(profile), "bold"))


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
