"""The lines and numbers of a CSV, as people and spreadsheets save it."""

import codecs
import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator

from tensortach.base.errors import InputError

# Commas come late: they are also decimal marks.
DELIMITERS = ("\t", ";", "|", ",", " ")
HEAD_BYTES = 2**16

_BLANKS = re.compile(r"[\s'\u2019\u200b\ufeff]")
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})(\{mark}\d*)?([eE][-+]?\d+)?"
    )
    for mark, group in ((".", ","), (",", "."))
}
_FLAGS = {"true": 1.0, "false": 0.0}

Line = tuple[int, list[str]]


def encoding_of(head: bytes) -> str | None:
    """From a file's first `HEAD_BYTES`. None if it is not text."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in head:
        return "utf-16-le" if head[1::2].count(0) > len(head) // 3 else None
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def lines(stream: Iterable[str], delimiter: str) -> Iterator[Line]:
    """The lines that hold anything, without empty cells at their ends."""
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip(" \t\xa0\ufeff\x1a") for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def decimal_mark(numeric: Iterable[Line], delimiter: str) -> str:
    """From the first of these cells that can be read one way only."""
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
