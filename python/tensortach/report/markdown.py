"""Writes Markdown in which users' text stays text, even in a pull request."""

import html
import re
from collections.abc import Callable

from tensortach.base.text import printable
from tensortach.report.page import Table

# An underscore within a word is never emphasis. The last two start bare links.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def escape(text: str) -> str:
    """Escape text for a table's cell, or for the middle of a line."""
    escaped = html.escape(_MARKUP.sub(r"\\\g<0>", printable(text)), quote=False)
    # A backslash does not stop a mention or a link to an issue; a zero-width space does.
    return re.sub(r"@|#(?=\d)", r"\g<0>&#8203;", escaped)


def table(shown: Table, bold: int | None = None, escaped: Callable[[str], str] = escape) -> str:
    """Write a table. In a row that has a tone, the cell at `bold` is bold."""
    rule = [{"l": ":--", "r": "--:"}[side] for side in shown.alignment]
    lines = [[*map(escaped, shown.headings)], rule]
    for row in shown.rows:
        lines.append(cells := [*map(escaped, row.cells)])
        if bold is not None and row.tone and cells[bold]:
            cells[bold] = f"**{cells[bold]}**"
        cells[0] = "&emsp;" * row.depth + cells[0]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
