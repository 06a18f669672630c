"""Draws charts as SVG. Each is as narrow as a phone; a wide page puts two side by side."""

import io
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Literal

import matplotlib.style
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tensortach.base.text import printable
from tensortach.report.drawing import GREY, SYMBOLS, Axis, Bar, Bars, Plot, Quantity, Span, Spans
from tensortach.report.page import shortened
from tensortach.results import units

# In inches.
_WIDTH, _PLOT_HEIGHT, _ROW_HEIGHT, _TICKS_HEIGHT = 4.0, 2.7, 0.42, 0.28
_LINE_CHARACTERS = 46
_MOST_TICKS = 5
# Where an error of 0 goes, on a scale that is logarithmic above it.
_LEAST_ERROR = 1e-8
_LEAST_LOG, _LONGEST_BAR = 1e-12, 1e30
_INK, _RULE = "#1d2733", "#c3cad1"
_MARKERS = dict(zip(SYMBOLS, "os^D", strict=True))
_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": _RULE,
    "axes.labelcolor": "#55616e",
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "grid.color": "#e6eaee",
    # The browser draws the text, so a name in any script finds a font.
    "svg.fonttype": "none",
    "svg.hashsalt": "tensortach",
    "text.color": _INK,
    "text.parse_math": False,
    **{f"{side}tick.color": "#55616e" for side in "xy"},
    **{f"{side}tick.major.size": 0 for side in "xy"},
}
_LABELS: dict[Quantity, Callable[[float], str]] = {
    "seconds": lambda seconds: _trimmed(units.duration(seconds)),
    "rate": lambda rate: _trimmed(units.rate(rate)),
    "bytes": lambda count: _trimmed(units.size(round(count))),
    "share": lambda share: f"{100 * share:.3g}%",
    "ratio": lambda ratio: f"{ratio:.3g}x",
    "error": lambda error: f"{100 * error:g}%",
    "count": lambda count: f"{count:,.0f}",
}


def svg_of(drawing: Spans | Bars | Plot) -> bytes:
    # Start from the defaults, since a user's matplotlibrc could pass names to TeX.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        if isinstance(drawing, Plot):
            figure = _plot(drawing)
        else:
            figure = _spans(drawing) if isinstance(drawing, Spans) else _bars(drawing)
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg := io.BytesIO(), format="svg", metadata=metadata)
    return svg.getvalue()


def _spans(spans: Spans) -> Figure:
    figure, axes = _labelled_rows(spans.rows)
    values = [*(spans.band or ())]
    for at, row in enumerate(spans.rows):
        for ends, width, alpha in ((row.outer, 1.5, 0.7), (row.inner, 7, 0.45)):
            if ends:
                line = [max(end, _LEAST_LOG) for end in ends], [at, at]
                axes.plot(*line, color=row.colour, lw=width, alpha=alpha, solid_capstyle="butt")
        axes.plot(max(row.centre, _LEAST_LOG), at, "o", color=row.colour, markersize=6)
        values += [row.centre, *(row.inner or ()), *(row.outer or ())]
    between = [at + 0.3 for at in range(len(spans.rows) - 1)]
    axes.hlines(between, 0, 1, _RULE, linewidth=0.6, transform=axes.get_yaxis_transform())
    if spans.band:
        axes.axvspan(*spans.band, color=GREY, alpha=0.16, linewidth=0, zorder=0)
    _scale(axes, "x", Axis("", spans.quantity), values)
    return figure


def _bars(bars: Bars) -> Figure:
    figure, axes = _labelled_rows(bars.rows)
    places, colours = range(len(bars.rows)), [row.colour for row in bars.rows]
    lengths = [float(min(row.length, _LONGEST_BAR)) for row in bars.rows]
    behind = [float(row.behind) for row in bars.rows]
    if any(behind):
        axes.barh(places, behind, 0.32, color=colours, alpha=0.3)
    axes.barh(places, lengths, 0.32, color=colours)
    whole = [1.0] if bars.quantity == "share" else []
    _scale(axes, "x", Axis("", bars.quantity, False), [*lengths, *behind, *whole])
    return figure


