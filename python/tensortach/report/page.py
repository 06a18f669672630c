"""The parts of a report, independent of its output format. Every string is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from tensortach.report.drawing import Chart

Tone = Literal["", "good", "bad"]


class Interactive(Protocol):
    def to_json(self, most_bytes: int) -> str:
        """Return what the picture's script draws, cut down to about this size."""


class Picture(NamedTuple):
    """A chart that responds to clicks. `kind` names its script. It is as wide as the page."""

    kind: Literal["flame", "timeline", "histogram"]
    caption: str
    content: Interactive


class Row(NamedTuple):
    cells: Sequence[str]
    tone: Tone = ""
    depth: int = 0


class Table(NamedTuple):
    """A table. `alignment` has an l or an r for each column, and a row may have fewer cells.

    With a `summary`, an HTML page shows only that line until it is clicked.
    """

    headings: Sequence[str]
    alignment: str
    rows: Sequence[Row]
    summary: str = ""

    def with_columns(self, places: Sequence[int]) -> "Table":
        rows = [
            row._replace(cells=[row.cells[at] for at in places if at < len(row.cells)])
            for row in self.rows
        ]
        alignment = "".join(self.alignment[at] for at in places)
        return Table([self.headings[at] for at in places], alignment, rows)


@dataclass
class Part:
    """A block of a section. Markdown omits charts, so a table or a note must have their figures."""

    heading: str = ""
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)


@dataclass
class Section:
    """The view of one record. `answers` open it, and `facts` say where it was measured."""

    title: str
    answers: list[str]
    parts: list[Part]
    facts: dict[str, str] = field(default_factory=dict)
    tone: Tone = ""


def shortened(text: str, most: int) -> str:
    """Cut the middle out of a long text, since names tend to differ at their ends."""
    head = most // 3
    return text if len(text) <= most else f"{text[:head]}…{text[head + 1 - most :]}"
