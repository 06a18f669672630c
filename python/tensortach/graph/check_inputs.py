"""Makes up the inputs on which an import is compared with its source."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tensortach.backend.program import Program
from tensortach.backend.signature import Slot, source_inputs
from tensortach.base.arrays import Array

Feed = dict[str, Array]


def feeds_at(
    program: Program, shapes: Sequence[tuple[int, ...]], sample: Mapping[str, Array] | None
) -> Iterator[Feed]:
    """Feeds of these shapes: first the most telling, then ones that more models accept."""
    random = np.random.default_rng(0)
    slots = list(zip(source_inputs(program), shapes, strict=True))
    if sample is not None:
        plain = {
            slot.name: resized(sample[slot.name], shape).astype(slot.dtype) for slot, shape in slots
        }
        # A sample of zeros would hide most faults.
        yield {name: _varied(name, plain[name], sample[name], random) for name in plain}
        yield plain
        return
    tables = table_lengths(program)
    # Nearly equal integers can leave a norm with no variance, so that rounding decides its result.
    for high in (100, 3):
        yield {
            slot.name: _random(slot, shape, tables.get(slot.name), high, random)
            for slot, shape in slots
        }
    for whole_number in (1, 0):
        yield {slot.name: _mild(slot, shape, whole_number, random) for slot, shape in slots}


def resized(array: Array, shape: Sequence[int]) -> Array:
    """A copy that is cut or repeated along each axis."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    places = [np.arange(new) % old for new, old in zip(shape, array.shape, strict=True)]
    return np.array(array[np.ix_(*places)])


def _varied(name: str, array: Array, sample: Array, random: np.random.Generator) -> Array:
    if array.dtype.kind != "f" or "mask" in name.lower() or not array.size:
        return array
    # Each feature at its own scale, where several rows show that.
    is_table = sample.ndim == 2 and len(sample) > 1 and sample.shape[1] == array.shape[1]
    spread = sample.std(axis=0 if is_table else None)
    noise = np.where(spread > 0, spread, 1) * random.standard_normal(array.shape)
    return np.asarray(array + noise, array.dtype)


def _random(
    slot: Slot,
    shape: tuple[int, ...],
    table_length: int | None,
    high: int,
    random: np.random.Generator,
) -> Array:
    if "mask" in slot.name.lower():
        mask = np.ones(shape, slot.dtype)
        if shape and shape[-1] > 1 and mask.size:
            mask.flat[-1] = 0
        return mask
    kind = np.dtype(slot.dtype).kind
    if kind == "f":
        return np.asarray(random.standard_normal(shape), slot.dtype)
    # Zero is left out of other integers, since one of them may be a divisor.
    low, high = (0, 2) if kind == "b" else (0, table_length) if table_length else (1, high)
    return np.asarray(random.integers(low, high, shape), slot.dtype)


def _mild(
    slot: Slot, shape: tuple[int, ...], whole_number: int, random: np.random.Generator
) -> Array:
    """Floats that a logarithm or a root takes, and integers that any table does."""
    if np.dtype(slot.dtype).kind == "f":
        return np.asarray(random.uniform(0.1, 1, shape), slot.dtype)
    return np.full(shape, whole_number, slot.dtype)


def table_lengths(program: Program) -> dict[str, int]:
    """For each input that indexes a table, the shortest such table's length."""
    names = {tensor: name for name, tensor in program.inputs}
    lengths: dict[str, int] = {}
    for node in program.nodes:
        if node.kind == "gather" and (table := node.inputs[0]):
            indices = node.inputs[1:]
            for index, length in zip(indices, table.shape[-len(indices) :], strict=True):
                if index and index.tensor in names and isinstance(length, int):
                    name = names[index.tensor]
                    lengths[name] = min(length, lengths.get(name, length))
    return lengths