def _labelled_rows(rows: Sequence[Span | Bar]) -> tuple[Figure, Axes]:
    """Make a figure with each row's name above the row, where it has the whole width."""
    height = _ROW_HEIGHT * len(rows) + _TICKS_HEIGHT
    figure = Figure((_WIDTH, height))
    bottom = _TICKS_HEIGHT / height
    axes = figure.add_axes((0.04, bottom, 0.9, 1 - bottom))
    axes.set(ylim=(len(rows) - 0.68, -0.72), yticks=[])
    axes.grid(axis="x")
    across = axes.get_yaxis_transform()
    for at, row in enumerate(rows):
        label = shortened(printable(row.label), max(20, _LINE_CHARACTERS - len(row.text)))
        axes.text(0, at - 0.3, label, transform=across)
        axes.text(1, at - 0.3, row.text, transform=across, ha="right", fontweight="bold")
    return figure, axes


def _plot(plot: Plot) -> Figure:
    figure = Figure((_WIDTH, _PLOT_HEIGHT))
    axes = figure.add_axes((0.2, 0.16, 0.75, 0.81))
    axes.grid()
    xs, ys = [] if plot.limit is None else [plot.limit], []
    for series in plot.series:
        xs += (x := [float(point[0]) for point in series.points])
        ys += (y := [max(float(point[1]), _LEAST_LOG) for point in series.points])
        style = _MARKERS[series.key.symbol] + "-" * series.is_line
        size = (5 if len(x) < 40 else 2 if len(x) < 100 else 0) if series.is_line else 8
        axes.plot(x, y, style, color=series.key.colour, markersize=size, clip_on=False)
    if plot.limit is not None:
        axes.axvline(plot.limit, color=GREY, linestyle="--", linewidth=1)
    if plot.ringed:
        axes.plot(*plot.ringed, "o", color=_INK, fillstyle="none", markersize=17, clip_on=False)
    _scale(axes, "x", plot.x, xs)
    _scale(axes, "y", plot.y, ys)
    return figure


def _scale(axes: Axes, side: Literal["x", "y"], wanted: Axis, values: Sequence[float]) -> None:
    axis, low, high = axes.xaxis if side == "x" else axes.yaxis, min(values), max(values)
    axis.set_label_text(wanted.title)
    if wanted.quantity == "error":
        axes.set_xscale("symlog", linthresh=_LEAST_ERROR, linscale=1.5)
        limits, ticks = (-0.4 * _LEAST_ERROR, max(1, high * 2)), [0, 1e-6, 1e-4, 1e-2, 1]
    elif wanted.is_log:
        axes.set(**{f"{side}scale": "log"})
        low, high = max(low, _LEAST_LOG), max(high, _LEAST_LOG)
        margin = max((high / low) ** 0.07, 1.03)
        limits = low / margin, high * margin
        ticks = _log_ticks(*limits)
    elif wanted.ticks:
        limits, ticks = (low - 0.5, high + 0.5), []
    else:
        limits = min(0, low), (high if wanted.quantity == "share" else high * 1.1) or 1
        step = 1024 ** int(math.log(max(1, high), 1024)) if wanted.quantity == "bytes" else 1
        ticks = [step * tick for tick in _even_ticks(limits[0] / step, limits[1] / step)]
    labels = wanted.ticks or {tick: _LABELS[wanted.quantity](tick) for tick in ticks}
    # Thin the ticks out from the last, which is the newest commit or the largest batch.
    room = _MOST_TICKS + (max(map(len, labels.values()), default=0) < 6) * 2
    kept = list(labels)[:: -math.ceil(len(labels) / room) or -1]
    axis.set_ticks([*map(float, kept)], [printable(labels[tick]) for tick in kept])
    axis.set_minor_locator(ticker.NullLocator())
    axes.set(**{f"{side}lim": limits})


def _log_ticks(low: float, high: float) -> list[float]:
    if high < 5 * low:
        return _even_ticks(low, high)
    steps = (1, 2, 5) if high < 100 * low else (1,)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    return [
        tick for power in powers for step in steps if low <= (tick := step * 10.0**power) <= high
    ]


def _even_ticks(low: float, high: float) -> list[float]:
    ticks = ticker.MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
    return [float(tick) for tick in ticks if low <= tick <= high * (1 + 1e-9)]


def _trimmed(figure: str) -> str:
    """Shorten a figure for an axis: 2.00 ms becomes 2 ms, and 0 has no unit."""
    digits = figure.rstrip(" BGKMikmnsu")
    return f"{float(digits):g}{figure[len(digits) :]}" if float(digits) else "0"
