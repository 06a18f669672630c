"""Reads the sweep's CSV, also after a spreadsheet has saved it. Columns are found by name."""

import csv
import io
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from itertools import islice

from tensortach.base import sheet
from tensortach.base.errors import InputError
from tensortach.results.readers import building
from tensortach.results.record import Run
from tensortach.results.timing import Imported

FORMAT = "tensortach.sweep"
MAX_ROWS = 100_000

_HEAD_LINES = 100
_CASE = ("layer_sizes", "precision_mode", "batch_size")
_EPOCH, _LATENCY = "train_time_per_epoch_s", "inference_latency_per_sample_s"
_RATE = "batch_throughput_samples_per_s"
_EXTRAS = ("final_train_accuracy", "peak_memory_mb")
_READ = {*_CASE, _EPOCH, _LATENCY, _RATE, *_EXTRAS, "machine", "n_samples"}
_LAYERS = re.compile(r"\d+(x\d+)+")
# The two ways to keep a spreadsheet from evaluating a cell.
_GUARDED = re.compile(r"""'(.*)|="(.*)\"""", re.DOTALL)


def is_sweep(start: str) -> bool:
    return _header(start) is not None


def read(text: str) -> Run:
    header = _header(text)
    assert header is not None
    delimiter, (header_line, names) = header
    if lacking := [name for name in _CASE if name not in names]:
        raise InputError(f"it has no column {lacking[0]}")
    if not {_EPOCH, _LATENCY, _RATE} & {*names}:
        raise InputError(f"it has no column {_EPOCH} or {_LATENCY}")
    if twice := [name for name in (*_CASE, _EPOCH, _LATENCY, _RATE) if names.count(name) > 1]:
        raise InputError(f"it has two columns named {twice[0]}")
    # This counts the empty cells that a spreadsheet adds above a remark next to the table.
    width = len(next(csv.reader(islice(io.StringIO(text, newline=""), header_line - 1, None))))
    columns = {name: at for at, name in enumerate(names) if name in _READ}
    lines: list[tuple[int, dict[str, str]]] = []
    for line, cells in sheet.split(text, delimiter):
        case = {name: _text(cells[at]) if at < len(cells) else "" for name, at in columns.items()}
        # Titles, totals, remarks and repeated headers are not rows.
        is_row = _LAYERS.fullmatch(case[_CASE[0]].lower()) or (
            case[_CASE[1]] and sheet.is_number(case[_CASE[2]])
        )
        if line > header_line and is_row:
            # An unquoted decimal comma would shift the values under other headings.
            if len(cells) > max(width, len(names)) and delimiter == ",":
                raise InputError(f"line {line} has {len(cells)} values, the header {len(names)}")
            lines.append((line, case))
        if len(lines) > MAX_ROWS:
            raise InputError(f"it has more than {MAX_ROWS:,} rows")
    times = ((line, [case.get(k, "") for k in (_LATENCY, _EPOCH, _RATE)]) for line, case in lines)
    mark = sheet.decimal_mark(times, delimiter)
    return building.new_run(FORMAT, [row for line in lines for row in _rows(*line, mark)])


def _header(text: str) -> tuple[str, sheet.Line] | None:
    for delimiter in sheet.DELIMITERS:
        with suppress(InputError):
            for line, cells in islice(
                sheet.split(text[: sheet.HEAD_BYTES], delimiter), _HEAD_LINES
            ):
                names = [re.sub(r"[\s-]+", "_", _text(cell).lower()) for cell in cells]
                if len({*_CASE, _EPOCH, _LATENCY} & {*names}) > 1:
                    return delimiter, (line, names)
    return None


def _text(cell: str) -> str:
    if cell.isascii() and not cell.startswith(("'", "=")):
        return cell.strip()
    text = unicodedata.normalize("NFKC", cell).replace("\u200b", "").strip()
    guarded = _GUARDED.fullmatch(text)
    return guarded[1] or guarded[2] or "" if guarded else text


def _rows(line: int, case: dict[str, str], mark: str) -> list[Imported]:
    def number(column: str, least: float = 1e-12) -> float:
        value = sheet.parse(case[column], mark)
        if value is None or not least <= value < 1e15:
            found = repr(case[column][:40]) if case[column] else "nothing"
            raise InputError(f"line {line} has {found} for {column}, not a number above 0")
        return value

    layers, precision = case["layer_sizes"].lower(), case["precision_mode"].lower()
    if not (layers and precision):
        raise InputError(f"line {line} has nothing for {_CASE[bool(layers)]}")
    size, seconds = round(number("batch_size", 1)), {}
    if _EPOCH in case:
        seconds["train"] = number(_EPOCH)
    if case.get(_RATE) or (_RATE in case and _LATENCY not in case):
        seconds["infer"] = 1 / number(_RATE)
    if _LATENCY in case:
        latency_s = number(_LATENCY, 0 if "infer" in seconds else 1e-12)
        # A spreadsheet saves the digits that it shows. The rate, its reciprocal, keeps more.
        last_digit = 10.0 ** int(Decimal(repr(latency_s)).as_tuple().exponent)
        if "infer" not in seconds or abs(seconds["infer"] - latency_s) > last_digit / 2:
            seconds["infer"] = number(_LATENCY)
    conditions = {"machine": case.get("machine", "")}
    if case.get("n_samples"):
        conditions["n_samples"] = str(round(number("n_samples")))
    rows = []
    # No verdict rests on these two, so a cell that is not a number is ignored.
    accuracy, mebibytes = (sheet.parse(case.get(column, ""), mark) for column in _EXTRAS)
    for work, time_s in seconds.items():
        name = f"{layers} {precision} b{size} {work}"
        rows.append(row := building.new_row(name, "tensortach", precision, size))
        building.summarized(row, time_s)["conditions"] = conditions
        if accuracy is not None and 0 <= accuracy <= 1:
            row["accuracy"] = accuracy
        if work == "train" and mebibytes is not None and 0 <= mebibytes < 1e15:
            row["memory"]["peak_bytes"] = round(mebibytes * 2**20)
    return rows
