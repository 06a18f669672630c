"""What a report holds, before it is HTML or Markdown. Every string is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# Paul Tol's colours, which stay apart for colour-blind readers.
COLOURS = ("#0077bb", "#ee7733", "#009988", "#aa3377", "#999933", "#33bbee", "#332288", "#777777")
BLUE, GREY, RED, GREEN = COLOURS[0], "#8a939c", "#cc3311", "#117733"
SYMBOLS = "●■▲◆"
MOST_CHART_ROWS = 24

Quantity = Literal["seconds", "rate", "bytes", "share", "ratio", "error", "count"]
Tone = Literal["", "good", "bad"]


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
    """`behind` is the length of a paler bar."""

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
    """`ticks` are labels by position, in place of those of the quantity."""

    title: str
    quantity: Quantity
    is_log: bool = True
    ticks: dict[float, str] | None = None


class Plot(NamedTuple):
    """`limit` is an x to draw a dashed line at, and `ringed` a point to draw a ring around."""

    x: Axis
    y: Axis
    series: Sequence[Series]
    limit: float | None = None
    ringed: tuple[float, float] | None = None


class Chart(NamedTuple):
    title: str
    caption: str
    drawing: Spans | Bars | Plot


class Row(NamedTuple):
    cells: Sequence[str]
    tone: Tone = ""
    depth: int = 0


class Table(NamedTuple):
    """`alignment` has an l or an r for each column. A row may have fewer cells."""

    headings: Sequence[str]
    alignment: str
    rows: Sequence[Row]


@dataclass
class Part:
    """A chart only shows figures that a table or a note has, so Markdown can do without it."""

    heading: str = ""
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Section:
    """One record. `answers` are the sentences that come first, and `facts` where it is from."""

    title: str
    answers: list[str]
    parts: list[Part]
    facts: dict[str, str] = field(default_factory=dict)
    tone: Tone = ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(text: str, most: int) -> str:
    """The middle goes, since names tend to differ at their ends."""
    head = most // 3
    return text if len(text) <= most else f"{text[:head]}…{text[head + 1 - most :]}"


def shown_of(count: int, which: str) -> str:
    """For the caption of a chart that has no room for all its rows."""
    return f" The {MOST_CHART_ROWS} {which} of {count:,}." if count > MOST_CHART_ROWS else ""
