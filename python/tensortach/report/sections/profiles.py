"""The report's section for a Profiler's call tree."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tensortach.backend.recording.protocol import Drops
from tensortach.base.errors import InputError
from tensortach.base.text import counted
from tensortach.profiling.document import VERSION, profile_in
from tensortach.profiling.figures import (
    PathSummary,
    has_concurrent_calls,
    summarize,
    summed_seconds,
)
from tensortach.profiling.records import SlowCall, Timeline
from tensortach.report.page import Part, Section
from tensortach.report.pictures.flame import Frame
from tensortach.report.sections.pictures import flame_part, latency_parts, stall_of, timeline_parts
from tensortach.report.sections.trees import Peak, TreeRow, costliest, tree_part
from tensortach.results import units
from tensortach.results.readers.validation import check_version, validated

_REGION_HEADINGS = ("region", "total", "calls", "self", "p50", "p99", "max")
_MOST_OPEN_ROWS = 25


def read_regions(document: dict[str, Any]) -> tuple[list[PathSummary], Drops, list[SlowCall]]:
    """Check a region profile's JSON. Return its paths, what it dropped, and its slowest calls."""
    check_version(document.get("version"), VERSION)
    try:
        tallies, drops = profile_in(document)
    except (KeyError, TypeError) as error:
        raise InputError(f"it is not a whole profile: {error}") from error
    slowest = validated(document.get("slowest") or [], list[SlowCall], "slowest")
    return summarize(tallies), drops, slowest


def regions_section(document: dict[str, Any], name: str, peak: Peak | None) -> Section:
    """Show a call tree. The GPU runs in parallel with the host, so it gets a tree of its own."""
    paths, drops, slowest = read_regions(document)
    host, gpu = list[TreeRow](), list[TreeRow]()
    for path in paths:
        stats, depth = path.stats(), path.tally.depth
        times = stats.self_s, stats.p50_s, stats.p99_s, stats.max_s
        more = [f"{stats.calls:,}", *map(units.duration, times)]
        summed_s = path.summed_ns / 1e9
        node = TreeRow(stats.name, depth, stats.total_s, stats.self_s, stats.flops, more, summed_s)
        (gpu if path.tally.is_on_gpu else host).append(node)
        if stats.gpu_s and not path.tally.is_on_gpu:
            gpu.append(TreeRow(stats.name, depth, stats.gpu_s, 0, None))
    host_s, gpu_s = summed_seconds(paths)
    parts = [tree_part(host, _kernels(host), host_s, peak, _REGION_HEADINGS)]
    whole = " of summed task time" if has_concurrent_calls(paths) else ""
    answers = [costliest(host, host_s, peak, whole)]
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
        parts.append(tree_part(gpu, _kernels(gpu), gpu_s, None, _REGION_HEADINGS))
        parts[-1].heading = "On the GPU"
        answers.append(costliest(gpu, gpu_s, None).replace("The most", "On the GPU, the most", 1))
    for part in parts:  # A long tree would push the pictures out of sight.
        if len(part.tables[0].rows) > _MOST_OPEN_ROWS:
            part.tables = [part.tables[0]._replace(summary="The call tree as a table")]
    given = document.get("timeline")
    timeline = validated(given, Timeline, "timeline") if given else None
    parts += [_flame(paths), *timeline_parts(timeline), *latency_parts(paths, slowest)]
    return Section(f"Profile: {name}", [*answers, *stall_of(paths, slowest)], parts)


def _flame(paths: Sequence[PathSummary]) -> Part:
    """A frame's width is the time summed below it, which exceeds its own if tasks ran at once."""
    host, gpu = list[Frame](), list[Frame]()
    widths: list[float] = []
    # From the last path back, so that a region which is still open is as wide as its children.
    below = defaultdict[int, float](float)
    for path in reversed(paths):
        depth = path.tally.depth
        widths.append(below.pop(depth + 1, 0) + path.self_ns / 1e9 * (not path.tally.is_on_gpu))
        below[depth] += widths[-1]
    for path, seconds in zip(paths, reversed(widths), strict=True):
        stats, tally = path.stats(), path.tally
        details = f"{counted(stats.calls, 'call')}, max {units.duration(stats.max_s)}"
        if tally.is_on_gpu:
            gpu.append(Frame(stats.name, 0, [path.self_ns / 1e9], "gpu", details))
        else:
            kind = "kernel" if stats.flops or stats.bytes else "region"
            host.append(Frame(stats.name, tally.depth, [seconds], kind, details))
    return flame_part(host, gpu, ["time"])


def _kernels(nodes: Sequence[TreeRow]) -> list[TreeRow]:
    """Sum the time and FLOPs of each kernel over all its call paths."""
    seconds, flops = defaultdict[str, float](float), defaultdict[str, float](float)
    for node in nodes:
        if node.flops:
            seconds[node.name] += node.seconds
            flops[node.name] += node.flops
    return [TreeRow(name, 0, time, time, flops[name]) for name, time in seconds.items() if time]
