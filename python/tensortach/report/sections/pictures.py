"""The parts that a region profile and a program's profile share: their pictures and slow calls."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from tensortach.base.errors import InputError
from tensortach.base.text import counted
from tensortach.profiling.figures import PathSummary, by_name
from tensortach.profiling.records import SlowCall, Timeline
from tensortach.report.page import Part, Picture, Row, Table
from tensortach.report.pictures.flame import Flame, Frame
from tensortach.report.pictures.histogram import Histograms, Latencies
from tensortach.report.pictures.timeline import Tracks
from tensortach.results import units

# The legend's text and the colour of each kind of frame. They are pale, so that names read well.
FRAME_KINDS = {
    "process": ("process or thread", "#cfd6dd"),
    "thread": ("process or thread", "#cfd6dd"),
    "own function": ("the program's function", "#f7b98b"),
    "function": ("a library's function", "#f3e2c4"),
    "import": ("import", "#d9d99b"),
    "region": ("region", "#9ccbea"),
    "module": ("torch module", "#97d8cb"),
    "library": ("timed library call", "#c6bde8"),
    "kernel": ("kernel", "#e8b0cf"),
    "gpu": ("GPU", "#b3dba0"),
}
# A call that takes this many times its region's median is worth a sentence at the top.
_STALL_FACTOR, _FEWEST_CALLS_FOR_A_STALL = 10, 20


def flame_part(host: Sequence[Frame], gpu: Sequence[Frame], measures: Sequence[str]) -> Part:
    """Put the GPU's frames under a root of their own, since their time is no part of the host's."""
    totals = [sum(times) for times in zip(*(frame.seconds for frame in gpu), strict=True)]
    root = [Frame("GPU", 0, totals, "gpu")] if gpu else []
    frames = [*host, *root, *(frame._replace(depth=1) for frame in gpu)]
    caption = (
        "A frame's width is its time, and what it called is below it. Click a frame to zoom in, "
        "and one above it to zoom out."
    )
    picture = Picture("flame", caption, Flame(frames, measures, FRAME_KINDS))
    has_time = any(any(frame.seconds) for frame in frames)
    return Part("Flame graph", pictures=[picture] if has_time else [])


def timeline_parts(timeline: Timeline | None) -> list[Part]:
    if not timeline or not any(track["spans"] for track in timeline["tracks"]):
        return []
    spans = (span for track in timeline["tracks"] for span in track["spans"])
    if max(span[0] for span in spans) >= len(timeline["names"]):
        raise InputError("a span of its timeline has a name that is not among timeline.names")
    caption = (
        "Click an event to zoom to it, drag to move, and hold Ctrl to zoom with the wheel. "
        "To find a stall, type a region's name and go to the longest."
    )
    dropped = timeline["dropped_events"]
    notes = [f"The profiler had no room for {counted(dropped, 'event')}."] if dropped else []
    picture = Picture("timeline", caption, Tracks(timeline))
    return [Part("Timeline", pictures=[picture], notes=notes)]


def latency_parts(paths: Sequence[PathSummary], slowest: Sequence[SlowCall]) -> list[Part]:
    """Show each name's histogram. Names with kept slow calls come first, then the costliest."""
    calls = defaultdict[str, Counter[int]](Counter)
    for path in paths:
        calls[path.tally.name].update(path.tally.histogram)
    watched = {event["name"] for call in slowest for event in call["events"][:1]}
    regions = [stats for stats in by_name(paths) if stats.calls > 1]
    regions.sort(key=lambda stats: (stats.name not in watched, -stats.total_s))
    if not regions:
        return _slowest_parts(slowest)
    choices = [Latencies(s.name, calls[s.name], s.p50_s, s.p99_s, s.max_s) for s in regions]
    rows = [
        Row([s.name, f"{s.calls:,}", *map(units.duration, (s.total_s, s.p50_s, s.p99_s, s.max_s))])
        for s in regions
    ]
    headings = ("region", "calls", "total", "p50", "p99", "max")
    table = Table(headings, "lrrrrr", rows, summary="Each region's percentiles")
    latency = Part("Latency", tables=[table], pictures=[histogram_picture(choices)])
    return [latency, *_slowest_parts(slowest)]


def histogram_picture(choices: Sequence[Latencies]) -> Picture:
    caption = (
        "The number of calls by their time. Both scales are logarithmic, so a single slow call "
        "shows. Click a bar for its figures."
    )
    return Picture("histogram", caption, Histograms(choices))


def stall_of(paths: Sequence[PathSummary], slowest: Sequence[SlowCall]) -> list[str]:
    """Describe the kept call that is furthest above its region's median, if it stands out."""
    regions = {stats.name: stats for stats in by_name(paths)}
    stalls = [
        (call["events"][0]["seconds"] - stats.p50_s, at, stats.p50_s)
        for at, call in enumerate(slowest)
        if call["events"]
        and (stats := regions.get(call["events"][0]["name"]))
        and stats.calls >= _FEWEST_CALLS_FOR_A_STALL
        and call["events"][0]["seconds"] > _STALL_FACTOR * stats.p50_s
    ]
    if not stalls:
        return []
    _, at, median_s = max(stalls)
    call, *inner = slowest[at]["events"]
    tag = f" ({call['tag']})" if call["tag"] else ""
    text = f"One call of {call['name']}{tag} took {units.duration(call['seconds'])}"
    text += f", against a median of {units.duration(median_s)}"
    if most := [event for event in inner if event["seconds"] > call["seconds"] / 2]:
        deepest = max(most, key=lambda event: event["depth"])
        text += f"; {units.duration(deepest['seconds'])} of it was in {deepest['name']}"
    return [f"{text}."]


def _slowest_parts(slowest: Sequence[SlowCall]) -> list[Part]:
    rows = [
        Row(
            [e["name"], *map(units.duration, (e["seconds"], e["start_s"])), e["tag"] or ""],
            "" if e["depth"] else "bad",
            e["depth"],
        )
        for call in slowest
        for e in call["events"]
    ]
    dropped = sum(call["dropped_events"] for call in slowest)
    notes = [f"Short events that the profiler had no room for: {dropped:,}."] if dropped else []
    table = Table(("region", "time", "starts at", "tag"), "lrrl", rows)
    return [Part("The slowest calls", tables=[table], notes=notes)] if rows else []
