"""Where each layer's tensors lie in a model file."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensortach.base.errors import InputError
from tensortach.mlp.model_file.header import Entry

DTYPES = {"F32": "<f4", "F16": "<f2", "I8": "i1"}
_MAX_WIDTH = 1 << 28


class StoredLayer(NamedTuple):
    weights: Entry
    bias: Entry
    scale: Entry | None


def tensor_name(index: int, part: str) -> str:
    return f"layers.{index}.{part}"


def find_tensors(
    tensors: Sequence[tuple[str, Entry]], data_bytes: int, count: int
) -> list[StoredLayer]:
    """`count` layers whose shapes chain, and whose tensors fill `data_bytes` exactly."""
    known = {tensor_name(index, part) for index in range(count) for part in StoredLayer._fields}
    entries: dict[str, Entry] = {}
    for name, entry in tensors:
        if name not in known:
            raise InputError(f"the tensor {name[:40]!r} belongs to none of its layers")
        if name in entries:
            raise InputError(f"it has the tensor {name!r} twice")
        entries[name] = entry
    layers: list[StoredLayer] = []
    for index in range(count):
        layers.append(_layer(entries, index, layers[-1].bias.shape[0] if layers else None))
    _check_cover(sorted((entry.begin, entry.end) for entry in entries.values()), data_bytes)
    return layers


def _layer(entries: dict[str, Entry], index: int, given: int | None) -> StoredLayer:
    weights = _weights(entries, tensor_name(index, "weights"))
    inputs, outputs = weights.shape
    if given not in (None, inputs):
        raise InputError(
            f"layer {index} takes {inputs} inputs, but the layer before it gives {given}"
        )
    bias = _row(entries, tensor_name(index, "bias"), outputs)
    scale_name = tensor_name(index, "scale")
    if weights.dtype == "I8":
        return StoredLayer(weights, bias, _row(entries, scale_name, outputs))
    if scale_name in entries:
        raise InputError(f"{scale_name} is only for weights of I8")
    return StoredLayer(weights, bias, None)


def _weights(entries: dict[str, Entry], name: str) -> Entry:
    if name not in entries:
        raise InputError(f"{name} is missing")
    dtype, shape, begin, end = entries[name]
    if dtype not in DTYPES:
        raise InputError(f"{name} is {' '.join(dtype[:40].split())}, not F32, F16 or I8")
    if len(shape) != 2 or not all(1 <= length <= _MAX_WIDTH for length in shape):
        raise InputError(f"{name} must have two axes, of 1 to 2^28")
    if end - begin != shape[0] * shape[1] * np.dtype(DTYPES[dtype]).itemsize:
        raise InputError(f"the offsets of {name} do not fit its shape")
    return entries[name]


def _row(entries: dict[str, Entry], name: str, outputs: int) -> Entry:
    entry = entries.get(name)
    if entry is None or entry != Entry("F32", (outputs,), entry.begin, entry.begin + 4 * outputs):
        raise InputError(f"{name} must be {outputs} values of F32")
    return entry


def _check_cover(ranges: Sequence[tuple[int, int]], data_bytes: int) -> None:
    covered = 0
    for begin, end in ranges:
        if begin != covered:
            raise InputError("its tensors overlap or leave a gap")
        covered = end
    if covered > data_bytes:
        raise InputError(f"it is cut off, {covered - data_bytes} bytes short")
    if covered < data_bytes:
        raise InputError(f"{data_bytes - covered} bytes follow its last tensor")
