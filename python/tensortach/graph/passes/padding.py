"""Proves that no output depends on padded tokens, so that the engine may leave them out.

The proof follows each value through the graph. It shows that running one sample alone, cut off
after its last token, would give the same values on the positions that remain.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensortach.graph import sizes
from tensortach.graph.builder import Builder
from tensortach.graph.builder.arithmetic import COMPUTED_TYPES
from tensortach.graph.ir import Op, Value, ops_in_order
from tensortach.graph.sizes import Dim

# A key whose bias is this much below another's gets a weight of exactly 0. BERT uses -10,000.
_HIDING_BIAS = -9000
# A position bias within this cannot bring such a key back.
_SMALL_BIAS = 500
_KEY_AXIS = 2


class _Masked(NamedTuple):
    """What a value is where the mask is 0, and where it is 1 if that is known.

    The mask's positions lie along `axis`. A value that is one number everywhere has none.
    """

    axis: int | None
    padded: float
    real: float | None


def find_padding_mask(b: Builder, results: Sequence[Value]) -> str | None:
    """The input of shape (batch, length) whose trailing zeros mark tokens that nothing reads."""
    ops = ops_in_order(results)
    if not any(op.kind == "attention" for op in ops):
        return None
    for name, mask in b.inputs.items():
        if (
            mask.rank == 2
            and mask.dtype in COMPUTED_TYPES
            and _Proof(b, mask).holds(b.inputs, ops, results)
        ):
            return name
    return None


class _Proof:
    def __init__(self, b: Builder, mask: Value) -> None:
        self._b = b
        self._batch, self._length = mask.shape
        self._free = sizes.axes_of(self._batch) | sizes.axes_of(self._length)
        self._masked = {mask: _Masked(1, 0, 1)}

    def holds(
        self, inputs: Mapping[str, Value], ops: Sequence[Op], results: Sequence[Value]
    ) -> bool:
        batch, length = self._batch, self._length
        if batch == length or not sizes.axis_name(length):
            return False
        if batch != 1 and not sizes.axis_name(batch):
            return False
        shapes = [
            (x.shape[:1] + x.shape[2:]) if x.shape[1:2] == (length,) else x.shape
            for x in inputs.values()
        ]
        for shape in (*shapes, *(y.shape for y in results)):
            if shape[:1] != (batch,) or sizes.static(shape[1:]) is None:
                return False
        if any(y.data is not None for y in results):
            return False
        for op in ops:
            if not (self._has_plain_sizes(op) and self._is_unchanged(op)):
                return False
            if masked := self._follow_mask(op):
                self._masked[op.outputs[0]] = masked
        return True

    def _is_cut(self, size: Dim) -> bool:
        return bool(sizes.axes_of(size) & self._free)

    def _is_batch(self, size: Dim) -> bool:
        return size == self._batch and size != 1

    def _has_plain_sizes(self, op: Op) -> bool:
        """Whether no formula of the two axes is an axis, and neither of their sizes is a value."""
        for value in (*op.operands, *op.outputs):
            if any(self._is_cut(n) and n not in (self._batch, self._length) for n in value.shape):
                return False
            if sum(map(self._is_batch, value.shape)) > 1:
                return False
            data = value.data if value.constant is None else None
            if data is not None and any(map(self._is_cut, data.flat)):
                return False
        return True

    def _is_unchanged(self, op: Op) -> bool:
        """Whether the operation mixes no samples, and reads no padded position into another."""
        y, operands = op.outputs[0], op.operands
        if op.kind in ("elementwise", "dense", "depthwise"):
            return True
        if op.kind == "view":
            return self._keeps_positions(op)
        if op.kind == "reshape":
            return self._cut_axes(y) == self._cut_axes(operands[0])
        if op.kind == "range":
            return not self._is_batch(y.shape[0]) and not any(map(self._is_cut, op.options))
        if op.kind == "gather":
            return not any(map(self._is_cut, operands[0].shape[y.rank :]))
        if op.kind in ("norm", "softmax", "reduce", "cumsum"):
            x, is_sum = operands[0], op.kind == "reduce" and op.options[0] == "sum"
            return all(
                not self._is_cut(x.shape[axis])
                or (x.shape[axis] == self._length and op.kind == "cumsum")
                or (is_sum and self._is_zero_at_padding(x, axis))
                for axis in op.options[-1]
            )
        if op.kind == "matmul":
            a, other = operands
            is_masked = self._is_zero_at_padding(a, a.rank - 1)
            is_masked |= self._is_zero_at_padding(other, other.rank - 2)
            return not self._is_cut(a.shape[-1]) or is_masked
        if op.kind == "attention":
            return self._hides_padded_keys(op)
        return not any(self._is_cut(size) for x in (*operands, y) for size in x.shape)

    def _cut_axes(self, x: Value) -> list[tuple[Dim, Dim]]:
        """Each batch or length axis, with the number of elements before it."""
        return [(n, sizes.product(x.shape[:i])) for i, n in enumerate(x.shape) if self._is_cut(n)]

    def _keeps_positions(self, op: Op) -> bool:
        index, source = op.options[0], op.operands[0].shape
        if any(map(self._is_cut, (*index.start, *(n for step in index.steps for n in step)))):
            return False
        for axis, size in enumerate(source):
            moves = [(n, step[axis]) for n, step in zip(index.shape, index.steps, strict=True)]
            moves = [move for move in moves if move[1] != 0]
            if not self._is_cut(size):
                is_fine = not any(self._is_batch(n) for n, _ in moves)
            else:
                is_first_token = not moves and size == self._length
                is_fine = index.start[axis] == 0 and (moves == [(size, 1)] or is_first_token)
            if not is_fine:
                return False
        return True

    def _hides_padded_keys(self, op: Op) -> bool:
        q, k, _, bias, padding = op.inputs
        assert q is not None
        assert k is not None
        if any(map(self._is_batch, q.shape[1:])) or self._is_cut(q.shape[-1]):
            return False
        if not self._is_cut(k.shape[_KEY_AXIS]):
            return True
        if padding and self._masked.get(padding) == (1, 1, 0):
            return True
        axis, padded, real = (bias and self._masked.get(bias)) or (None, 0, None)
        # Under a causal mask, a query may see padded keys alone.
        is_hidden = real is not None and abs(real) <= _SMALL_BIAS and padded <= _HIDING_BIAS
        return axis == _KEY_AXIS + 1 and is_hidden and not op.options[0]

    def _is_zero_at_padding(self, x: Value, axis: int) -> bool:
        return x in self._masked and self._masked[x][:2] == (axis, 0)

    def _known(self, x: Value) -> _Masked | None:
        return _Masked(None, x.scalar, x.scalar) if x.scalar is not None else self._masked.get(x)

    def _follow_mask(self, op: Op) -> _Masked | None:
        y, known = op.outputs[0], [self._known(x) for x in op.operands]
        if op.kind in ("view", "reshape") and (source := known[0]):
            if source.axis is None:
                return source
            if op.kind == "view":
                moves = [axis for axis, step in enumerate(op.options[0].steps) if step[source.axis]]
            else:
                moves = [axis for axis, size in enumerate(y.shape) if size == self._length]
            return source._replace(axis=moves[0]) if len(moves) == 1 else None
        masks = [each for each in known if each and each.axis is not None]
        if op.kind != "elementwise" or len({mask.axis for mask in masks}) != 1:
            return None
        mask, operation = masks[0], op.options[0]
        if all(each and each.real is not None for each in known):
            padded, real = (self._computed(op, [e[i] for e in known if e]) for i in (1, 2))
            return _Masked(mask.axis, padded, real)
        if operation == "mul" and mask.padded == 0:
            return _Masked(mask.axis, 0, None)
        is_biased = operation == "add" and any(map(_is_small, op.operands))
        if is_biased and mask.real is not None and mask.padded <= _HIDING_BIAS - _SMALL_BIAS:
            return _Masked(mask.axis, mask.padded + _SMALL_BIAS, abs(mask.real) + _SMALL_BIAS)
        return None

    def _computed(self, op: Op, numbers: Sequence[float | None]) -> float:
        pairs = zip(op.operands, numbers, strict=True)
        constants = [self._b.constant(number or 0, x.dtype) for x, number in pairs]
        result = self._b.elementwise(op.options[0], *constants).scalar
        assert result is not None
        return result


def _is_small(x: Value) -> bool:
    """Whether all values come from a constant table of small numbers."""
    while op := x.made_by("view", "reshape", "gather"):
        x = op.operands[0]
    return x.constant is not None and bool((np.abs(x.constant) <= _SMALL_BIAS).all())
