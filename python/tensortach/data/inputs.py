"""The description of a model's inputs, and samples of values for them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tensortach.base.arrays import Array as Array
from tensortach.base.errors import InputError

Feed = dict[str, Array]
FreeAxes = dict[str, dict[int, str]]
"""For each input, the names of the axes that stay dynamic, by their place in a batch's shape."""
State = Mapping[int, str]
"""The outputs that feed inputs in the next call: each one's position, with its input's name."""

MAX_ROWS = 10_000
MAX_BYTES = 256 * 2**20

_MAX_BATCH_BYTES = 2**31
_MASK_NAMES = ("attention_mask", "input_mask")


@dataclass(frozen=True)
class InputSpec:
    """One input of a model.

    `row_shape` is one sample's shape: it leaves out the batch axis, and has None for a dynamic
    axis. `axes` has the model's names for those axes, where it gives any. `batch_axis` is the batch
    axis's place in the full shape; an input that is not `batched` has none. Ids must be below
    `id_limit`. `value` fills the input where samples are generated. Generated integers also stay
    below `one_hot_length`, though a larger one is valid and gives a code of zeros.
    """

    name: str
    dtype: str
    row_shape: tuple[int | None, ...]
    batched: bool = True
    id_limit: int | None = None
    axes: tuple[str, ...] = ()
    batch_axis: int = 0
    value: float | None = None
    one_hot_length: int | None = None

    def with_batch(self, sample_shape: Sequence[Any], batch: Any) -> tuple[Any, ...]:
        """Returns the full shape: one sample's, with `batch` at the batch axis."""
        axis = self.batch_axis
        return (*sample_shape[:axis], *[batch] * self.batched, *sample_shape[axis:])

    def axis_keys(self) -> list[object]:
        """Returns keys that are equal for axes of one length: the name, or else rank and place."""
        rank = len(self.row_shape)
        return [name or (rank, place) for place, name in enumerate(self.axes or [""] * rank)]


