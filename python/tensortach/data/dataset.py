"""Fits the user's data to a model's inputs, and reads only as much of it as is needed."""

import functools
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import permutations

import numpy as np
import numpy.typing as npt

from tensortach.base.arrays import Array
from tensortach.base.errors import InputError
from tensortach.base.files import StrPath, expanded
from tensortach.base.text import counted
from tensortach.data.columns import LABEL_NAMES, Columns
from tensortach.data.inputs import MAX_BYTES, MAX_ROWS, Feed, InputSpec, Rows, rows_of, stacked
from tensortach.data.label_files import read_labels
from tensortach.data.sources import Arrays, SampleFiles, Source
from tensortach.data.table import Table
from tensortach.data.texts import Texts

Labels = StrPath | npt.ArrayLike
"""The labels, a file of them, or the name of their column or array in the data."""

_USUAL_NAMES = ("x", "X")
_SIZED_SAMPLES = 8
_RAW_MEDIA_TYPES = ("int16", "uint8")


class Dataset:
    """Samples with their labels. `notes` report whatever was left out or reinterpreted.

    `constants` fill inputs in place of the data. Those in `zeros` are 0 if the data lacks them.
    `tokenizer` is the one that made the samples, if they are text.
    """

    def __init__(
        self,
        source: Source | Texts,
        specs: Sequence[InputSpec],
        labels: Labels | None = None,
        constants: Mapping[str, float] | None = None,
        zeros: Collection[str] = (),
    ) -> None:
        self.name, self._all_specs = source.name, specs
        held = _array_names(source)
        self._constants = {name: 0.0 for name in zeros if name not in held} | dict(constants or {})
        self._specs = specs = [spec for spec in specs if spec.name not in self._constants]
        if not specs:
            raise InputError(f"every input is state or a constant, so none takes {self.name}")
        self.tokenizer = source.tokenizer_for(specs) if isinstance(source, Texts) else None
        source = source.samples(specs) if isinstance(source, Texts) else source
        self._key = _name_of_labels(labels)
        separate = None if labels is None or self._key else read_labels(labels, source)
        self._files = source if isinstance(source, SampleFiles) else None
        self._first = first = self._block(source, separate.key if separate else None)
        self._count = len(self._files.files) if self._files else first.count
        self._labels = separate.paired(source, self._count) if separate else None
        self._padding = {spec.name: 1.0 for spec in specs if "padding_mask" in spec.name}
        self._padding |= self._files.padding if self._files else {}
        self.notes = [*first.notes, *(self._files.notes if self._files else ())]
        if separate:
            own = (note.replace("is taken as the labels", "is left out") for note in self.notes)
            self.notes = [*own, *separate.notes]

    def __len__(self) -> int:
        return self._count

    def take(self, indices: Array) -> Rows:
        """Return these samples, in the types and shapes that the model takes."""
        arrays, labels = self._take_files(indices) if self._files else self._first.take(indices)
        arrays = {
            spec.name: arrays[spec.name] if spec in self._specs else self._filled(spec, arrays)
            for spec in self._all_specs
        }
        labels = labels if self._labels is None else self._labels[indices]
        return rows_of(self._all_specs, arrays, labels, self._padding)

    def batches(self, size: int) -> Iterator[Feed]:
        """Yield all the samples in order. The last batch is filled up with the first samples."""
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, start + size) % len(self)).batch(size)

    @functools.cached_property
    def order(self) -> Array:
        """The indices of all samples as the user numbers them: files go by their names."""
        return self._files.order_by_name() if self._files else np.arange(len(self))

    def chosen(self, in_order: bool = False) -> Array:
        """Return the indices of as many samples as may be held in memory.

        Unless `in_order`, they are drawn at random: data is often sorted by class or by length.
        """
        order = np.random.default_rng(0).choice(len(self), min(len(self), MAX_ROWS), replace=False)
        order = self.order[:MAX_ROWS] if in_order else order
        first = self.take(order[:1] if self._files is None else order[:_SIZED_SAMPLES])
        return order[: max(1, MAX_BYTES * len(first) // first.nbytes)]

    def _block(self, source: Source, ids: int | None = None) -> "_Block":
        return _Block(source, self._specs, self._key, ids, self._constants)

    def _filled(self, spec: InputSpec, arrays: Feed) -> Array:
        """Return a constant input. Each of its dynamic axes follows the same axis of the data."""
        places = {key: (s.name, at) for s in self._specs for at, key in enumerate(s.axis_keys())}
        axes = list(zip(spec.row_shape, spec.axis_keys(), strict=True))
        if any(size is None and key not in places for size, key in axes):
            raise InputError(f"the shape of {spec.name!r} is not known: give it with --shape")
        followed = [places[key][0] for size, key in axes if size is None]
        count = max((len(arrays[n]) for n in followed if arrays[n].dtype == object), default=1)
        shapes = (
            [size or arrays[places[key][0]][at].shape[places[key][1]] for size, key in axes]
            for at in range(count)
        )
        return stacked([np.full(shape, self._constants[spec.name], spec.dtype) for shape in shapes])

    def _take_files(self, indices: Array) -> tuple[Feed, Array | None]:
        assert self._files is not None
        samples = {}
        for index in np.unique(indices):
            block = self._block(self._files.read(index))
            if block.count > 1:
                raise InputError(f"{block.name} has {block.count} rows: a file must be one sample")
            ours, first = block.keys, self._first.keys
            if ours != first and {*ours.values()} & {*first.values()}:
                raise InputError(
                    f"by position the inputs would take {ours} of {block.name}, but {first} of "
                    f"{self._first.name}: name the arrays as the inputs, in every sample"
                )
            if self._labels is None and block.has_labels != self._first.has_labels:
                raise InputError(
                    f"only one of {block.name} and {self._first.name} has a label: "
                    "give one in every sample, or in none"
                )
            samples[index] = block.take(np.arange(1))
        feeds, labels = zip(*(samples[index] for index in indices), strict=True)
        arrays = {s.name: stacked([feed[s.name][0] for feed in feeds]) for s in self._specs}
        return arrays, None if any(label is None for label in labels) else np.concatenate(labels)


def _array_names(source: Source | Texts) -> Collection[str]:
    source = source.read(0) if isinstance(source, SampleFiles) else source
    return source.arrays if isinstance(source, Arrays) else ()


def input_arrays(source: Source, labels: Labels | None, inputs: Sequence[str]) -> Feed:
    """Return the data without its labels, for a model that does not say what shapes it takes."""
    key = _name_of_labels(labels)
    if isinstance(source, Table):
        joined_on = None if labels is None or key else read_labels(labels, source).key
        return Columns(source, [], key, joined_on).arrays
    if isinstance(source, SampleFiles):
        first = input_arrays(source.read(0), labels, inputs)
        # A tokenizer gives a batch of one.
        has_batch = all(a.dtype.kind == "i" and a.shape[:-1] == (1,) for a in first.values())
        return first if has_batch else {name: array[np.newaxis] for name, array in first.items()}
    key = _label_key(source, inputs, key)
    return {name: array for name, array in source.arrays.items() if name != key}


def by_input(arrays: Feed, inputs: Sequence[str], name: str) -> dict[str, str]:
    """Map each input to an array: by name where the names match, or else by position."""
    missing = [key for key in inputs if key not in arrays]
    spare = [key for key in arrays if key not in inputs]
    if len(missing) == 1 < len(spare):
        spare = [key for key in spare if key in _USUAL_NAMES]
    if missing and list(arrays) == ["arr_0"] and len(inputs) > 1:
        raise InputError(
            f"{name} is one array, but the model has the inputs {list(inputs)}: "
            "give a .npz file or a dict with an array for each, or use --state and --constant"
        )
    if missing and len(missing) != len(spare):
        raise InputError(
            f"{name} has the arrays {list(arrays)}, but the model's inputs are {list(inputs)}"
        )
    return {key: key for key in inputs} | dict(zip(missing, spare, strict=False))


class _Block:
    """The samples of one file or object, held as views of its arrays."""

    def __init__(
        self,
        source: Source,
        specs: Sequence[InputSpec],
        key: str | None,
        ids: int | None,
        constants: Collection[str],
    ) -> None:
        source = source.read(0) if isinstance(source, SampleFiles) else source
        self.name, self._specs = source.name, specs
        inputs = [spec.name for spec in specs]
        if isinstance(source, Table):
            columns = Columns(source, specs, key, ids)
            given, self._labels, self.notes = columns.arrays, columns.labels, columns.notes
        else:
            asked, key = key, _label_key(source, inputs, key)
            given = dict(source.arrays)
            self.notes = [f"The array {key!r} is taken as the labels."] if key != asked else []
            self._labels = None if key is None else given.pop(key)
        varying = {k: a for k, a in given.items() if k not in constants}
        self.keys = keys = by_input(varying, inputs, self.name)
        if len(inputs) > 1 and any(key != name for name, key in keys.items()):
            self.notes.append(f"The inputs take these arrays, by position: {keys}.")
        if unused := [name for name in given if name not in keys.values()]:
            self.notes.append(f"{counted(len(unused), 'array')} left out: {unused[:12]}.")
        fitted = {s.name: _as_rows(given[keys[s.name]], s, self.name) for s in specs}
        self._arrays = {name: array for name, (array, _) in fitted.items()}
        self.shapes = {name: shape for name, (_, shape) in fitted.items()}
        self.has_labels = self._labels is not None
        self._check_masks()
        # An input without a leading batch axis, such as a state, may give one value for all.
        lengths = {spec: len(self._arrays[spec.name]) for spec in specs}
        counts = {
            s.name: n for s, n in lengths.items() if n > 1 or (s.batched and not s.batch_axis)
        }
        if len(set(counts.values())) > 1:
            raise InputError(f"the arrays of {self.name} differ in their numbers of rows: {counts}")
        self.count = max(counts.values(), default=1)
        for name, (array, shape) in fitted.items():
            if np.squeeze(array[0]).shape != tuple(size for size in shape if size > 1):
                self.notes.append(f"Samples of shape {array.shape[1:]} are reshaped to {shape}.")
            if isinstance(source, Table) and self.count == 1 < len(given[keys[name]]):
                self.notes.append(f"All the lines of {self.name} are taken as one sample.")
        for spec in (spec for spec in specs if np.dtype(spec.dtype).kind == "f"):
            if (dtype := self._arrays[spec.name].dtype.name) in _RAW_MEDIA_TYPES:
                self.notes.append(
                    f"The input {spec.name!r} gets {dtype} values as {spec.dtype}, not scaled: "
                    "scale audio or pixels first, if the model expects that."
                )
        if (labels := self._labels) is not None:
            if self.count == 1 and labels.shape[:1] != (1,):
                self._labels = labels = labels[np.newaxis]
            if labels.shape[:1] != (self.count,):
                raise InputError(
                    f"{self.name} has {self.count} rows, but labels of shape {labels.shape}"
                )

    def _check_masks(self) -> None:
        """Padding would fill up a short mask, and so hide tokens. A long one may cover a cache."""
        axes = [
            (spec.name, axis, length)
            for spec in self._specs
            for axis, length in zip(spec.axes or (), self.shapes[spec.name], strict=False)
            if axis
        ]
        for (mask, axis, length), (other, its_axis, its_length) in permutations(axes, 2):
            is_shorter = mask != other and axis == its_axis and length < its_length
            if is_shorter and "mask" in mask.lower():
                raise InputError(
                    f"in {self.name}, the axis {axis!r} is {its_length} long in {other!r}, "
                    f"but only {length} in {mask!r}"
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


def _name_of_labels(labels: Labels | None) -> str | None:
    """Return `labels` if it names a column or an array of the data, and not a file or a glob."""
    if not isinstance(labels, str) or os.path.exists(expanded(labels)):  # noqa: PTH110
        return None
    return None if "*" in labels else labels


def _as_rows(array: Array, spec: InputSpec, name: str) -> tuple[Array, tuple[int, ...]]:
    """Return the array as many samples, or else as one, and the shape to give each later."""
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
    pairs = zip(given, wanted, strict=False)
    if len(given) == len(wanted) and all(theirs in (None, ours) for ours, theirs in pairs):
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
