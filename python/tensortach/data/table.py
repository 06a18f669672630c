"""A CSV of numbers, as people and spreadsheets save it. It is read a line at a time."""

import array
import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress, dropwhile, islice, takewhile
from pathlib import Path

import numpy as np

from tensortach.base import sheet
from tensortach.base.errors import InputError
from tensortach.base.sheet import Line, is_number
from tensortach.data.inputs import Array

_MAX_TABLE_BYTES = 2**30

_HEAD_ROWS = 100
# Not #N/A, #DIV/0! or ###, which a spreadsheet puts in place of a number.
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$|##+$)")
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum)\b", re.IGNORECASE)


@dataclass
class Table:
    """`columns` are in the file's order, each of numbers or of text. `headers` may be empty."""

    name: str
    headers: list[str]
    columns: list[Array]
    notes: list[str] = field(default_factory=list)


def read_table(path: Path, name: str) -> Table:
    if path.stat().st_size > _MAX_TABLE_BYTES:
        raise InputError(f"a CSV may have {_MAX_TABLE_BYTES >> 30} GiB: save it with numpy.save")
    try:
        return _Reader(path).table(name)
    except csv.Error as error:
        raise InputError(f"it is not a table: {error}") from error


def read_names(path: Path) -> Array | None:
    """A file with one name on each line, such as a class. None for any other kind of file."""
    try:
        if not path.is_file() or path.stat().st_size > _MAX_TABLE_BYTES:
            return None
        names: list[str] = []
        for _, cells in _lines(path, _encoding_of(path), ","):
            # The first line may be a header, and pandas names a column 0.
            is_sampled = 0 < len(names) < _HEAD_ROWS
            if len(cells) > 1 or {"\t", ";"} & {*cells[0]} or (is_sampled and is_number(cells[0])):
                return None
            names += cells
    except (InputError, OSError, csv.Error):
        return None
    return np.array(names) if len(names) > 1 else None


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path, self._encoding = path, _encoding_of(path)
        self._delimiter = max(sheet.DELIMITERS, key=self._fitness)
        head = list(islice(self._lines(self._delimiter), _HEAD_ROWS))
        rows = _data_rows(head)
        if not rows:
            raise InputError("it is not a .npy, .npz or tar file, nor a CSV with rows of numbers")
        self._width = len(rows[0][1])
        self._numeric = [
            2 * sum(is_number(cells[at]) for _, cells in rows)
            >= sum(bool(cells[at]) for _, cells in rows)
            > 0
            for at in range(self._width)
        ]
        self._start = next(line for line, cells in head if self._is_data(cells))
        above = [cells for line, cells in head if line < self._start]
        # Of several full lines above the numbers, the later ones give units, which may stop short.
        upwards = dropwhile(lambda cells: len(cells) < self._width, reversed(above))
        full = list(takewhile(lambda cells: len(cells) >= self._width, upwards))
        self._headers = full[-1] if full else []
        self._notes = [
            f"Line {line} ({cells[0][:30]!r}) is not a sample, and is left out."
            for line, cells in head
            if line < self._start and cells is not self._headers and any(map(is_number, cells))
        ]
        first = next(cells for line, cells in head if line == self._start)
        # What pandas writes for a frame without column names, perhaps with its labels added.
        counted = [cell for cell in first if is_number(cell)]
        if not self._headers and len(counted) > 1 and counted == [*map(str, range(len(counted)))]:
            self._notes.append(f"Line {self._start}, which counts from 0, is taken as the header.")
            self._headers, self._start = first, self._start + 1

    def table(self, name: str) -> Table:
        mark = self._decimal_mark()
        places = [at for at in range(self._width) if self._numeric[at]]
        numbers = array.array("d")
        texts: dict[int, list[str]] = {at: [] for at in range(self._width) if not self._numeric[at]}
        for line, cells in self._body(self._notes):
            if len(cells) > self._width or len(cells) <= places[-1]:
                raise InputError(f"line {line} has {len(cells)} values, the others {self._width}")
            numbers.extend(_numbers([cells[at] for at in places], mark, line))
            for at, column in texts.items():
                column.append(cells[at] if at < len(cells) else "")
        matrix = np.frombuffer(numbers).reshape(-1, len(places))
        columns: dict[int, Array] = dict(zip(places, matrix.T, strict=True))
        columns |= {at: np.array(column) for at, column in texts.items() if any(column)}
        order = sorted(columns)
        headers = [self._headers[at] for at in order] if self._headers else []
        return Table(name, headers, [columns[at] for at in order], self._notes[:3])

    def _lines(self, delimiter: str) -> Iterator[Line]:
        return _lines(self._path, self._encoding, delimiter)

    def _fitness(self, delimiter: str) -> int:
        """How many lines the delimiter splits alike into numbers."""
        try:
            rows = _data_rows(list(islice(self._lines(delimiter), _HEAD_ROWS // 5)))
        except csv.Error:
            return 0
        return len(rows) if rows and len(rows[0][1]) > 1 else 0

    def _is_data(self, cells: list[str]) -> bool:
        found = sum(
            wanted and is_number(c) for wanted, c in zip(self._numeric, cells, strict=False)
        )
        return 2 * found >= sum(self._numeric) and not _COMMENT.match(cells[0])

    def _body(self, notes: list[str]) -> Iterator[Line]:
        for line, cells in self._lines(self._delimiter):
            if line < self._start or cells == self._headers or _COMMENT.match(cells[0]):
                continue
            is_remark = len(cells) == 1 < self._width and not is_number(cells[0])
            if is_remark or _SUMMARY.match(cells[0]):
                notes.append(f"Line {line} ({cells[0][:30]!r}) is not a sample, and is left out.")
            else:
                yield line, cells

    def _decimal_mark(self) -> str:
        numeric = ((line, [*compress(cells, self._numeric)]) for line, cells in self._body([]))
        return sheet.decimal_mark(numeric, self._delimiter)


def _lines(path: Path, encoding: str, delimiter: str) -> Iterator[Line]:
    with path.open(encoding=encoding, errors="replace", newline="") as stream:
        yield from sheet.lines(stream, delimiter)


def _data_rows(lines: list[Line]) -> list[Line]:
    """The lines of the usual length, of those that hold a number."""
    rows = [(line, cells) for line, cells in lines if any(map(is_number, cells))]
    widths = Counter(len(cells) for _, cells in rows)
    width = max(widths, key=lambda size: (widths[size], size), default=0)
    return [(line, cells) for line, cells in rows if len(cells) == width]


def _numbers(cells: list[str], mark: str, line: int) -> list[float]:
    if mark == ".":
        try:
            return list(map(float, cells))
        except ValueError:
            pass
    values = [sheet.parse(cell, mark) for cell in cells]
    if None in values:
        cell = cells[values.index(None)]
        found = repr(cell[:40]) if cell else "an empty cell"
        raise InputError(f"line {line} has {found} where the other lines have a number")
    return [value for value in values if value is not None]


def _encoding_of(path: Path) -> str:
    with path.open("rb") as stream:
        encoding = sheet.encoding_of(stream.read(sheet.HEAD_BYTES))
    if encoding is None:
        raise InputError("it is not a .npy, .npz, tar or CSV file")
    return encoding