@dataclass(frozen=True)
class Rows:
    """Samples for each input, stacked along the first axis; and their labels, if known.

    An input that is the same in all samples may hold only one. An input whose samples differ in
    shape holds an array of objects, and `free_axes` has the axes that differ. Such axes have the
    same name if their lengths always agree. `padding` has the value that pads an input, where that
    is not 0. `batch_axes` has the inputs that take their batch along another axis than the first.

    With `state`, the samples are the steps of one sequence, and the state's inputs hold the values
    that it starts from.
    """

    arrays: Feed
    unbatched: frozenset[str] = field(default_factory=frozenset)
    labels: Array | None = None
    batch_axes: dict[str, int] = field(default_factory=dict)
    free_axes: FreeAxes = field(default_factory=dict)
    padding: Mapping[str, float] = field(default_factory=dict)
    state: State = field(default_factory=dict)

    def __len__(self) -> int:
        return max(map(len, self.arrays.values()))

    @property
    def nbytes(self) -> int:
        arrays = self.arrays.values()
        return sum(sum(row.nbytes for row in a) if a.dtype == object else a.nbytes for a in arrays)

    def take(self, indices: Array) -> "Rows":
        """Returns these samples, which are no sequence any more."""
        arrays = {name: a if len(a) == 1 else a[indices] for name, a in self.arrays.items()}
        labels = None if self.labels is None else self.labels[indices]
        return replace(self, arrays=arrays, labels=labels, state={})

    def feed(self, indices: Array) -> Feed:
        """Returns a copy of these samples as one batch, padded to the longest of them."""
        feed = {}
        for name, array in self.arrays.items():
            if name in self.unbatched:
                feed[name] = np.array(array[indices[0] % len(array)])
            elif array.dtype == object:
                feed[name] = _padded(array[indices % len(array)], self.padding.get(name, 0))
            else:
                feed[name] = array[indices % len(array)]
        for name, axis in self.batch_axes.items():
            feed[name] = np.ascontiguousarray(np.moveaxis(feed[name], 0, axis))
        return feed

    def batch(self, size: int, start: int = 0) -> Feed:
        """Returns `size` consecutive samples as a batch, repeating them if need be."""
        return self.feed(np.arange(start, start + size))

    def batches(self, size: int) -> Iterator[Feed]:
        """Yields all samples, in the batches of `batch_indices`."""
        return map(self.feed, batch_indices(len(self), size, bool(self.state)))

    def typical_batch(self, size: int) -> Feed:
        """Returns the batch of median length; or the first, if all are alike or form a sequence."""
        if self.state or not self.lengths_differ():
            return self.batch(size)
        ordered = self._batches_by_length(size)
        return self.feed(ordered[len(ordered) // 2])

    def timing_order(self, size: int) -> Array:
        """Returns `batch_indices` in an order whose every start has the whole spread of lengths.

        So a race that has no time for all batches still finds their percentiles. A sequence keeps
        its own order.
        """
        if self.state:
            return batch_indices(len(self), size, is_sequence=True)
        ordered = self._batches_by_length(size)
        # Multiples of the golden ratio fill an interval more evenly than those of other numbers.
        points = (0.5 + np.arange(len(ordered)) * (5**0.5 - 1) / 2) % 1
        return ordered[np.argsort(np.argsort(points))]

    def lengths_differ(self) -> bool:
        """Whether the samples differ in shape, or in how much of them a mask keeps."""
        return bool(self.free_axes) or bool(np.ptp(self._lengths()))

    def kept_positions(self, indices: Array) -> Array | None:
        """Returns which places of a batch's (batch, sequence) axes are not masked or padding."""
        if (mask := self._mask()) is not None:
            return np.asarray(_padded(mask[indices % len(mask)], 0) != 0)
        for name, axes in self.free_axes.items():
            if list(axes) == [1] and name not in self.unbatched and name not in self.batch_axes:
                lengths = np.array([len(row) for row in self.arrays[name][indices % len(self)]])
                return np.asarray(np.arange(lengths.max()) < lengths[:, np.newaxis])
        return None

    def largest_shape(self, name: str) -> tuple[int, ...]:
        """Returns the shape that every sample of this input fits in."""
        array = self.arrays[name]
        return _common_shape(array) if array.dtype == object else array.shape[1:]

    def _batches_by_length(self, size: int) -> Array:
        batches = batch_indices(len(self), size)
        longest = self._lengths()[batches % len(self)].max(axis=1)
        return batches[np.argsort(longest, kind="stable")]

    def _mask(self) -> Array | None:
        names = (name for name in _MASK_NAMES if name in self.arrays and name not in self.unbatched)
        return next((self.arrays[n] for n in names if self.arrays[n][0].ndim == 1), None)

    def _lengths(self) -> Array:
        """Returns a number for each sample that grows with the work that it takes."""
        lengths = np.zeros(len(self), np.int64)
        for name in self.free_axes:
            lengths += [row.size for row in self.arrays[name]]
        if (mask := self._mask()) is not None:
            lengths += [np.count_nonzero(row) for row in mask]
        return lengths


def batch_indices(count: int, size: int, is_sequence: bool = False) -> Array:
    """Returns a row of sample indices for each batch. Indices from `count` on stand for repeats.

    A sequence is cut into `size` parts that run side by side, so each keeps its own state.
    """
    indices = np.arange(-(-count // size) * size)
    return indices.reshape(size, -1).T if is_sequence else indices.reshape(-1, size)


def stacked(samples: Sequence[Array]) -> Array:
    """Stacks samples of one shape. Those that differ become an array of objects."""
    if len({sample.shape for sample in samples}) == 1:
        return np.stack(samples)
    return np.fromiter(samples, object)


def rows_of(
    specs: Sequence[InputSpec],
    arrays: Feed,
    labels: Array | None = None,
    padding: Mapping[str, float] | None = None,
) -> Rows:
    free_axes: FreeAxes = {}
    names: dict[tuple[int, ...], str] = {}
    for spec in (spec for spec in specs if arrays[spec.name].dtype == object):
        shapes = (spec.with_batch(sample.shape, 1) for sample in arrays[spec.name])
        free_axes[spec.name] = {
            axis: names.setdefault(lengths, f"length{len(names) or ''}")
            for axis, lengths in enumerate(zip(*shapes, strict=True))
            if len(set(lengths)) > 1
        }
    unbatched = frozenset(spec.name for spec in specs if not spec.batched)
    batch_axes = {spec.name: spec.batch_axis for spec in specs if spec.batch_axis}
    return Rows(arrays, unbatched, labels, batch_axes, free_axes, padding or {})


def _common_shape(samples: Array) -> tuple[int, ...]:
    return tuple(map(max, zip(*(sample.shape for sample in samples), strict=True)))


def _padded(samples: Array, value: float) -> Array:
    batch = np.full((len(samples), *_common_shape(samples)), value, samples[0].dtype)
    for index, sample in enumerate(samples):
        batch[index, ...][tuple(slice(length) for length in sample.shape)] = sample
    return batch


def check_batch_fits(rows: Rows, batch_size: int) -> None:
    size = batch_size * sum(
        math.prod(rows.largest_shape(name)) * array[0].itemsize
        for name, array in rows.arrays.items()
    )
    if size > _MAX_BATCH_BYTES:
        raise InputError(
            f"a batch of {batch_size} samples takes {size / 2**30:.1f} GiB in every worker, "
            f"and the limit is {_MAX_BATCH_BYTES // 2**30} GiB"
        )
