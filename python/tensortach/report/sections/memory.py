"""The report's section for a MemoryTracker's checkpoints."""

from operator import itemgetter

from tensortach.profiling.memory import MemoryReport
from tensortach.report.drawing import (
    BLUE,
    GREY,
    MOST_CHART_ROWS,
    Axis,
    Bar,
    Chart,
    Key,
    Plot,
    Series,
    bar_chart,
)
from tensortach.report.page import Part, Row, Section, Table
from tensortach.results import units

_PARTS = {
    "engine": "tensortach's C library",
    "python": "Python and NumPy",
    "resident": "every page in use",
    "gpu": "tensortach's pool on the GPU",
}


def memory_section(report: MemoryReport, name: str) -> Section:
    peak, left, points = report["peak_bytes"], report["current_bytes"], report["checkpoints"]
    answer = f"Memory peaked at {_size(peak)} above the start"
    if reached := next((point for point in points if point["peak_bytes"] >= peak), None):
        answer += f", by the checkpoint {reached['name']}"
    elif points:
        answer += ", after the last checkpoint"
    steps = [(point["name"], point["current_bytes"], point["peak_bytes"]) for point in points]
    steps.append(("(the end)", left, peak))
    parts = [
        Row([_PARTS.get(key, key), _size(part["current_bytes"]), _size(part["peak_bytes"])])
        for key, part in report["parts"].items()
    ]
    rows = [Row([label, _size(held), _size(most)]) for label, held, most in steps]
    tables = [
        Table(("checkpoint", "held", "peak so far"), "lrr", rows),
        Table(("part", "held at the end", "peak"), "lrr", parts),
    ]
    notes = ["The parts overlap, so each figure is the largest part's, and not their sum."]
    if report["resident_is_sampled"]:
        notes.append("The pages in use were sampled, so a brief peak may be missing.")
    answers = [
        f"{answer}.",
        f"It ended {_size(abs(left))} {'below' if left < 0 else 'above'} the start.",
    ]
    return Section(f"Memory: {name}", answers, [Part("", [_chart(steps)], tables, notes)])


def _chart(steps: list[tuple[str, int, int]]) -> Chart:
    title = "Memory by checkpoint"
    if len(steps) <= MOST_CHART_ROWS:
        bars = [Bar(label, _size(held), BLUE, max(0, held), most) for label, held, most in steps]
        return bar_chart(title, "Dark: held there. Pale: the peak so far.", "bytes", bars)
    # Draw the maximum of each group of checkpoints, so that no spike is lost.
    stride = -(-len(steps) // 200)
    groups = {at + 1: steps[at : at + stride] for at in range(0, len(steps), stride)}
    series = [
        Series(key, [(at, max(map(itemgetter(column), group))) for at, group in groups.items()])
        for key, column in ((Key("peak so far", GREY, "■"), 2), (Key("held", BLUE), 1))
    ]
    axes = Axis("checkpoint", "count", False), Axis("above the start", "bytes", False)
    return Chart(title, "In the order in which they were set.", Plot(*axes, series))


def _size(count: int) -> str:
    return "-" * (count < 0) + units.size(abs(count))
