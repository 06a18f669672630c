"""What every view in a terminal shares. A user's words stay text."""

import re
from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

# Control characters, line separators, marks that reorder text, and halves of surrogate pairs.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, with whatever would steer a terminal spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def plain(text: str, style: str = "") -> Text:
    """For all that holds a user's words, which must never be markup or an escape sequence."""
    return Text(printable(text), style)


def new_table(corner: str, headings: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    table.add_column(plain(corner), overflow="fold")
    for name in headings:
        table.add_column(name, justify="right", overflow="fold")
    return table
