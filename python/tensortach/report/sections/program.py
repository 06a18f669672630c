"""The report's section for the profile of a whole program."""

import re
import shlex
from collections.abc import Sequence
from operator import itemgetter

from tensortach.base.text import counted
from tensortach.profiling.records import (
    Hotspot,
    Node,
    PeakLine,
    ProcessMemory,
    ProgramProfile,
    Times,
)
from tensortach.report.drawing import BLUE, GREY, Axis, Bar, Chart, Key, Plot, Series, bar_chart
from tensortach.report.page import Part, Row, Section, Table
from tensortach.report.pictures.flame import Frame
from tensortach.report.sections.pictures import flame_part, latency_parts, stall_of, timeline_parts
from tensortach.report.sections.profiles import read_regions
from tensortach.results import units

_MEASURES = ("CPU and waiting", "CPU only", "all, with idle time")
_SHOWN_HOTSPOTS, _MOST_PROCESSES, _MOST_POINTS, _CHARTED_LINES = 10, 6, 400, 6
# Tables leave out the frames under this share of all the time, and the lines under it of the peak.
_LEAST_SHARE = 0.005
_LIBRARY_FOLDER = re.compile(r".*[/\\](site-packages|dist-packages|python3\.\d+t?|Lib)[/\\]")


def program_section(profile: ProgramProfile) -> Section:
    paths, _, slowest = read_regions(profile["regions"])
    parts = [
        _hotspots(profile["hotspots"], profile["notes"]),
        _flame_graph(profile["tree"], profile["hotspots"]),
        *timeline_parts(profile["timeline"]),
        *latency_parts(paths, slowest),
        *_memory(profile["memory"]),
    ]
    status, command = profile["exit_status"], shlex.join(profile["command"])
    ending = f", and ended with status {status}" if status else ""
    answers = [
        _costliest(profile["hotspots"]),
        *stall_of(paths, slowest),
        *_peak_of(profile["memory"]),
        f"The program ran for {units.duration(profile['elapsed_s'])}{ending}.",
    ]
    facts = {
        "Command": command,
        "Samples": f"{profile['samples']:,}",
        "Measured": profile["created"].replace("T", " ").replace("+00:00", " UTC"),
    }
    return Section(f"Profile: {command}", answers, parts, facts)


def _costliest(hotspots: Sequence[Hotspot]) -> str:
    if not hotspots:
        return "The profile holds no time."
    first = hotspots[0]
    where = f" ({place})" if (place := _place(first)) else ""
    time = units.duration(_working_s(first))
    text = f"The most time goes to {first['name']}{where}: {first['share']:.0%}, or {time}"
    return text + (", mostly waiting." if first["waiting_s"] > first["cpu_s"] else ".")


def _hotspots(hotspots: Sequence[Hotspot], notes: Sequence[str]) -> Part:
    rows = [
        Row([spot["name"], f"{spot['share']:.1%}", *_times(spot), _place(spot) or spot["kind"]])
        for spot in hotspots
    ]
    table = Table(("function or region", "share", "CPU", "waiting", "idle", "where"), "lrrrrl", [])
    tables = [
        table._replace(rows=rows[:_SHOWN_HOTSPOTS]),
        table._replace(rows=rows[_SHOWN_HOTSPOTS:], summary="The other functions and regions"),
    ]
    meaning = (
        "Each row includes the library code that it called, but no other row. Shares are of the "
        "CPU and waiting time of all threads and processes, less imports. Waiting is sleep, I/O "
        "or no free CPU; idle is blocked on a queue, a lock or a child process."
    )
    return Part(tables=tables, notes=[*([meaning] if rows else []), *notes])


def _flame_graph(tree: Sequence[Node], hotspots: Sequence[Hotspot]) -> Part:
    # A thread that runs none of the program's code has a library's function as its hotspot.
    files = {spot["file"] for spot in hotspots if spot["kind"] == "function"}
    own_files = {file for file in files if file and not _LIBRARY_FOLDER.match(file)}
    frames, on_gpu = [], []
    for node in tree:
        is_own = node["kind"] == "function" and node["file"] in own_files
        seconds = _working_s(node), node["cpu_s"], node["total_s"]
        kind = "own function" if is_own else node["kind"]
        if kind == "gpu":
            on_gpu.append(Frame(node["name"], 1, [node["total_s"]] * 3, kind, _details(node)))
        else:
            frames.append(Frame(node["name"], node["depth"], seconds, kind, _details(node)))
    least_s = _LEAST_SHARE * sum(node["total_s"] for node in tree if node["depth"] == 0)
    rows = [
        Row([n["name"], units.duration(n["total_s"]), *_times(n), _place(n)], depth=n["depth"])
        for n in tree
        if n["total_s"] >= least_s
    ]
    headings = ("call tree", "total", "CPU", "waiting", "idle", "where")
    part = flame_part(frames, on_gpu, _MEASURES)
    part.tables = [Table(headings, "lrrrrl", rows, summary="The widest frames as a table")]
    return part


