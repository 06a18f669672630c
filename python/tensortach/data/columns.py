"""Which of a table's columns are a model's inputs, and which holds the labels."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

from tensortach.base.errors import InputError
from tensortach.data.inputs import Array, Feed, InputSpec
from tensortach.data.table import Table

LABEL_NAMES = ("y", "label", "labels", "target", "targets", "class")

_ROW_NAMES = ("", "id", "index", "unnamed: 0")


class Columns:
    """`arrays` is by input name, or one array. Without `specs`, the width is taken as it is."""

    def __init__(self, table: Table, specs: Sequence[InputSpec], label: str | None) -> None:
        self._table = table
        self._headers = [_plain(header) for header in table.headers]
        self.notes = list(table.notes)
        inputs = [_plain(spec.name) for spec in specs]
        by_name = len(specs) > 1 and all(name in self._headers for name in inputs)
        if len(specs) > 1 and not by_name:
            raise InputError(
                f"{table.name} needs a column named after each of the inputs "
                f"{[spec.name for spec in specs]}; or give a .npz file with an array for each"
            )
        width = _width(specs[0]) if len(specs) == 1 else None
        free = [at for at in range(len(table.columns)) if not (by_name and self._is(at, inputs))]
        labelled = self._named(label) if label else self._usual_label(free, width)
        self.labels: Array | None = None if labelled is None else table.columns[labelled]
        self.arrays: Feed
        if by_name:
            self.arrays = {
                spec.name: table.columns[self._headers.index(name)]
                for spec, name in zip(specs, inputs, strict=True)
            }
        else:
            self.arrays = {"arr_0": self._matrix([at for at in free if at != labelled], width)}

    def _is(self, at: int, names: Sequence[str]) -> bool:
        return bool(self._headers) and self._headers[at] in names

    def _numeric(self, places: list[int]) -> list[int]:
        return [at for at in places if self._table.columns[at].dtype.kind == "f"]

    def _named(self, label: str) -> int:
        count = len(self._table.columns)
        if _plain(label) in self._headers:
            return self._headers.index(_plain(label))
        if label in ("first", "last"):
            return 0 if label == "first" else count - 1
        raise InputError(
            f"{label!r} is neither a file nor a column of {self._table.name}: "
            f"give --labels as first, last or one of {self._table.headers[:12]}"
        )

    def _usual_label(self, free: list[int], width: int | None) -> int | None:
        """A column named y is a coordinate if the model needs it, or beside one named x."""
        features = [at for at in self._numeric(free) if not self._is(at, _ROW_NAMES)]
        found = [at for at in free if self._is(at, LABEL_NAMES)]
        if len(found) > 1 or (width is None and "x" in self._headers):
            found = [at for at in found if self._headers[at] != "y"]
        if len(found) != 1 or (found[0] in features and len(features) == width):
            return None
        self.notes.append(f"The column {self._table.headers[found[0]]!r} is taken as the labels.")
        return found[0]

    def _matrix(self, free: list[int], width: int | None) -> Array:
        table, kept = self._table, self._numeric(free)
        if len(kept) != width:
            kept = [at for at in kept if not self._is(at, _ROW_NAMES)]
        if left_out := sorted({*free} - {*kept}):
            names = [table.headers[at] if table.headers else at + 1 for at in left_out]
            self.notes.append(f"The columns {names[:12]} hold text or row names, and are left out.")
            if self.labels is None and not all(self._is(at, _ROW_NAMES) for at in left_out):
                self.notes.append("If one of them holds the classes, name it with --labels.")
        if width and len(kept) == width + 1 and self.labels is None:
            raise InputError(
                f"{table.name} has {len(kept)} columns of numbers and the model takes {width}, so "
                "one may be the labels: say which with --labels first, last or its name"
            )
        # One column may also be one sample, written downwards.
        if not kept or (width not in (None, len(kept)) and len(kept) > 1):
            raise InputError(
                f"{table.name} has {len(kept)} columns of numbers, but the model takes {width}"
            )
        if table.headers and len(kept) > 1:
            first, last = table.headers[kept[0]], table.headers[kept[-1]]
            self.notes.append(f"Columns go in by their order, not name: {first!r} to {last!r}.")
        return np.stack([table.columns[at] for at in kept], axis=1)


def without_row_names(table: Table) -> list[Array]:
    """pandas saves its index beside even a single column."""
    named = zip(table.headers, table.columns, strict=False)
    return [column for name, column in named if _plain(name) not in _ROW_NAMES] or table.columns


def _width(spec: InputSpec) -> int | None:
    return None if None in spec.row_shape else math.prod(size or 1 for size in spec.row_shape)


def _plain(header: str) -> str:
    return unicodedata.normalize("NFKC", header).strip("# \t").casefold()
