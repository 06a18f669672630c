"""The tables and sentences that show where two operator profiles differ."""

from collections.abc import Sequence

from tensortach.base.text import counted
from tensortach.report.operators import runtime_of, shapes_of
from tensortach.report.page import Row, Table
from tensortach.report.race import heading, model_name
from tensortach.report.terminal import Terminal
from tensortach.results import units
from tensortach.results.layers import ComparedProfiles, LayerPair
from tensortach.results.record import Layer

SIDES = ("A", "B")
FIGURE_HEADINGS = (*SIDES, "B - A", "B / A")
LAYERS_NOTE = (
    "A layer is a convolution, matrix product or recurrent node, with all that follows it up to "
    "the next one. Layers that either side fuses count as one."
)


def print_compared(compared: ComparedProfiles, most_layers: int = 10) -> None:
    terminal, profiles = Terminal(), compared["profiles"]
    terminal.say(*(f"{side}: {text}" for side, text in sides_of(compared).items()))
    terminal.say(*heading(profiles[0]["model"], profiles[0]["machine"])[2:], "")
    terminal.table(kinds_side_by_side(compared))
    if pairs := compared["layers"][:most_layers]:
        rows = []
        for pair in pairs:
            rows.append(Row([name_of(pair), *pair_figures(pair)]))
            rows += [Row([f"  {line}"]) for line in work_lines(pair)]
        terminal.tables(Table(("layer", *FIGURE_HEADINGS), "lrrrr", rows))
        if rest := compared["layers"][most_layers:]:
            extra = signed(sum(pair["extra_s"] for pair in rest))
            terminal.say(f"{counted(len(rest), 'more layer')}: {extra}. --nodes N prints more.")
    terminal.say("", LAYERS_NOTE, *notes_of(compared), style="dim")
    terminal.say(*differences_of(compared), style="bold")


def sides_of(compared: ComparedProfiles) -> dict[str, str]:
    return {
        side: f"{model_name(profile['model'])} on {runtime_of(profile['measurement'])}"
        for side, profile in zip(SIDES, compared["profiles"], strict=True)
    }


def kinds_side_by_side(compared: ComparedProfiles) -> Table:
    a, b = ({o["name"]: o["seconds"] for o in p["operators"]} for p in compared["profiles"])
    kinds = sorted(a | b, key=lambda kind: -max(a.get(kind, 0), b.get(kind, 0)))
    rows = [Row([kind, *_figures(a.get(kind), b.get(kind))]) for kind in kinds]
    rows.append(Row(["all operators", *_figures(sum(a.values()), sum(b.values()))]))
    rows.append(Row(["a call, without the profiler", *_figures(*_calls_s(compared))]))
    return Table(("operator", *FIGURE_HEADINGS), "lrrrr", rows)


def name_of(pair: LayerPair) -> str:
    names = list(dict.fromkeys(name for layer in _layers(pair) for name in layer["names"]))
    most = max(len(layer["names"]) for layer in _layers(pair))
    return names[0] + f" and {most - 1} more" * (most > 1)


def pair_figures(pair: LayerPair) -> list[str]:
    first, second = pair["first"], pair["second"]
    return _figures(first["seconds"] if first else None, second["seconds"] if second else None)


def work_lines(pair: LayerPair) -> list[str]:
    """Describe a layer's work: once, or for each side if it is other work there."""
    layers = _layers(pair)
    lines = [f"{layer['kind']} {shapes_of(layer)}".rstrip() for layer in layers]
    if len({layer["flops"] for layer in layers}) == 1:
        return lines[:1] if layers[0]["flops"] else []
    return [f"{side}: {line}" for side, line in zip(SIDES, lines, strict=True)]


def notes_of(compared: ComparedProfiles) -> list[str]:
    """List the notes that both profiles have, and then each one's own."""
    a, b = (profile["notes"] for profile in compared["profiles"])
    shared = [note for note in a if note in b]
    own = zip(SIDES, (a, b), strict=True)
    machines = [profile["machine"]["cpu"] for profile in compared["profiles"]]
    return [
        *([f"A ran on {machines[0]}, and B on {machines[1]}."] if len({*machines}) > 1 else []),
        *shared,
        *(f"{side}: {note}" for side, notes in own for note in notes if note not in shared),
    ]


def differences_of(compared: ComparedProfiles) -> list[str]:
    """Compare the plain calls, and name the layer in which each side loses the most."""
    a_s, b_s = _calls_s(compared)
    sentences = []
    if a_s and b_s:
        sentences.append(
            f"A call takes {units.duration(a_s)} on A and {units.duration(b_s)} on B, "
            f"which is {_ratio(a_s, b_s)} as long."
        )
    for side, sign in (("B", 1), ("A", -1)):
        if pair := next((p for p in compared["layers"] if sign * p["extra_s"] > 0), None):
            gap = units.duration(abs(pair["extra_s"]))
            sentences.append(f"{side} loses the most in {name_of(pair)}: {gap}.")
    # The slower side's loss is what explains the difference.
    return sentences if (b_s or 0) >= (a_s or 0) else [*sentences[:1], *sentences[:0:-1]]


def signed(seconds: float) -> str:
    return ("-" if seconds < 0 else "+") + units.duration(abs(seconds))


def _layers(pair: LayerPair) -> list[Layer]:
    return [layer for layer in (pair["first"], pair["second"]) if layer]


def _calls_s(compared: ComparedProfiles) -> Sequence[float | None]:
    latencies = [profile["measurement"]["latency_s"] for profile in compared["profiles"]]
    return [latency["median"] if latency else None for latency in latencies]


def _figures(a_s: float | None, b_s: float | None) -> list[str]:
    times = [units.or_dash(seconds, units.duration) for seconds in (a_s, b_s)]
    return [*times, signed((b_s or 0) - (a_s or 0)), _ratio(a_s, b_s) if a_s and b_s else "-"]


def _ratio(a_s: float, b_s: float) -> str:
    return units.times({"ratio": b_s / a_s, "low": None, "high": None})
