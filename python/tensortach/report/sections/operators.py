"""The report's sections for a model's operators and nodes, and for two such profiles."""

from tensortach.base.text import counted
from tensortach.report import layers, operators
from tensortach.report.drawing import BLUE, COLOURS, Bar, bar_chart
from tensortach.report.page import Part, Row, Section, Table
from tensortach.report.race import work_of
from tensortach.report.sections.common import facts_of
from tensortach.report.sections.trees import Peak, TreeRow, costliest, tree_part
from tensortach.results import units
from tensortach.results.layers import ComparedProfiles
from tensortach.results.record import Profile, ProfiledNode

_NOTABLY_SLOWER = 1.25
_NODE_HEADINGS = ("node", "time", "moved", "bound", "kind and shapes")


def operators_section(profile: Profile, peak: Peak | None = None) -> Section:
    """Show an operator profile. `peak` is used only if the profile stored none."""
    row, whole_s = profile["measurement"], profile["operators_s"]
    if stored := profile["peak_flops_per_s"]:
        threads = counted(row["threads"] or 1, "thread")
        peak = Peak(stored, f"on the same CPUs and {threads}, right after the model")
    if row["device"] != "cpu":
        peak = None
    if profile.get("nodes"):
        rows = [_node_row(node) for node in profile["nodes"]]
        part = tree_part(rows, rows, whole_s, peak, _NODE_HEADINGS)
        table = part.tables[0]
        nodes = table._replace(alignment=table.alignment[:-2] + "ll")
        part.tables = [operators.kinds_table(profile), nodes]
    else:
        rows, rated = _kinds_and_parts(profile)
        part = tree_part(rows, rated, whole_s, peak, ("operator", "time", "count"))
    part.notes += [*operators.limits_of(profile), *work_of(row), *profile["notes"]]
    answers = [costliest(rows, whole_s, peak), *operators.bounds_of(profile)]
    answers += [operators.summary_of(profile)] if row["latency_s"] else []
    if peak and row["latency_s"] and whole_s > _NOTABLY_SLOWER * row["latency_s"]["median"]:
        answers.append("The profiled calls were slower, so the parts' shares of the peak read low.")
    title = f"Profile: {profile['model']['name']} on {row['name']}"
    facts = {"Runtime": operators.runtime_of(row)} | facts_of(profile, profile["model"])
    return Section(title, answers, [part], facts)


def compared_sections(compared: ComparedProfiles, peak: Peak | None = None) -> list[Section]:
    return [layers_section(compared), *(operators_section(p, peak) for p in compared["profiles"])]


def layers_section(compared: ComparedProfiles) -> Section:
    pairs, sides = compared["layers"], layers.sides_of(compared)
    rows = [
        Row([layers.name_of(pair), *layers.pair_figures(pair), "; ".join(layers.work_lines(pair))])
        for pair in pairs
    ]
    table = Table(("layer", *layers.FIGURE_HEADINGS, "kind and shapes"), "lrrrrl", rows)
    charts = []
    for side, sign, colour in (("B", 1, COLOURS[1]), ("A", -1, BLUE)):
        gaps = [(pair, gap_s) for pair in pairs if (gap_s := sign * pair["extra_s"]) > 0]
        if bars := [Bar(layers.name_of(pair), layers.signed(s), colour, s) for pair, s in gaps]:
            title, caption = f"Layers that take longer on {side}", f"{side} is {sides[side]}."
            charts.append(bar_chart(title, caption, "seconds", bars, "largest"))
    notes = [layers.LAYERS_NOTE, *layers.notes_of(compared)]
    part = Part("", charts, [layers.kinds_side_by_side(compared), table], notes)
    answers = [*layers.differences_of(compared), *(f"{k} is {text}." for k, text in sides.items())]
    return Section("Profile: A against B, layer by layer", answers, [part])


def _node_row(node: ProfiledNode) -> TreeRow:
    moved = units.size(node["bytes"]) if node["bytes"] else ""
    more = [moved, node["bound"] or "", f"{node['kind']} {operators.shapes_of(node)}".rstrip()]
    return TreeRow(node["name"], 0, node["seconds"], node["seconds"], node["flops"], more)


def _kinds_and_parts(profile: Profile) -> tuple[list[TreeRow], list[TreeRow]]:
    """For a file without nodes, list each kind with its parts, and the deepest rows with FLOPs."""
    rows, rated = [], []
    for operator in profile["operators"]:
        seconds, parts, flops = operator["seconds"], operator["parts"], operator["part_flops"]
        count, own_s = f"{operator['count']:g}", 0 if parts else seconds
        kind = TreeRow(operator["name"], 0, seconds, own_s, operator["flops"], [count])
        below = [TreeRow(name, 1, time, time, flops.get(name)) for name, time in parts.items()]
        rows += [kind, *below]
        rated += below if flops else [kind]
    return rows, rated
