"""Decides which of a table's columns are a model's inputs, and which holds the labels."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from tensortach.base.errors import InputError
from tensortach.base.text import counted
from tensortach.data.inputs import Array, Feed, InputSpec
from tensortach.data.table import Table

LABEL_NAMES = ("y", "label", "labels", "target", "targets", "class")
# pandas saves its index with no name, and calls that column "Unnamed: 0" when it reads it back.
INDEX_NAMES = ("", "unnamed: 0")
ID_NAMES = (*INDEX_NAMES, "id", "index")

_NEVER_INPUTS = (*INDEX_NAMES, "id", "label", "labels")
_LIKE_AN_ID = re.compile(r"(?i:(.*[\W_])?(id|idx|no|nr)\.?)|.*[a-z]I[dD]")


class Columns:
    """`arrays` is by input name, or one array. Without `specs`, the width is taken as it is.

    `label` names the labels' column, and `key` the column that joins a file of labels.
    """

    def __init__(
        self, table: Table, specs: Sequence[InputSpec], label: str | None, key: int | None = None
    ) -> None:
        self._table, self._names, self.notes = table, plain_headers(table), list(table.notes)
        by_name = {spec.name: self._find(spec.name) for spec in specs if len(specs) > 1}
        if None in by_name.values():
            raise InputError(
                f"{table.name} needs a column named after each of the inputs "
                f"{list(by_name)}; or give a .npz file with an array for each"
            )
        width = _width(specs[0]) if len(specs) == 1 else None
        free = [at for at in table.places if at not in (key, *by_name.values())]
        self._label_at = self._named(label) if label else self._usual_label(free, width)
        self.labels = None if self._label_at is None else label_column(table, self._label_at)
        free = [at for at in free if at != self._label_at]
        self.arrays: Feed
        if by_name:
            self.arrays = {name: self._numbers(at) for name, at in by_name.items()}
            self._note_left_out(free, "that no input is named after")
        else:
            self.arrays = {"arr_0": self._matrix(free, width)}

    def _find(self, name: str) -> int | None:
        found = [at for at, header in self._names.items() if header == _plain(name)]
        if len(found) > 1:
            raise InputError(f"{self._table.name} has {len(found)} columns named {name!r}")
        return found[0] if found else None

    def _numbers(self, at: int | None) -> Array:
        if at not in self._table.numbers:
            title = self._table.title(at or 0)
            raise InputError(f"the column {title} of {self._table.name} holds text, not numbers")
        return self._table.numbers[at]

    def _named(self, label: str) -> int:
        if (at := self._find(label)) is not None:
            return at
        if label in ("first", "last"):
            return self._table.places[0 if label == "first" else -1]
        raise InputError(
            f"{label!r} is neither a file nor a column of {self._table.name}: "
            f"give --labels as first, last or one of {self._table.headers[:12]}"
        )

    def _usual_label(self, free: list[int], width: int | None) -> int | None:
        """Find the labels by their name. A y beside an x, or one that the model needs, is input."""
        names, numeric = self._names, self._table.numbers
        features = [at for at in free if at in numeric and names.get(at) not in ID_NAMES]
        found = [at for at in free if names.get(at) in LABEL_NAMES]
        if len(found) > 1 or (width is None and "x" in names.values()):
            found = [at for at in found if names[at] != "y"]
        if len(found) != 1 or (found[0] in features and len(features) == width):
            return None
        self.notes.append(f"The column {self._table.title(found[0])} is taken as the labels.")
        return found[0]

    def _matrix(self, free: list[int], width: int | None) -> Array:
        table, ids = self._table, [at for at in free if self._names.get(at) in ID_NAMES]
        kept = [at for at in free if at in table.numbers]
        if len(kept) != width:
            kept = [at for at in kept if at not in ids]
        text = [at for at in free if at not in table.numbers and at not in ids]
        self._note_left_out([at for at in free if at not in kept], "of text or ids")
        if text and self.labels is None:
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
                + (f"; the column {table.title(text[0])} holds text" if text else "")
            )
        for at in kept if table.headers else ():
            self._check_is_input(at, text)
        if table.headers and len(kept) > 1:
            first, last = table.title(kept[0]), table.title(kept[-1])
            self.notes.append(f"Columns go in by their order, not name: {first} to {last}.")
        return np.stack([table.numbers[at] for at in kept], axis=1)

    def _check_is_input(self, at: int, text: list[int]) -> None:
        """Refuse labels or ids that make up the model's width only because an input is missing."""
        table, name = self._table, self._names[at]
        is_coordinate = name == "y" and "x" in self._names.values()
        is_label = name in LABEL_NAMES and self.labels is None and not is_coordinate
        if not (is_label or name in ID_NAMES or _LIKE_AN_ID.fullmatch(table.headers[at])):
            return
        what = f"the column {table.title(at)} looks like {'labels' if is_label else 'ids'}"
        if text or (name in _NEVER_INPUTS and table.headers[at] != "#"):
            cause = f"{table.title(text[0])} holds text" if text else "there is no other"
            raise InputError(
                f"in {table.name}, {what}, and would become an input, since {cause}: "
                "give every input as a number, or rename this column if it is one"
            )
        self.notes.append(f"T{what[1:]}, but is taken as an input.")

    def _note_left_out(self, places: list[int], why: str) -> None:
        if places:
            titles = ", ".join(map(self._table.title, places[:12])) + ", .." * (len(places) > 12)
            self.notes.append(f"{counted(len(places), 'column')} {why} left out: {titles}.")


def plain_headers(table: Table) -> dict[int, str]:
    return {at: _plain(table.headers[at]) for at in table.places if table.headers}


def label_column(table: Table, at: int) -> Array:
    """Return a column as numbers, unless it is text or has codes such as 007."""
    text = table.text(at)
    is_text = at not in table.numbers or any(re.match(r"0\d", cell) for cell in text)
    return text if is_text else table.numbers[at]


def _width(spec: InputSpec) -> int | None:
    return None if None in spec.row_shape else math.prod(size or 1 for size in spec.row_shape)


def _plain(header: str) -> str:
    return unicodedata.normalize("NFKC", header).strip("# \t").casefold()
