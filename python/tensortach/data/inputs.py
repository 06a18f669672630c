"""The description of a model's inputs, and samples of values for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from tensortach.base.errors import InputError

Array = npt.NDArray[Any]
Feed = dict[str, Array]

MAX_ROWS = 10_000
MAX_BYTES = 256 * 2**20

_MAX_BATCH_BYTES = 2**31


@dataclass(frozen=True)
class InputSpec:
    """One input of a model.

    `row_shape` is one sample's shape: it leaves out the batch axis, and has None for a dynamic
    axis. `axes` has the model's names for those axes, where it gives any. `batch_axis` is the batch
    axis's place in the full shape; an input that is not `batched` has none. Ids must be below
    `id_limit`. `value` fills the input where samples are generated.
    """

    name: str
    dtype: str
    row_shape: tuple[int | None, ...]
    batched: bool = True
    id_limit: int | None = None
    axes: tuple[str, ...] = ()
    batch_axis: int = 0
    value: float | None = None

    def with_batch(self, sample_shape: Sequence[Any], batch: Any) -> tuple[Any, ...]:
        """Returns the full shape: one sample's, with `batch` at the batch axis."""
        axis = self.batch_axis
        return (*sample_shape[:axis], *[batch] * self.batched, *sample_shape[axis:])


@dataclass(frozen=True)
class Rows:
    """Samples for each input, stacked along the first axis; and their labels, if known.

    `batch_axes` has the inputs that take their batch along another axis.
    """

    arrays: Feed
    unbatched: frozenset[str] = field(default_factory=frozenset)
    labels: Array | None = None
    batch_axes: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def batch(self, size: int, start: int = 0) -> Feed:
        """Returns a copy of `size` samples as the model takes them, repeating them if need be."""
        chosen = np.arange(start, start + size) % len(self)
        feed = {
            name: np.array(array[start]) if name in self.unbatched else array[chosen]
            for name, array in self.arrays.items()
        }
        for name, axis in self.batch_axes.items():
            feed[name] = np.ascontiguousarray(np.moveaxis(feed[name], 0, axis))
        return feed

    def batches(self, size: int) -> Iterator[Feed]:
        return (self.batch(size, start) for start in range(0, len(self), size))


def rows_of(specs: Sequence[InputSpec], arrays: Feed, labels: Array | None = None) -> Rows:
    unbatched = frozenset(spec.name for spec in specs if not spec.batched)
    return Rows(arrays, unbatched, labels, {s.name: s.batch_axis for s in specs if s.batch_axis})


def check_batch_fits(rows: Rows, batch_size: int) -> None:
    size = batch_size * sum(array[:1].nbytes for array in rows.arrays.values())
    if size > _MAX_BATCH_BYTES:
        raise InputError(
            f"a batch of {batch_size} samples takes {size / 2**30:.1f} GiB in every worker, "
            f"and the limit is {_MAX_BATCH_BYTES // 2**30} GiB"
        )
