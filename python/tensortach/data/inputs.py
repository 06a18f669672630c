"""What a model takes, and rows of values for it."""

import math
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

_GENERATED_ROWS = 1024
_GENERATED_BYTES = 32 * 2**20
_LARGEST_ROW_BYTES = 2**32
_MAX_BATCH_BYTES = 2**31
_IMAGE_CHANNELS, _IMAGE_SIDE, _SEQUENCE_LENGTH = 3, 224, 32


@dataclass(frozen=True)
class InputSpec:
    """`row_shape` leaves out the batch axis, and has None for an axis of any length.

    An input that is not `batched` takes one row at a time. Ids must be below `id_limit`.
    `axes` has the model's names for the axes of `row_shape`, where it gives any.
    """

    name: str
    dtype: str
    row_shape: tuple[int | None, ...]
    batched: bool = True
    id_limit: int | None = None
    axes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rows:
    """For each input, an array with one row for each sample; and their labels, if known."""

    arrays: Feed
    unbatched: frozenset[str] = field(default_factory=frozenset)
    labels: Array | None = None

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def batch(self, size: int, start: int = 0) -> Feed:
        """Copies of `size` rows, going round again where the rows run out."""
        chosen = np.arange(start, start + size) % len(self)
        return {
            name: np.array(array[start]) if name in self.unbatched else array[chosen]
            for name, array in self.arrays.items()
        }

    def batches(self, size: int) -> Iterator[Feed]:
        return (self.batch(size, start) for start in range(0, len(self), size))


def rows_of(specs: Sequence[InputSpec], arrays: Feed, labels: Array | None = None) -> Rows:
    return Rows(arrays, frozenset(spec.name for spec in specs if not spec.batched), labels)


def generate_rows(specs: Sequence[InputSpec], most: int = _GENERATED_ROWS) -> Rows:
    """Seeded random rows that the model accepts: `most` of them, or fewer if they are large."""
    shapes = [_concrete_shape(spec) for spec in specs]
    row_bytes = sum(8 * math.prod(shape) for shape in shapes)
    if row_bytes > _LARGEST_ROW_BYTES:
        raise InputError(f"one row of the model's inputs, of shapes {shapes}, is too large to make")
    count = max(2, min(most, _GENERATED_BYTES // max(row_bytes, 1)))
    generator = np.random.default_rng(0)
    arrays = {
        spec.name: _values(spec, (count, *shape), generator).astype(spec.dtype, order="C")
        for spec, shape in zip(specs, shapes, strict=True)
    }
    return rows_of(specs, arrays)


def _concrete_shape(spec: InputSpec) -> tuple[int, ...]:
    rank = len(spec.row_shape)
    is_image = rank == 3 and (spec.dtype == "uint8" or np.dtype(spec.dtype).kind == "f")
    channels = _IMAGE_SIDE if spec.row_shape[-1:] in ((1,), (3,)) else _IMAGE_CHANNELS
    usual = (channels, _IMAGE_SIDE, _IMAGE_SIDE) if is_image else (_SEQUENCE_LENGTH,) * rank
    return tuple(
        default if size is None else size
        for size, default in zip(spec.row_shape, usual, strict=True)
    )


def _values(spec: InputSpec, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    name, kind = spec.name.lower(), np.dtype(spec.dtype).kind
    if kind == "b" or ("mask" in name and (kind != "f" or "attention" in name)):
        return np.ones(shape)
    if kind == "f":
        return generator.standard_normal(shape, np.float32)
    if "token_type" in name or "segment" in name:
        return np.zeros(shape)
    if "position" in name and len(shape) > 1:
        return np.broadcast_to(np.arange(shape[-1]) % (spec.id_limit or shape[-1]), shape)
    # Where no table bounds the values, 0 and 1 are the likeliest to be valid.
    return generator.integers(0, spec.id_limit or (256 if spec.dtype == "uint8" else 2), shape)


def check_batch_fits(rows: Rows, batch_size: int) -> None:
    size = batch_size * sum(array[:1].nbytes for array in rows.arrays.values())
    if size > _MAX_BATCH_BYTES:
        raise InputError(
            f"a batch of {batch_size} rows takes {size / 2**30:.1f} GiB in every worker, "
            f"and the limit is {_MAX_BATCH_BYTES // 2**30} GiB"
        )
