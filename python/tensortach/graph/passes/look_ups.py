"""Turns the product of a one-hot matrix into a look-up of the weights' rows."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tensortach.graph.builder import Builder
from tensortach.graph.ir import Op, Value
from tensortach.graph.passes.rewriting import rewrite


def recognize_look_ups(b: Builder, results: Sequence[Value]) -> list[Value]:
    def rule(op: Op, _: Counter[Value]) -> Value | None:
        if op.kind != "dense" or op.options[1] != 1 or op.inputs[1]:
            return None
        weights, bias, scale = op.weights
        if scale or not (ids := _ids_of_one_hot(b, op.operands[0])):
            return None
        assert weights is not None
        assert weights.data is not None
        # An id that matches no column leaves a row of zeros, so it gets a last row of its own.
        count = len(weights.data)
        rows = b.constant(np.pad(weights.data.astype(np.float32), ((0, 1), (0, 0))))
        table = b.activation(b.add(rows, bias) if bias else rows, op.options[0])
        is_negative = b.elementwise("less", ids, 0)
        ids = b.elementwise("where", is_negative, count, b.elementwise("min", ids, count))
        return b.gather(table, ids)

    return rewrite(b, results, rule)


def _ids_of_one_hot(b: Builder, x: Value) -> Value | None:
    """The ids, if `x` is 1 where `ids[..., None] == [0, 1, 2, ...]`, and 0 elsewhere."""
    is_equal = x.operands_of("to_float32")
    match x.operands_of("where"):
        case (condition, on, off) if (on.scalar, off.scalar) == (1, 0):
            is_equal = (condition,)
    operands = is_equal[0].operands_of("equal") if is_equal else ()
    for ids, columns in (operands, operands[::-1]) if operands else ():
        data = columns.constant
        if data is None or ids.dtype not in ("int32", "int64") or ids.shape != (*x.shape[:-1], 1):
            continue
        if data.size == x.shape[-1] and np.array_equal(data.ravel(), np.arange(data.shape[-1])):
            return b.transpose(ids, range(ids.rank - 1))
    return None
