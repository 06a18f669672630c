"""The tables and sentences that show an operator profile, in a terminal and in a report."""

import math

from tensortach.base.text import counted
from tensortach.report.page import Row, Table
from tensortach.report.race import heading, work_of
from tensortach.report.terminal import Terminal
from tensortach.results import units
from tensortach.results.record import Layer, Measurement, Profile, ProfiledNode
from tensortach.runtimes.operators import PRODUCTS

_NAMED_PARTS = 3
_BOUNDS = {
    "arithmetic": "is bound by arithmetic",
    "memory": "is bound by memory",
    "neither": "is far from the machine's limits",
}


def print_profile(profile: Profile, most_nodes: int = 10) -> None:
    terminal, row = Terminal(), profile["measurement"]
    terminal.say(*heading(profile["model"], profile["machine"]), f"Runtime: {runtime_of(row)}", "")
    terminal.table(kinds_table(profile), flexible=5)
    if nodes := profile.get("nodes", [])[:most_nodes]:
        rows = []
        for node in nodes:
            rows.append(Row([node["name"], *node_figures(node, profile), node["bound"] or "-"]))
            rows.append(Row([f"  {node['kind']} {shapes_of(node)}".rstrip()]))
        terminal.tables(Table(("node", "time", "share", "GFLOP/s", "bound"), "lrrrl", rows))
        if rest := profile["nodes"][most_nodes:]:
            share = _share(sum(node["seconds"] for node in rest), profile)
            terminal.say(f"{counted(len(rest), 'more node')}: {share}. --nodes N prints more.")
    terminal.say("", *work_of(row), *limits_of(profile), *profile["notes"], style="dim")
    terminal.say(*bounds_of(profile), summary_of(profile), style="bold")


def runtime_of(row: Measurement) -> str:
    return f"{row['name']}, batch {row['batch_size']:,}, {counted(row['threads'] or 1, 'thread')}"


def kinds_table(profile: Profile) -> Table:
    """Tabulate the kinds of operator. Our engine's own names are those of the nodes."""
    rows = []
    for operator in profile["operators"]:
        parts = sorted(operator["parts"], key=operator["parts"].__getitem__, reverse=True)
        is_listed = profile["measurement"]["runtime"] == "tensortach" and "nodes" in profile
        names = ", ".join(parts[:_NAMED_PARTS]) + ", ..." * (len(parts) > _NAMED_PARTS)
        figures = [units.duration(operator["seconds"]), f"{operator['share']:.1%}"]
        speed = giga(operator["flops_per_s"])
        count = f"{operator['count']:g}"
        rows.append(Row([operator["name"], count, *figures, speed, "" if is_listed else names]))
    last = "the runtime's names" if any(row.cells[-1] for row in rows) else ""
    return Table(("operator", "count", "time", "share", "GFLOP/s", last), "lrrrrl", rows)


def node_figures(node: ProfiledNode, profile: Profile) -> list[str]:
    """Format a node's time, share and GFLOP/s."""
    seconds = node["seconds"]
    speed = giga((node["flops"] or 0) / seconds if seconds else None)
    return [units.duration(seconds), _share(seconds, profile), speed]


def shapes_of(node: ProfiledNode | Layer) -> str:
    """Format a product's operands, or else the two largest inputs, and the first output."""
    inputs = node["inputs"]
    places = range(len(inputs))[: 2 if node["kind"] in PRODUCTS else None]
    largest = sorted(sorted(places, key=lambda at: -math.prod(inputs[at]))[:2])
    sides = [inputs[at] for at in largest], node["outputs"][:1]
    texts = [", ".join("x".join(map(str, shape)) or "scalar" for shape in side) for side in sides]
    return f"{texts[0]} -> {texts[1]}".strip() if texts[1] else texts[0]


def giga(per_second: float | None) -> str:
    return units.three_digits(per_second / 1e9) if per_second else "-"


def limits_of(profile: Profile) -> list[str]:
    peak, bandwidth = profile["peak_flops_per_s"], profile.get("bandwidth_bytes_per_s")
    if not (peak and bandwidth):
        return []
    return [
        f"Measured limits: {giga(peak)} GFLOP/s and {giga(bandwidth)} GB/s. Memory bounds a node "
        f"with under {units.three_digits(peak / bandwidth)} FLOPs a byte."
    ]


def bounds_of(profile: Profile) -> list[str]:
    """Say how much of the time each bound holds, in one sentence or none."""
    nodes, whole_s = profile.get("nodes", []), profile["operators_s"]
    times = {
        text: sum(n["seconds"] for n in nodes if n["bound"] == b) for b, text in _BOUNDS.items()
    }
    ranked = sorted(times.items(), key=lambda pair: -pair[1])
    clauses = [
        f"{time / whole_s:.0%} {text}" for text, time in ranked if time > 0.005 * whole_s > 0
    ]
    return [f"Of the nodes' time, {'; '.join(clauses)}."] if clauses else []


def _share(seconds: float, profile: Profile) -> str:
    return f"{seconds / profile['operators_s']:.1%}" if profile["operators_s"] else "-"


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
