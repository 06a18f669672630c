"""Prints text and tables that fit a terminal, with users' text escaped and no word broken."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, repeat, zip_longest
from operator import itemgetter

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from tensortach.base.text import printable
from tensortach.report.page import Table

_STYLES = {"": "", "good": "bold green", "bad": "bold red"}


class Terminal:
    def __init__(self) -> None:
        self._console = Console()
        self.is_ascii = self._console.options.ascii_only

    def say(self, *paragraphs: str, style: str = "", wrap: bool = True) -> None:
        """Print each paragraph on its own lines. An empty one is a blank line."""
        width, texts = self._console.width, map(printable, paragraphs)
        lines = (line for text in texts for line in (_wrapped(text, width) if wrap else [text]))
        self._print([(line, style) for line in lines])

    def tables(self, *tables: Table) -> None:
        """Print each table after a blank line."""
        for table in tables:
            self.say("")
            self.table(table)

    def table(self, table: Table, flexible: int = 0) -> None:
        """Print a table. The column at `flexible` gets the width that the others leave.

        A longer cell of that column wraps; in the first column it takes a line of its own
        instead. If that leaves too little for the names, the table is split in two.
        """
        rows = [table.headings, *(row.cells for row in table.rows)]
        columns = [_Column(cells) for cells in zip_longest(*rows, fillvalue="")]
        widths = [max(column.widths) for column in columns]
        spare = self._console.width - sum(widths) - len(widths) + 1
        gap = " " * (1 + (spare >= len(widths) - 1))
        least = min(widths[flexible], self._console.width // 4)
        if not flexible and widths[0] + spare < least and len(widths) > 2:
            ends = accumulate((width + 1 for width in widths[1:]), initial=least)
            middle = max(2, sum(end <= self._console.width for end in ends))
            self.table(table.with_columns(range(middle)))
            self.tables(table.with_columns([0, *range(middle, len(widths))]))
            return
        widths[flexible] = max(least, widths[flexible] + min(spare, 0))
        padded = (
            column.padded(width, side)
            for column, width, side in zip(columns, widths, table.alignment, strict=False)
        )
        lines_by_row = [[gap.join(cells).rstrip()] for cells in zip(*padded, strict=True)]
        for at, width in enumerate(columns[flexible].widths):
            if width > widths[flexible]:
                cells = [column.cells[at] for column in columns]
                lines_by_row[at] = [
                    gap.join(map(_padded, line, widths, table.alignment)).rstrip()
                    for line in self._lines_of(cells, flexible, widths[flexible])
                ]
        heading, *body = lines_by_row
        rule = ("-" if self.is_ascii else "─") * (sum(widths) + len(gap) * (len(widths) - 1))
        styled = [*((line, "bold") for line in heading), (rule, "")]
        for lines, row in zip(body, table.rows, strict=True):
            styled += [(line, _STYLES[row.tone]) for line in lines]
        self._print(styled)

    def _lines_of(self, cells: list[str], flexible: int, width: int) -> list[list[str]]:
        """Spread over several lines a row whose flexible cell is too wide."""
        if not flexible:
            figures = [["", *cells[1:]]] if any(cells[1:]) else []
            return [*([line] for line in _wrapped(cells[0], self._console.width)), *figures]
        columns = [[cell] for cell in cells]
        columns[flexible] = _wrapped(cells[flexible], width)
        return [list(line) for line in zip_longest(*columns, fillvalue="")]

    def _print(self, lines: Sequence[tuple[str, str]]) -> None:
        # As segments, which rich neither reads as markup nor lays out again.
        segments = []
        for style, run in groupby(lines, key=itemgetter(1)):
            if style:
                for line, _ in run:
                    segments += [Segment(line, Style.parse(style)), Segment.line()]
            else:
                segments.append(Segment("".join([f"{line}\n" for line, _ in run])))
        self._console.print(Segments(segments), crop=False, end="")


def _wrapped(text: str, width: int) -> list[str]:
    """Wrap at spaces. A name that is wider than a whole line wraps after a separator like /."""
    if cell_len(text) <= width:
        return [text]
    lines = [""]
    for word in re.findall(r"\S+\s*", text):
        fits = cell_len(word.rstrip()) <= width
        for part in [word] if fits else re.findall(r".*?[/_:,]+\s*|.+", word):
            if lines[-1] and cell_len((lines[-1] + part).rstrip()) > width:
                lines.append("")
            lines[-1] += part
    return [piece for line in lines for piece in chop_cells(line.rstrip(), width)]


def _padded(cell: str, width: int, side: str) -> str:
    padding = " " * (width - cell_len(cell))
    return cell + padding if side == "l" else padding + cell


class _Column:
    """A column's printable cells and their widths. Plain ASCII takes a much quicker path."""

    def __init__(self, cells: Sequence[str]) -> None:
        text = "".join(cells)
        self._is_plain = text.isascii() and text.isprintable()
        self.cells = cells if self._is_plain else [*map(printable, cells)]
        self.widths = [*map(len, cells)] if self._is_plain else [*map(cell_len, self.cells)]

    def padded(self, width: int, side: str) -> Iterator[str]:
        if self._is_plain:
            return map(str.ljust if side == "l" else str.rjust, self.cells, repeat(width))
        return (_padded(cell, width, side) for cell in self.cells)
