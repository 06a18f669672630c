"""The table and charts of a tree of times, which the sections of all profiles share."""

from collections.abc import Sequence
from typing import NamedTuple

from tensortach.report.drawing import BLUE, COLOURS, Bar, Chart, bar_chart
from tensortach.report.operators import giga
from tensortach.report.page import Part, Row, Table
from tensortach.results import units


class Peak(NamedTuple):
    """A machine's peak rate. `origin` says where and when it was measured."""

    flops_per_s: float
    origin: str


class TreeRow(NamedTuple):
    """A row of the tree. `own_s` is its self time, and `more` are cells for the row's end."""

    name: str
    depth: int
    seconds: float
    own_s: float
    flops: float | None
    more: Sequence[str] = ()
    # The numerator of its share, where that is not `seconds`: children may run concurrently.
    summed_s: float | None = None

    @property
    def flops_per_s(self) -> float | None:
        return self.flops / self.seconds if self.flops and self.seconds else None


def _own_times(nodes: Sequence[TreeRow]) -> list[tuple[str, float]]:
    """Sum each name's self time over all its call paths, and sort the longest first."""
    seconds: dict[str, float] = {}
    for node in nodes:
        if node.own_s:
            seconds[node.name] = seconds.get(node.name, 0) + node.own_s
    return sorted(seconds.items(), key=lambda pair: -pair[1])


def costliest(nodes: Sequence[TreeRow], whole_s: float, peak: Peak | None, whole: str = "") -> str:
    if not (whole_s and (times := _own_times(nodes))):
        return "The profile holds no time."
    name, seconds = times[0]
    has_children = any(node.name == name and 0 < node.own_s < node.seconds for node in nodes)
    subject = f"{name} itself, outside its children" if has_children else name
    text = f"The most time goes to {subject}: {seconds / whole_s:.0%} of {units.duration(whole_s)}"
    text += whole
    flops = sum(node.flops or 0 for node in nodes if node.name == name and node.own_s)
    if peak and flops:
        share = units.percent(flops / seconds / peak.flops_per_s)
        text += f", at {share} of the machine's measured peak"
    return f"{text}."


def tree_part(
    nodes: Sequence[TreeRow],
    rated: Sequence[TreeRow],
    whole_s: float,
    peak: Peak | None,
    names: Sequence[str],
) -> Part:
    """Tabulate and chart a tree. `rated` are the deepest nodes whose FLOPs are known.

    `names` are the headings of the name, of the time and of each node's `more`.
    """
    rated = sorted((node for node in rated if node.flops_per_s), key=lambda node: -node.seconds)
    rows = []
    for node in nodes:
        speed = node.flops_per_s
        part_s = node.seconds if node.summed_s is None else node.summed_s
        cells = [node.name, f"{part_s / whole_s:.1%}" if whole_s else "-"]
        if rated:
            of_peak = units.percent(speed / peak.flops_per_s) if speed and peak else "not measured"
            cells += [of_peak, giga(speed)] if speed else ["", ""]
        rows.append(Row([*cells, units.duration(node.seconds), *node.more], depth=node.depth))
    headings = [names[0], "share", *(("of peak", "GFLOP/s") if rated else ()), *names[1:]]
    part = Part(tables=[Table(headings, "l" + "r" * (len(headings) - 1), rows)])
    if whole_s and (times := _own_times(nodes)):
        bars = [Bar(name, f"{time / whole_s:.1%}", BLUE, time / whole_s) for name, time in times]
        whole = units.duration(whole_s)
        caption = f"Each one's self time, without its children's; the whole is {whole}."
        part.charts.append(bar_chart("Share of the time", caption, "share", bars, "longest"))
    if rated and peak:
        part.charts.append(_peak_chart(rated, peak))
        part.notes.append(
            f"The peak of {giga(peak.flops_per_s)} GFLOP/s is the fastest float32 matrix product "
            f"measured {peak.origin}. A lower precision can pass 100%."
        )
    elif rated:
        part.notes.append("The peak was not measured with this profile.")
    return part


def _peak_chart(rated: Sequence[TreeRow], peak: Peak) -> Chart:
    shares = [(node.name, (node.flops_per_s or 0) / peak.flops_per_s) for node in rated]
    bars = [Bar(name, units.percent(share), COLOURS[2], share) for name, share in shares]
    caption = f"100% is {giga(peak.flops_per_s)} GFLOP/s. The costliest come first."
    return bar_chart("Share of the measured peak", caption, "share", bars, "longest")
