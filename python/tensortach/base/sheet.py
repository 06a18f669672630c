"""Splits a CSV into cells and parses its numbers, as people and spreadsheets write them."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator

from tensortach.base.errors import InputError

# In order of preference. The comma comes late, since it is also a decimal mark.
DELIMITERS = ("\t", ";", "|", ",", " ")
HEAD_BYTES = 2**16

# A table has few words, so too many of all the code pages would fit them. Ties go to the first.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252", "cp1251", "cp932"]
_BLANKS = re.compile(r"[\s'\u2019\u200b\ufeff]")
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})(\{mark}\d*)?([eE][-+]?\d+)?"
    )
    for mark, group in ((".", ","), (",", "."))
}
_FLAGS = {"true": 1.0, "false": 0.0}

Line = tuple[int, list[str]]


def decode(content: bytes) -> str | None:
    """Return a file's text, or None if it is not text in one of `_ENCODINGS`."""
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    # Its own order suits prose: for many tables it puts UTF-8 second, and ties are common.
    found = min(
        matches,
        key=lambda m: (
            m.encoding != "utf_8" or "\0" in str(m),
            m.chaos,
            _ENCODINGS.index(m.encoding),
        ),
        default=None,
    )
    return None if found is None else str(found)


def split(text: str, delimiter: str) -> Iterator[Line]:
    """Yield the number and the cells of each line that holds anything, without empty last cells."""
    physical = (line[0] for line in re.finditer(r"[^\r\n]+(\r\n|\r|\n)?|\r\n|\r|\n", text))
    reader = csv.reader(physical, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip(" \t\xa0\ufeff\x1a") for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"it is not a table: line {reader.line_num}: {error}") from error


def decimal_mark(numeric: Iterable[Line], delimiter: str) -> str:
    """Find the decimal mark, from the first of these cells that can be read in only one way."""
    doubt = None
    for line, cells in numeric:
        if not {".", ","} & {*"".join(cells)}:
            continue
        for cell in cells:
            marks = [mark for mark in _NUMBER if parse(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0]
            if marks and ("," in cell or ("." in cell and delimiter == ";")):
                doubt = doubt or (line, cell)
    if doubt:
        raise InputError(
            f"{doubt[1]!r} on line {doubt[0]} could have a decimal mark or a thousands "
            "separator: save the file with commas between columns and plain numbers"
        )
    return "."


def is_number(cell: str) -> bool:
    return any(parse(cell, mark) is not None for mark in _NUMBER)


def parse(cell: str, mark: str) -> float | None:
    if cell.isascii() and cell.replace(mark, "", 1).isdigit():  # The usual case, quickly.
        return float(cell.replace(mark, "."))
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    if re.search(r"\d\s+(?!\d{3}\b)[-+\d]", text):  # Several numbers, not groups of three digits.
        return None
    text = _BLANKS.sub("", text)
    if not _NUMBER[mark].fullmatch(text):
        return _FLAGS.get(text.lower())
    try:
        return float(text.replace("," if mark == "." else ".", "").replace(",", "."))
    except ValueError:
        return None
