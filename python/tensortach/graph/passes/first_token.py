"""Computes only the first position of a value where no other is read.

A classifier reads an encoder's first token, so its last layer needs the other tokens only as keys
and values.
"""

from collections.abc import Sequence

from tensortach.graph import sizes
from tensortach.graph.builder import Builder
from tensortach.graph.ir import Op, Value, ops_in_order
from tensortach.graph.passes.rewriting import rebuild

_QUERY_AXIS = 2


def compute_first_only(b: Builder, results: Sequence[Value]) -> list[Value]:
    ops = ops_in_order(results)
    # For each value, the axes on which all its readers take index 0 alone.
    unread: dict[Value, set[int]] = {value: set() for value in results}
    narrowed: dict[Op, tuple[int, list[int | None]]] = {}
    for op in reversed(ops):
        for axis in sorted(unread.get(op.outputs[0], ())):
            if (axes := _operand_axes(op, axis)) is not None:
                narrowed[op] = axis, axes
                break
        for position, value in enumerate(op.inputs):
            if value:
                own = _unread_axes(op, position, narrowed.get(op))
                unread[value] = unread.get(value, own) & own
    if not narrowed:
        return list(results)

    new: dict[Value, Value] = {}
    for op in ops:
        b.name = op.name
        inputs = [value and new.get(value, value) for value in op.inputs]
        if op not in narrowed:
            new.update(zip(op.outputs, rebuild(b, op, inputs), strict=True))
            continue
        y, (axis, axes) = op.outputs[0], narrowed[op]
        shape = (*y.shape[:axis], 1, *y.shape[axis + 1 :])
        inputs = [
            x if x is None or own is None else b.slice(x, own, 0, 1)
            for x, own in zip(inputs, axes, strict=True)
        ]
        if op.kind == "view" and inputs[0]:
            first = b.view(inputs[0], op.options[0].sliced(axis, 0, 1))
        else:
            (first,) = b.emit(op.kind, inputs, [(y.dtype, shape)], op.options, op.weights)
        # Its readers take index 0, so they cannot tell this from the whole value.
        new[y] = b.broadcast(first, y.shape)
    return [new.get(value, value) for value in results]


def _operand_axes(op: Op, axis: int) -> list[int | None] | None:
    """The axis of each input that goes with this one, if each index along it is computed alone."""
    y = op.outputs[0]
    if op.kind == "view":
        return [None]
    if op.kind == "elementwise":
        return [axis] * len(op.inputs)
    if op.kind == "dense" and axis < y.rank - 1:
        return [axis, axis]
    if op.kind in ("norm", "softmax", "reduce") and axis not in op.options[-1]:
        return [axis]
    if op.kind == "attention" and axis == _QUERY_AXIS:
        return [axis, None, None, axis, None]
    if op.kind == "reshape":
        shape, before = op.operands[0].shape, sizes.product(y.shape[:axis])
        for own, size in enumerate(shape):
            if size == y.shape[axis] and sizes.product(shape[:own]) == before:
                return [own]
    return None


def _unread_axes(op: Op, position: int, narrowed: tuple[int, list[int | None]] | None) -> set[int]:
    x = op.inputs[position]
    assert x is not None
    if op.kind == "view":
        index = op.options[0].sliced(narrowed[0], 0, 1) if narrowed else op.options[0]
        axes = {axis for axis in range(x.rank) if index.reach(axis) == (0, 0)}
    else:
        axes = {own} if narrowed and (own := narrowed[1][position]) is not None else set()
    # An axis that may be empty has no first position.
    return {axis for axis in axes if x.shape[axis] not in (0, 1)}
