"""The report's sections for a model's operators, and for a Profiler's call tree."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tensortach.backend.recording.protocol import Drops
from tensortach.base.text import counted
from tensortach.profiling.figures import PathSummary, has_concurrent_calls, summed_seconds
from tensortach.report.operators import summary_of
from tensortach.report.page import (
    BLUE,
    COLOURS,
    MOST_CHART_ROWS,
    Bar,
    Bars,
    Chart,
    Part,
    Row,
    Section,
    Table,
    shown_of,
)
from tensortach.report.race import work_of
from tensortach.report.sections.common import facts_of
from tensortach.results import units
from tensortach.results.record import Profile

_REGION_HEADINGS = ("region", "total", "calls", "self", "p50", "p99")
_NOTABLY_SLOWER = 1.25


class Peak(NamedTuple):
    """A machine's peak rate. `origin` says where and when it was measured."""

    flops_per_s: float
    origin: str


class _Node(NamedTuple):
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


def operators_section(profile: Profile, peak: Peak | None = None) -> Section:
    """Show an operator profile. `peak` is used only if the profile stored none."""
    row, nodes, rated = profile["measurement"], [], []
    for operator in profile["operators"]:
        seconds, parts, flops = (
            operator["seconds"],
            operator["parts"],
            operator["part_flops"],
        )
        own_s = 0 if parts else seconds
        kind = _Node(
            operator["name"], 0, seconds, own_s, operator["flops"], [f"{operator['count']:g}"]
        )
        below = [_Node(name, 1, time, time, flops.get(name)) for name, time in parts.items()]
        nodes += [kind, *below]
        rated += below if flops else [kind]
    threads = counted(row["threads"] or 1, "thread")
    if stored := profile["peak_flops_per_s"]:
        peak = Peak(stored, f"on the same CPUs and {threads}, right after the model")
    if row["device"] != "cpu":
        peak = None
    whole_s = profile["operators_s"]
    part = _tree(nodes, rated, whole_s, peak, ("operator", "time", "count"))
    part.notes += [*work_of(row), *profile["notes"]]
    answers = [_answer(nodes, whole_s, peak), *([summary_of(profile)] if row["latency_s"] else [])]
    if peak and row["latency_s"] and whole_s > _NOTABLY_SLOWER * row["latency_s"]["median"]:
        answers.append("The profiled calls were slower, so the parts' shares of the peak read low.")
    facts = {"Runtime": f"{row['name']}, batch {row['batch_size']:,}, {threads}"}
    title = f"Profile: {profile['model']['name']} on {row['name']}"
    return Section(title, answers, [part], facts | facts_of(profile, profile["model"]))


def regions_section(
    paths: Sequence[PathSummary], drops: Drops, name: str, peak: Peak | None
) -> Section:
    """Show a call tree. The GPU runs in parallel with the host, so it gets a tree of its own."""
    host, gpu = list[_Node](), list[_Node]()
    for path in paths:
        stats, depth = path.stats(), path.tally.depth
        more = [f"{stats.calls:,}", *map(units.duration, (stats.self_s, stats.p50_s, stats.p99_s))]
        summed_s = path.summed_ns / 1e9
        node = _Node(stats.name, depth, stats.total_s, stats.self_s, stats.flops, more, summed_s)
        (gpu if path.tally.is_on_gpu else host).append(node)
        if stats.gpu_s and not path.tally.is_on_gpu:
            gpu.append(_Node(stats.name, depth, stats.gpu_s, 0, None))
    host_s, gpu_s = summed_seconds(paths)
    parts = [_tree(host, _kernels(host), host_s, peak, _REGION_HEADINGS)]
    whole = " of summed task time" if has_concurrent_calls(paths) else ""
    answers = [_answer(host, host_s, peak, whole)]
    if not peak and _kernels(host):
        parts[0].notes[-1] += " On the machine that made it, give --measure-peak THREADS."
    if whole:
        parts[0].notes.append(
            "Some regions ran concurrently. Shares are of the time summed over all tasks and "
            "threads, waits included, which is more than the time that elapsed."
        )
    if drops.too_deep or drops.too_many_paths:
        parts[0].notes.append(
            f"The profiler dropped {counted(drops.too_deep, 'call')} nested too deep, and "
            f"{drops.too_many_paths:,} on too many paths."
        )
    if gpu_s:
        parts.append(_tree(gpu, _kernels(gpu), gpu_s, None, _REGION_HEADINGS))
        parts[-1].heading = "On the GPU"
        answers.append(_answer(gpu, gpu_s, None).replace("The most", "On the GPU, the most", 1))
    return Section(f"Profile: {name}", answers, parts)


def _kernels(nodes: Sequence[_Node]) -> list[_Node]:
    """Sum the time and FLOPs of each kernel over all its call paths."""
    seconds, flops = defaultdict[str, float](float), defaultdict[str, float](float)
    for node in nodes:
        if node.flops:
            seconds[node.name] += node.seconds
            flops[node.name] += node.flops
    return [_Node(name, 0, time, time, flops[name]) for name, time in seconds.items() if time]


def _own_times(nodes: Sequence[_Node]) -> list[tuple[str, float]]:
    """Sum each name's self time over all its call paths, and sort the longest first."""
    seconds: dict[str, float] = {}
    for node in nodes:
        if node.own_s:
            seconds[node.name] = seconds.get(node.name, 0) + node.own_s
    return sorted(seconds.items(), key=lambda pair: -pair[1])


def _answer(nodes: Sequence[_Node], whole_s: float, peak: Peak | None, whole: str = "") -> str:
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


def _tree(
    nodes: Sequence[_Node],
    rated: Sequence[_Node],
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
            cells += [of_peak, _giga(speed)] if speed else ["", ""]
        rows.append(Row([*cells, units.duration(node.seconds), *node.more], depth=node.depth))
    headings = [names[0], "share", *(("of peak", "GFLOP/s") if rated else ()), *names[1:]]
    part = Part(tables=[Table(headings, "l" + "r" * (len(headings) - 1), rows)])
    if whole_s and (times := _own_times(nodes)):
        bars = [
            Bar(name, f"{time / whole_s:.1%}", BLUE, time / whole_s)
            for name, time in times[:MOST_CHART_ROWS]
        ]
        caption = (
            f"Each one's self time, without its children's; the whole is {units.duration(whole_s)}."
        )
        part.charts.append(
            Chart(
                "Share of the time", caption + shown_of(len(times), "longest"), Bars("share", bars)
            )
        )
    if rated and peak:
        part.charts.append(_peak_chart(rated, peak))
        part.notes.append(
            f"The peak of {_giga(peak.flops_per_s)} GFLOP/s is the fastest float32 matrix product "
            f"measured {peak.origin}. A lower precision can pass 100%."
        )
    elif rated:
        part.notes.append("The peak was not measured with this profile.")
    return part


def _peak_chart(rated: Sequence[_Node], peak: Peak) -> Chart:
    shares = [(node.name, (node.flops_per_s or 0) / peak.flops_per_s) for node in rated]
    bars = [
        Bar(name, units.percent(share), COLOURS[2], share)
        for name, share in shares[:MOST_CHART_ROWS]
    ]
    caption = f"100% is {_giga(peak.flops_per_s)} GFLOP/s. The costliest come first."
    return Chart(
        "Share of the measured peak", caption + shown_of(len(rated), "longest"), Bars("share", bars)
    )


def _giga(flops_per_s: float) -> str:
    return units.three_digits(flops_per_s / 1e9)
