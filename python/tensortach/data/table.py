"""Reads a CSV of samples. A line is a sample if it has a number in every column of numbers.

Above the samples, the first full line is the header. Titles, comments, remarks and totals are left
out, and counted in a note. Any other line is an error.
"""

import array
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from tensortach.base import sheet
from tensortach.base.errors import InputError
from tensortach.base.sheet import Line, is_number
from tensortach.base.text import counted
from tensortach.data.inputs import Array

# The delimiter, the width and the columns of numbers are found from this many lines.
_HEAD_LINES = 100
_MISSING = re.compile(r"n/?a|nan|null|none|\?|#(n/a|[a-z/0]+[!?]|#+)", re.IGNORECASE)
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|(?P<mean>average|mean))\b", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")


class Table:
    """`places` are the columns that hold anything, and `numbers` has those that hold numbers.

    `headers` is empty if there is no header. Only a table of labels may lack numbers.
    """

    def __init__(self, text: str, name: str, is_labels: bool = False) -> None:
        self.name, self._text, self._is_labels = name, text, is_labels
        self.notes: list[str] = []
        self._delimiter = max(["," if is_labels else "\t", *sheet.DELIMITERS], key=self._fitness)
        head = list(islice(sheet.split(text, self._delimiter), _HEAD_LINES))
        usual = self._of_usual_width(head)
        if not usual:
            raise InputError("it is not a .npy, .npz or tar file, nor a CSV with rows of numbers")
        self._width = len(usual[0])
        self._numeric = [
            at
            for at, cells in enumerate(zip(*usual, strict=True))
            # Half is enough, but among labels it may be pandas' header 0 above one name.
            if 2 * sum(map(is_number, cells)) >= max(1, sum(map(bool, cells)) + is_labels)
        ]
        self._start, self._header_line, self.headers = self._find_header(head)
        self._read()

    def text(self, at: int) -> Array:
        """Return a column as it is written. A string dtype would pad each cell to the longest."""
        wanted = set(self._sample_lines)
        lines = sheet.split(self._text, self._delimiter)
        return np.array([_cell(cells, at) for line, cells in lines if line in wanted], object)

    def title(self, at: int) -> str:
        return repr(self.headers[at]) if self.headers else str(at + 1)

    def _fitness(self, delimiter: str) -> int:
        """Count the first lines that a delimiter splits into the same number of cells."""
        try:
            usual = self._of_usual_width([*islice(sheet.split(self._text, delimiter), 20)])
        except InputError:
            return 0
        if not usual or len(usual[0]) == 1:
            return 0
        # Names of classes have spaces, so there only spaces between numbers split a line.
        is_name = self._is_labels and delimiter == " " and not all(map(is_number, usual[-1]))
        return 0 if is_name else len(usual)

    def _of_usual_width(self, lines: list[Line]) -> list[list[str]]:
        rows = [cells for _, cells in lines if self._is_labels or any(map(is_number, cells))]
        widths = Counter(map(len, rows))
        width = max(widths, key=lambda size: (widths[size], size), default=0)
        return [cells for cells in rows if len(cells) == width]

    def _find_header(self, head: list[Line]) -> tuple[int, int, list[str]]:
        """Return the line of the first sample, the header's line, and the header."""
        header: Line = (0, [])
        is_tentative = False  # Any comment may happen to have a word for each column.
        for at, (line, cells) in enumerate(head):
            has_header, values = len(header[1]) == self._width, self._values(cells)
            numbers, missing = sum(map(is_number, values)), sum(map(_is_missing, values))
            if numbers and 2 * (numbers + missing) >= len(values) and not self._is_comment(cells):
                below = [later for _, later in head[at + 1 :]]
                if len(cells) < self._width or not self._names_columns(cells, below, has_header):
                    return line, *header
                self.notes.append(f"Line {line} has numbers, but is taken as the header.")
                return line + 1, line, cells
            is_prose = self._delimiter == " " and cells[0] == "#"
            if is_prose and len(cells) == self._width + 1:  # As numpy.savetxt writes a header.
                cells = cells[1:]
            is_unfit = len(cells) < self._width or (is_prose and len(cells) > self._width)
            if is_unfit or (values and missing == len(values)):
                continue
            if not values:  # One column of names has a header only if it has a line too many.
                return (line + 1, line, cells) if self._width > 1 else (line, 0, [])
            # A full line right below the header gives units. After a gap, the first was a title.
            if not has_header or is_tentative or len(head[at - 1][1]) < self._width:
                header, is_tentative = (line, cells), is_prose
        raise InputError(f"none of its first {_HEAD_LINES} lines is a sample")

    def _names_columns(self, cells: list[str], below: list[list[str]], has_header: bool) -> bool:
        """Recognize the 0, 1, 2... that pandas gives to unnamed columns, and rising years."""
        numbers = [*filter(is_number, cells)]
        if numbers == [*map(str, range(len(numbers)))] and not has_header:
            if len(numbers) < len(self._numeric):
                return True
            return len(numbers) > 1 and not all({*line} <= {"0", "1"} for line in below)

        def are_years(line: list[str]) -> bool:
            return sum(bool(_YEAR.fullmatch(cell)) for cell in line) == len(numbers) > 1

        is_rising = numbers == sorted({*numbers})
        return is_rising and are_years(cells) and not any(map(are_years, below[:1] or [cells]))

    def _is_comment(self, cells: list[str]) -> bool:
        """Tell a comment from #N/A, and from an id such as #1002 that starts a line of numbers."""
        if not cells[0].startswith("#") or _is_missing(cells[0]):
            return False
        return not (cells[0][1:2].strip() and self._is_full(cells))

    def _is_full(self, cells: list[str]) -> bool:
        return len(cells) <= self._width and all(map(is_number, self._values(cells)))

    def _values(self, cells: list[str]) -> list[str]:
        return [cells[at] if at < len(cells) else "" for at in self._numeric]

    def _body(self, left_out: list[Line]) -> Iterator[Line]:
        for line, cells in sheet.split(self._text, self._delimiter):
            is_remark = len(cells) == 1 < self._width and not is_number(cells[0])
            is_summary = _SUMMARY.match(cells[0]) and not self._is_full(cells)
            is_other = is_remark or is_summary or cells == self.headers or self._is_comment(cells)
            if line >= self._start and not is_other:
                yield line, cells
            elif line != self._header_line:
                left_out.append((line, cells[:1]))

    def _read(self) -> None:
        lines = ((line, self._values(cells)) for line, cells in self._body([]))
        mark = sheet.decimal_mark(lines, self._delimiter)
        values, sample_lines, filled = array.array("d"), array.array("q"), set(self._numeric)
        textual = [at for at in range(self._width) if at not in filled]
        left_out, with_breaks, summaries = list[Line](), list[Line](), dict[int, Line]()
        for line, cells in self._body(left_out):
            if not max(self._numeric, default=0) < len(cells) <= self._width:
                raise InputError(f"line {line} has {len(cells)} values, the others {self._width}")
            if _SUMMARY.match(cells[0]):
                summaries[len(sample_lines)] = line, cells[:1]
            values.extend(_numbers(self._values(cells), mark, line))
            sample_lines.append(line)
            filled.update(at for at in textual if _cell(cells, at))
            if any({"\n", "\r"} & {*_cell(cells, at)} for at in textual):
                with_breaks.append((line, cells[:1]))
        if not sample_lines:
            raise InputError("it has a header, but no sample")
        matrix = np.frombuffer(values).reshape(len(sample_lines), len(self._numeric))
        totals = _true_totals(matrix, summaries)
        left_out += [summaries.pop(row) for row in totals]
        self._sample_lines = np.delete(sample_lines, totals).tolist()
        matrix = np.delete(matrix, totals, axis=0) if totals else matrix
        self.numbers: dict[int, Array] = dict(zip(self._numeric, matrix.T, strict=True))
        self.places = sorted(filled)
        self._note(sorted(left_out), "left out, as no sample")
        self._note([*summaries.values()], "kept, though named like a total")
        self._note(with_breaks, "read with a line break in a quoted cell")
        if empty := [name for at, name in enumerate(self.headers) if name and at not in filled]:
            self.notes.append(f"{counted(len(empty), 'empty column')} left out: {empty[:12]}.")

    def _note(self, lines: Sequence[Line], fate: str) -> None:
        if lines:
            first = ", ".join(f"line {line} ({cells[0][:30]!r})" for line, cells in lines[:3])
            more = ", ..." if lines[3:] else "."
            self.notes.append(f"{counted(len(lines), 'line')} of {self.name} {fate}: {first}{more}")


