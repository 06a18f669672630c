"""Markdown in which a user's words stay text, also in a pull request."""

import html
import re
from collections.abc import Iterable, Sequence

from tensortach.report.terminal import printable

# An underscore within a word is never emphasis. The last two start bare links.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def escape(text: str) -> str:
    """For a table's cell, or for within a line."""
    escaped = html.escape(_MARKUP.sub(r"\\\g<0>", printable(text)), quote=False)
    # A backslash does not stop a mention or a link to an issue; a space of no width does.
    return re.sub(r"@|#(?=\d)", r"\g<0>&#8203;", escaped)


def table(headings: Sequence[str], alignment: str, rows: Iterable[Sequence[str]]) -> str:
    """`alignment` has an l or an r for each column. The cells are Markdown already."""
    rule = [{"l": ":--", "r": "--:"}[side] for side in alignment]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rule, *rows))
