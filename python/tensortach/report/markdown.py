"""Writes Markdown in which users' text stays text, even in a pull request."""

import html
import re
from collections.abc import Iterable, Sequence

from tensortach.base.text import printable

# An underscore within a word is never emphasis. The last two start bare links.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def escape(text: str) -> str:
    """Escape text for a table's cell, or for the middle of a line."""
    escaped = html.escape(_MARKUP.sub(r"\\\g<0>", printable(text)), quote=False)
    # A backslash does not stop a mention or a link to an issue; a zero-width space does.
    return re.sub(r"@|#(?=\d)", r"\g<0>&#8203;", escaped)


def table(headings: Sequence[str], alignment: str, rows: Iterable[Sequence[str]]) -> str:
    """Join cells that are Markdown already. `alignment` has an l or an r for each column."""
    rule = [{"l": ":--", "r": "--:"}[side] for side in alignment]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rule, *rows))