def _cell(cells: list[str], at: int) -> str:
    return cells[at] if at < len(cells) else ""


def _is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def _numbers(cells: list[str], mark: str, line: int) -> list[float]:
    if mark == "." and "_" not in "".join(cells):  # float() would read 1_1 as 11.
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


def _true_totals(matrix: Array, named: dict[int, Line]) -> list[int]:
    """Of the rows named like totals, return those that are the sum or mean of the rows above."""
    totals: list[int] = []
    # Sums of the samples so far, and of those since the last total. The last entry counts them.
    whole, group, done = np.zeros(matrix.shape[1] + 1), np.zeros(matrix.shape[1] + 1), 0
    for row, (_, cells) in named.items():
        added = np.append(matrix[done:row].sum(axis=0), row - done)
        whole, group, done = whole + added, group + added, row
        is_mean = (name := _SUMMARY.match(cells[0])) and name["mean"]
        expected = [sums[:-1] / (sums[-1] if is_mean else 1) for sums in (whole, group) if sums[-1]]
        given = matrix[row] != 0
        matches = (np.isclose(matrix[row], each, rtol=0.01)[given].sum() for each in expected)
        if 2 * max(matches, default=0) >= given.sum() > 0:
            totals.append(row)
            group, done = 0 * group, row + 1
    return totals
