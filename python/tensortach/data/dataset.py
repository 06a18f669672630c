"""The user's data, fitted to a model's inputs and read only as far as it is needed."""

import math
import os
from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt

from tensortach.base.errors import InputError
from tensortach.base.files import StrPath, expanded
from tensortach.data.columns import LABEL_NAMES, Columns, without_row_names
from tensortach.data.inputs import MAX_BYTES, MAX_ROWS, Array, Feed, InputSpec, Rows, rows_of
from tensortach.data.sources import Arrays, SampleFiles, Source, open_data
from tensortach.data.table import Table, read_names

Labels = StrPath | npt.ArrayLike
"""The labels, a file of them, or the name of their column or array in the data."""

_USUAL_NAMES = ("x", "X")


class Dataset:
    """`notes` say how the data was read, wherever that took a choice."""

    def __init__(
        self, source: Source, specs: Sequence[InputSpec], labels: Labels | None = None
    ) -> None:
        self.name = source.name
        self._specs = specs
        self._key, self._labels = _key_or_labels(labels)
        self._files = source if isinstance(source, SampleFiles) else None
        self._first = first = _Block(source, specs, self._key)
        self.notes = first.notes
        self._count = len(self._files.files) if self._files else first.count
        if self._labels is not None and _has_header(self._labels, self._count):
            self.notes.append(f"The first label, {str(self._labels[0])!r}, is taken as a header.")
            self._labels = self._labels[1:]
        if self._labels is not None and len(self._labels) != self._count:
            raise InputError(
                f"there are {len(self._labels)} labels for the {self._count} rows of {self.name}"
            )
        if self._files and self._labels is not None:
            self._labels = self._labels[np.argsort(self._files.order_by_name())]
            self.notes.append("The labels go to the files in their names' order, 2 before 10.")

    def __len__(self) -> int:
        return self._count

    def take(self, indices: Array) -> Rows:
        """These rows, in the types and shapes that the model takes."""
        arrays, labels = self._take_files(indices) if self._files else self._first.take(indices)
        return rows_of(
            self._specs, arrays, labels if self._labels is None else self._labels[indices]
        )

    def batches(self, size: int) -> Iterator[Feed]:
        """One pass, in order. The last batch is filled from the start."""
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, start + size) % len(self)).batch(size)

    def sample(self) -> Rows:
        """Shuffled, since data is often sorted by class and a slow model sees only a few rows."""
        row_bytes = sum(array.nbytes for array in self.take(np.arange(1)).arrays.values())
        count = max(1, min(len(self), MAX_ROWS, MAX_BYTES // row_bytes))
        return self.take(np.random.default_rng(0).choice(len(self), count, replace=False))

    def _take_files(self, indices: Array) -> tuple[Feed, Array | None]:
        assert self._files is not None
        shapes = self._first.shapes
        arrays = {s.name: np.empty((len(indices), *shapes[s.name]), s.dtype) for s in self._specs}
        labels: dict[int, Array | None] = {}
        for place in np.argsort(indices):
            block = _Block(self._files.read(indices[place]), self._specs, self._key)
            if block.count > 1:
                raise InputError(f"{block.name} has {block.count} rows: a file must be one sample")
            if block.shapes != shapes:
                raise InputError(
                    f"{block.name} has the shapes {block.shapes}, and {self._first.name} has "
                    f"{shapes}: pad the samples to one size"
                )
            row, labels[place] = block.take(np.arange(1))
            for name, array in row.items():
                arrays[name][place] = array[0]
        known = [label for _, label in sorted(labels.items()) if label is not None]
        return arrays, np.concatenate(known) if len(known) == len(indices) else None


def input_arrays(source: Source, labels: Labels | None, inputs: Sequence[str]) -> Feed:
    """The data without its labels, for a model that does not say what shapes it takes."""
    key, _ = _key_or_labels(labels)
    if isinstance(source, Table):
        return Columns(source, [], key).arrays
    if isinstance(source, SampleFiles):
        first = input_arrays(source.read(0), labels, inputs)
        return {name: array[np.newaxis] for name, array in first.items()}
    key = _label_key(source, inputs, key)
    return {name: array for name, array in source.arrays.items() if name != key}


def by_input(arrays: Feed, inputs: Sequence[str], name: str) -> dict[str, str]:
    """Each input's array: by name where the names match, else by position."""
    missing = [key for key in inputs if key not in arrays]
    spare = [key for key in arrays if key not in inputs]
    if len(missing) == 1 < len(spare):
        spare = [key for key in spare if key in _USUAL_NAMES]
    if missing and list(arrays) == ["arr_0"] and len(inputs) > 1:
        raise InputError(
            f"{name} is one array, but the model has the inputs {list(inputs)}: "
            "give a .npz file or a dict with an array for each"
        )
    if missing and len(missing) != len(spare):
        raise InputError(
            f"{name} has the arrays {list(arrays)}, but the model's inputs are {list(inputs)}"
        )
    return {key: key for key in inputs} | dict(zip(missing, spare, strict=False))


class _Block:
    """The arrays of one file or object, as views."""

    def __init__(self, source: Source, specs: Sequence[InputSpec], key: str | None) -> None:
        source = source.read(0) if isinstance(source, SampleFiles) else source
        self.name, self._specs = source.name, specs
        inputs = [spec.name for spec in specs]
        if isinstance(source, Table):
            columns = Columns(source, specs, key)
            given, self._labels, self.notes = columns.arrays, columns.labels, columns.notes
        else:
            key = _label_key(source, inputs, key)
            given, self.notes = dict(source.arrays), []
            self._labels = None if key is None else given.pop(key)
        keys = by_input(given, inputs, self.name)
        if len(inputs) > 1 and any(key != name for name, key in keys.items()):
            self.notes.append(f"The inputs take these arrays, by position: {keys}.")
        fitted = {s.name: _as_rows(given[keys[s.name]], s, self.name) for s in specs}
        self._arrays = {name: array for name, (array, _) in fitted.items()}
        self.shapes = {name: shape for name, (_, shape) in fitted.items()}
        # An input without a leading batch axis, such as a state, may give one value for all.
        lengths = {spec: len(self._arrays[spec.name]) for spec in specs}
        counts = {
            s.name: n for s, n in lengths.items() if n > 1 or (s.batched and not s.batch_axis)
        }
        if len(set(counts.values())) > 1:
            raise InputError(f"the arrays of {self.name} differ in their numbers of rows: {counts}")
        self.count = max(counts.values(), default=1)
        if self._labels is not None:
            labels = self._labels
            if self.count == 1 and labels.shape[:1] != (1,):
                self._labels = labels = labels[np.newaxis]
            if labels.shape[:1] != (self.count,):
                raise InputError(
                    f"{self.name} has {self.count} rows, but labels of shape {labels.shape}"
                )

    def take(self, indices: Array) -> tuple[Feed, Array | None]:
        arrays = {}
        for spec in self._specs:
            array = self._arrays[spec.name]
            rows = array[indices % len(array)].reshape(len(indices), *self.shapes[spec.name])
            arrays[spec.name] = _converted(rows, spec, self.name)
        return arrays, None if self._labels is None else self._labels[indices]


def _label_key(source: Arrays, inputs: Sequence[str], key: str | None) -> str | None:
    if key is not None and key not in source.arrays:
        raise InputError(
            f"{key!r} is neither a file nor one of the arrays of {source.name}: "
            f"{list(source.arrays)}"
        )
    spare = len(source.arrays) > max(1, len(inputs))
    usual = (k for k in source.arrays if spare and k.lower() in LABEL_NAMES and k not in inputs)
    return key or next(usual, None)


def _key_or_labels(labels: Labels | None) -> tuple[str | None, Array | None]:
    if labels is None:
        return None, None
    if isinstance(labels, str) and not os.path.exists(expanded(labels)):  # noqa: PTH110
        return labels, None
    if isinstance(labels, str | os.PathLike):
        names = read_names(expanded(labels))
        if names is not None:
            return None, names
    source = open_data(labels, "the labels")
    if isinstance(source, SampleFiles):
        arrays = [[*source.read(at).arrays.values()][-1] for at in range(len(source.files))]
        return None, np.stack(arrays)[source.order_by_name()]
    arrays = without_row_names(source) if isinstance(source, Table) else [*source.arrays.values()]
    if len(arrays) != 1:
        raise InputError(f"{source.name} must be one column or array of labels, not {len(arrays)}")
    return None, np.atleast_1d(arrays[0])


def _has_header(labels: Array, rows: int) -> bool:
    """In a column of names, only the count can tell."""
    return labels.dtype.kind == "U" and labels.shape == (rows + 1,) and labels[0] not in labels[1:]


def _as_rows(array: Array, spec: InputSpec, name: str) -> tuple[Array, tuple[int, ...]]:
    """Many rows where it can be, else one sample; and a row's shape, since reshaping may copy."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype.name}")
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}")
    layouts = [array, array[np.newaxis]] if array.ndim else [array[np.newaxis]]
    if spec.batch_axis and array.ndim == len(spec.row_shape) + 1:
        layouts.insert(0, np.moveaxis(array, spec.batch_axis, 0))
    for rows in layouts:
        shape = _fitted(rows.shape[1:], spec.row_shape)
        if shape is not None:
            return rows, shape
    wanted = ", ".join(["rows", *("any" if size is None else str(size) for size in spec.row_shape)])
    raise InputError(
        f"{name} has shape {array.shape}, but the model's input {spec.name!r} takes ({wanted})"
    )


def _fitted(given: tuple[int, ...], wanted: tuple[int | None, ...]) -> tuple[int, ...] | None:
    if len(given) == len(wanted) and all(
        w in (None, g) for g, w in zip(given, wanted, strict=True)
    ):
        return given
    fixed = tuple(size for size in wanted if size is not None)
    if len(fixed) < len(wanted) or math.prod(fixed) != math.prod(given):
        return None
    # Flattening and axes of length 1 keep the order of values; channels-last for -first does not.
    ours, theirs = [size for size in given if size > 1], [size for size in fixed if size > 1]
    return fixed if ours == theirs or min(len(ours), len(theirs)) <= 1 else None


def _converted(array: Array, spec: InputSpec, name: str) -> Array:
    with np.errstate(all="ignore"):
        converted = np.ascontiguousarray(array, spec.dtype)
    # An additive attention mask holds -inf.
    is_masked = np.isneginf(array) if "mask" in spec.name.lower() or not spec.batched else False
    if not ((np.isfinite(array) & np.isfinite(converted)) | is_masked).all():
        raise InputError(f"{name} holds NaN, infinity or a value beyond {spec.dtype}'s range")
    if converted.dtype.kind != "f" and not np.array_equal(converted, array):
        raise InputError(f"{name} holds values that are not {spec.dtype}, as {spec.name!r} needs")
    if spec.id_limit and converted.max() >= spec.id_limit:
        raise InputError(
            f"{name} holds the id {converted.max()}, but the table that {spec.name!r} "
            f"indexes has {spec.id_limit} entries"
        )
    return converted
