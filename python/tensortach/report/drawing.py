"""Describes charts as plain data, which `charts` draws."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

# Paul Tol's colours, which stay apart for colour-blind readers.
COLOURS = ("#0077bb", "#ee7733", "#009988", "#aa3377", "#999933", "#33bbee", "#332288", "#777777")
BLUE, GREY, RED, GREEN = COLOURS[0], "#8a939c", "#cc3311", "#117733"
SYMBOLS = "●■▲◆"
MOST_CHART_ROWS = 24

Quantity = Literal["seconds", "rate", "bytes", "share", "ratio", "error", "count"]


class Key(NamedTuple):
    """An entry of a legend."""

    label: str
    colour: str
    symbol: str = SYMBOLS[0]


class Span(NamedTuple):
    """A dot at `centre`, with a thick line over `inner` and a thin one over `outer`."""

    label: str
    text: str
    colour: str
    centre: float
    inner: tuple[float, float] | None = None
    outer: tuple[float, float] | None = None


class Bar(NamedTuple):
    """A labelled bar. `behind` is the length of a paler bar behind it."""

    label: str
    text: str
    colour: str
    length: float
    behind: float = 0


class Series(NamedTuple):
    key: Key
    points: Sequence[tuple[float, float]]
    is_line: bool = True


class Spans(NamedTuple):
    quantity: Quantity
    rows: Sequence[Span]
    band: tuple[float, float] | None = None


class Bars(NamedTuple):
    quantity: Quantity
    rows: Sequence[Bar]


class Axis(NamedTuple):
    """A plot's axis. `ticks` maps positions to labels, and replaces the quantity's own ticks."""

    title: str
    quantity: Quantity
    is_log: bool = True
    ticks: dict[float, str] | None = None


class Plot(NamedTuple):
    """An x-y plot. `limit` is the x of a dashed line, and `ringed` is a point to circle."""

    x: Axis
    y: Axis
    series: Sequence[Series]
    limit: float | None = None
    ringed: tuple[float, float] | None = None


class Chart(NamedTuple):
    title: str
    caption: str
    drawing: Spans | Bars | Plot


def bar_chart(
    title: str, caption: str, quantity: Quantity, bars: Sequence[Bar], which: str = "first"
) -> Chart:
    """Chart as many of the first bars as there is room for. `which` describes those."""
    drawing = Bars(quantity, bars[:MOST_CHART_ROWS])
    return Chart(title, caption + shown_of(len(bars), which), drawing)


def shown_of(count: int, which: str) -> str:
    """Return a sentence for the caption of a chart that has no room for all its rows."""
    return f" The {MOST_CHART_ROWS} {which} of {count:,}." if count > MOST_CHART_ROWS else ""
