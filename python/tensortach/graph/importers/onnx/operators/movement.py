"""Operators that show or place values without computing. Nearly all become views."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.graph import sizes
from tensortach.graph.builder import Builder
from tensortach.graph.importers.onnx.node import Entry, Node, from_the_front
from tensortach.graph.ir import Value
from tensortach.graph.sizes import Dim

# Exporters write "to the end" as the largest int32 or int64, or as 10**9.
_ENDLESS = 10**9


def _reshape(n: Node) -> Value:
    x, shape = n[0], n.sizes(1, "shape")
    if not n.flag("allowzero"):
        shape = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    return n.b.reshape(x, shape)


def _flatten(n: Node) -> Value:
    x, axis = n[0], n.attribute("axis", 1)
    if not -x.rank <= axis <= x.rank:
        raise InputError(f"it is malformed: its axis is {axis}, and its input has {x.rank}")
    return n.b.reshape(x, (sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])))


def _squeeze(n: Node) -> Value:
    x = n[0]
    axes = n.integers(1, "axes") or [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = from_the_front(axes, x.rank)
    for axis in axes:
        n.b.require_equal(x.shape[axis], 1, "a squeezed length and 1")
    return n.b.transpose(x, [axis for axis in range(x.rank) if axis not in axes])


def _unsqueeze(n: Node) -> Value:
    given = n.integers(1, "axes") or []
    rank = n[0].rank + len(given)
    added, old = from_the_front(given, rank), iter(range(n[0].rank))
    return n.b.transpose(n[0], [None if axis in added else next(old) for axis in range(rank)])


def _transpose(n: Node) -> Value:
    rank = n[0].rank
    order = from_the_front(n.attribute("perm", range(rank)[::-1]), rank)
    if len(order) != rank:
        raise InputError(f"it is malformed: {order} is not an order of {rank} axes")
    return n.b.transpose(n[0], order)


def _slice(n: Node) -> Value:
    b, x = n.b, n[0]
    starts = n.sizes(1, "start") if n.optional(1) else n.attribute("starts")
    ends = n.sizes(2, "end") if n.optional(2) else n.attribute("ends")
    axes = from_the_front(n.integers(3, "axes") or range(len(starts)), x.rank)
    steps = n.integers(4, "steps") or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis]
        if step > 0:
            first, last = _position(b, start, size, 0, size), _position(b, end, size, 0, size)
            span = last - first
        else:
            first = _position(b, start, size, 0, size - 1)
            span = first - _position(b, end, size, -1, size - 1)
        if size == 0:
            continue
        span = span if step > 0 and first == 0 else b.maximum(span, 0)
        length = (
            b.minimum(span, 1) if abs(step) >= _ENDLESS else (span + abs(step) - 1) // abs(step)
        )
        x = b.slice(x, axis, first, length, step if abs(step) < _ENDLESS else 1)
    return x


def _position(b: Builder, index: Dim, size: Dim, lowest: int, highest: Dim) -> Dim:
    """A bound of a slice, counted from the front and kept within the axis."""
    if isinstance(index, int) and abs(index) >= _ENDLESS and not isinstance(size, int):
        return highest if index > 0 else lowest
    if b.at_most(index, -1):
        return b.maximum(size + index, lowest)
    b.require(0, index, f"the slice's bound {index} must not be negative")
    return 0 if index == 0 and highest == size else b.minimum(index, highest)


def _split(n: Node) -> Sequence[Value]:
    b, x, count = n.b, n[0], len(n.wanted)
    axis = n.axis(x.rank, 0)
    lengths = n.sizes(1, "split") if n.optional(1) else n.attribute("split", None)
    n.choice("num_outputs", count)
    if not lengths:
        each = (x.shape[axis] + count - 1) // count
        lengths = [*[each] * (count - 1), x.shape[axis] - each * (count - 1)]
    for length in lengths:
        b.require(0, length, f"the part's length {length} must not be negative")
    starts: list[Dim] = [0, *accumulate(lengths)]
    b.require_equal(starts.pop(), x.shape[axis], "the sum of the parts and the axis")
    return [b.slice(x, axis, *part) for part in zip(starts, lengths, strict=True)]


def _expand(n: Node) -> Value:
    shape = n.sizes(1, "shape")
    for size in shape:
        n.b.require(0, size, f"the size {size} must not be negative")
    return n.b.broadcast(n[0], n.b.broadcast_shape(n[0].shape, tuple(shape)))


def _tile(n: Node) -> Value:
    b, x = n.b, n[0]
    repeats = n.sizes(1, "repeats")
    order: list[int | None] = []
    spread: list[Dim] = []
    for axis, (size, count) in enumerate(zip(x.shape, repeats, strict=True)):
        b.require(0, count, f"the count {count} must not be negative")
        order += [axis] if count == 1 else [None, axis]
        spread += [size] if count == 1 else [count, size]
    shape = [size * count for size, count in zip(x.shape, repeats, strict=True)]
    return b.reshape(b.broadcast(b.transpose(x, order), spread), shape)


def _pad(n: Node) -> Value:
    b, x = n.b, n[0]
    mode = n.choice("mode", "constant", "reflect", "edge", "wrap")
    amounts = n.sizes(1, "pads") if n.optional(1) else n.attribute("pads")
    fill = n.optional(2) or b.constant(n.attribute("value", 0), x.dtype)
    axes = from_the_front(n.integers(3, "axes") or range(x.rank), x.rank)
    before: list[Dim] = [0] * x.rank
    after: list[Dim] = [0] * x.rank
    cuts = []
    for axis, low, high in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        before[axis], after[axis] = b.maximum(low, 0), b.maximum(high, 0)
        if (before[axis], after[axis]) != (low, high):
            cuts.append((axis, before[axis] - low, after[axis] - high))
    if mode == "constant":
        return _cut(b, b.pad(x, before, after, b.reshape(fill, ())), cuts)
    x = _cut(b, x, cuts)
    for axis in axes:
        if before[axis] != 0 or after[axis] != 0:
            x = _pad_from_itself(b, x, axis, before[axis], after[axis], mode)
    return x


def _cut(b: Builder, x: Value, cuts: Sequence[tuple[int, Dim, Dim]]) -> Value:
    """Applies negative padding."""
    for axis, low, high in cuts:
        size = x.shape[axis]
        b.require(low + high, size, f"it cuts {low + high} values from an axis of {size}")
        x = b.slice(x, axis, low, size - low - high)
    return x


def _pad_from_itself(b: Builder, x: Value, axis: int, low: Dim, high: Dim, mode: str) -> Value:
    size = x.shape[axis]
    needed = {"edge": 1, "wrap": b.maximum(low, high), "reflect": b.maximum(low, high) + 1}[mode]
    if (fixed := sizes.static((size, low, high))) and fixed[0] > 0 and not b.at_most(needed, size):
        places = np.pad(np.arange(fixed[0]), fixed[1:], "wrap" if mode == "wrap" else "reflect")
        return b.gather(x, b.constant(places), axis)
    b.require(needed, size, f"the padded axis needs at least {needed} values, and has {size}")
    left, right, step = {
        "edge": (0, size - 1, 0),
        "wrap": (size - low, 0, 1),
        "reflect": (low, size - 2, -1),
    }[mode]
    return b.concat(
        [b.slice(x, axis, left, low, step), x, b.slice(x, axis, right, high, step)], axis
    )


def _dropout(n: Node) -> Sequence[Value]:
    n.ignore("ratio", "seed")
    is_training = n.optional(2) and n.constant(2, "training_mode").any()
    if is_training and not (n.optional(1) and n.constant(1, "ratio") == 0):
        raise UnsupportedModelError("it drops values at random: export the model in eval mode")
    return [n[0], n.b.full(n[0].shape, True, "bool" if n.opset >= 10 else n[0].dtype)]


OPERATORS: dict[str, Entry] = {
    "Concat": lambda n: n.b.concat(n.operands, n.axis(n[0].rank)),
    "Dropout": _dropout,
    "Expand": _expand,
    "Flatten": _flatten,
    "Identity": lambda n: n[0],
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