def _details(node: Node) -> str:
    parts = zip(("CPU", "waiting", "idle"), _times(node), strict=True)
    details = [
        ", ".join(f"{name} {time}" for name, time in parts if time),
        _place(node, is_short=False),
    ]
    if node["calls"]:
        details.append(
            f"{counted(node['calls'], 'call')}, max {units.duration(node['max_s'] or 0)}"
        )
    if node["flops"] and node["total_s"]:
        details.append(f"{units.three_digits(node['flops'] / node['total_s'] / 1e9)} GFLOP/s")
    return "; ".join(filter(None, details))


def _memory(processes: Sequence[ProcessMemory]) -> list[Part]:
    """Show the process with the highest peak first. The others' lines are folded."""
    if not processes:
        return []
    first, *others = ranked = sorted(processes, key=lambda process: -process["peak_bytes"])
    charts = [_over_time(p) for p in ranked[:_MOST_PROCESSES] if p["over_time"]]
    bars = [
        Bar(_place(line) or line["function"], units.size(line["bytes"]), BLUE, line["bytes"])
        for line in first["lines"][:_CHARTED_LINES]
    ]
    if bars:
        caption = f"In {_process_name(first)}, the process with the highest peak."
        charts.insert(1, bar_chart("The lines that held the peak", caption, "bytes", bars))
    table = Table(("process or line", "held at the peak", "function"), "lrl", _peak_rows(first))
    rows = [row for process in others for row in _peak_rows(process)]
    folded = table._replace(rows=rows, summary="The other processes")
    return [Part("Memory", charts, [table, folded])]


def _peak_rows(process: ProcessMemory) -> list[Row]:
    peak = process["peak_bytes"]
    lines = [line for line in process["lines"] if line["bytes"] >= _LEAST_SHARE * peak]
    rows = [(_place(line) or "-", line["bytes"], line["function"]) for line in lines]
    if (rest := peak - sum(line["bytes"] for line in lines)) > 0:
        rows.append(("other lines", rest, ""))
    return [
        Row([_process_name(process), units.size(peak)]),
        *(Row([place, units.size(size), function], depth=1) for place, size, function in rows),
    ]


def _over_time(process: ProcessMemory) -> Chart:
    """Draw the highest point of each group of points, so that no spike is lost."""
    points = process["over_time"]
    stride = -(-len(points) // _MOST_POINTS)
    groups = [points[at : at + stride] for at in range(0, len(points), stride)]
    series = [
        Series(key, [itemgetter(0, column)(max(g, key=itemgetter(column))) for g in groups])
        for key, column in ((Key("resident", GREY, "■"), 1), (Key("allocated", BLUE), 2))
    ]
    axes = Axis("since the program's start", "seconds", False), Axis("", "bytes", False)
    caption = (
        f"{_process_name(process)}. Allocations peaked at {units.size(process['peak_bytes'])}."
    )
    return Chart("Memory over time", caption, Plot(*axes, series))


def _peak_of(processes: Sequence[ProcessMemory]) -> list[str]:
    if not processes:
        return []
    process = max(processes, key=lambda each: each["peak_bytes"])
    text = f"Allocations peaked at {units.size(process['peak_bytes'])} in {process['process']}"
    for line in process["lines"][:1]:
        text += f", of which {_place(line) or line['function']} held {units.size(line['bytes'])}"
    return [f"{text}."]


def _process_name(process: ProcessMemory) -> str:
    return f"{process['process']} ({process['process_id']})"


def _working_s(times: Times) -> float:
    return times["cpu_s"] + times["waiting_s"]


def _times(times: Times) -> list[str]:
    parts = times["cpu_s"], times["waiting_s"], times["idle_s"]
    return [units.duration(seconds) if seconds else "" for seconds in parts]


def _place(row: Hotspot | Node | PeakLine, is_short: bool = True) -> str:
    """Format a file and line. A short one has the file's path in its library, or only its name."""
    file = row["file"] or ""
    if is_short:
        in_library = _LIBRARY_FOLDER.match(file)
        file = file[in_library.end() :] if in_library else re.split(r"[/\\]", file)[-1]
    return ":".join(str(part) for part in (file, row["line"]) if part)
