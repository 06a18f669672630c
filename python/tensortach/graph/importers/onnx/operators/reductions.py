"""Reductions and running sums."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from tensortach.base.errors import UnsupportedModelError
from tensortach.graph.builder import Builder
from tensortach.graph.importers.onnx.node import Entry, Node, from_the_front
from tensortach.graph.ir import Value

# A product is a chain of multiplications, which serves the shape arithmetic that exporters write.
_MAX_FACTORS = 64


def _reduction(compute: Callable[[Builder, Value, list[int]], Value], n: Node) -> Value:
    x, axes = n[0], n.integers(1, "axes")
    keep, none_means_none = n.flag("keepdims", True), n.flag("noop_with_empty_axes")
    axes = from_the_front(axes or ([] if none_means_none else range(x.rank)), x.rank)
    y = compute(n.b, x, axes)
    return n.b.transpose(y, [axis for axis in range(x.rank) if keep or axis not in axes])


def _plain(how: str, b: Builder, x: Value, axes: list[int]) -> Value:
    if not any(x.shape[axis] == 0 for axis in axes):
        return b.reduce(x, how, axes)
    lowest, highest = -math.inf, math.inf
    if x.dtype != "float32":
        lowest, highest = (
            (0, 1) if x.dtype == "bool" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        )
    empty = {"sum": 0, "mean": math.nan, "max": lowest, "min": highest}[how]
    return b.full([1 if axis in axes else n for axis, n in enumerate(x.shape)], empty, x.dtype)


def _sum_of_squares(b: Builder, x: Value, axes: list[int]) -> Value:
    return _plain("sum", b, b.mul(x, x), axes)


def _l2(b: Builder, x: Value, axes: list[int]) -> Value:
    return b.cast(b.elementwise("sqrt", b.cast(_sum_of_squares(b, x, axes), "float32")), x.dtype)


def _log_sum_exp(b: Builder, x: Value, axes: list[int]) -> Value:
    top = _plain("max", b, x, axes)
    top = b.elementwise("where", b.elementwise("less", b.elementwise("abs", top), math.inf), top, 0)
    total = _plain("sum", b, b.elementwise("exp", b.sub(x, top)), axes)
    return b.add(b.elementwise("log", total), top)


def _product(b: Builder, x: Value, axes: list[int]) -> Value:
    for axis in axes:
        count = x.shape[axis]
        if not isinstance(count, int) or count > _MAX_FACTORS:
            raise UnsupportedModelError(f"it has {count} factors, and the limit is {_MAX_FACTORS}")
        one = b.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), 1, x.dtype)
        x = reduce(b.mul, [b.slice(x, axis, index, 1) for index in range(count)], one)
    return x


def _arg(how: str, n: Node) -> Value:
    how = f"last_{how}" if n.flag("select_last_index") else how
    return n.b.reduce(n[0], how, [n.axis(n[0].rank, 0)], n.flag("keepdims", True))


def _cumsum(n: Node) -> Value:
    b, x = n.b, n[0]
    (axis,) = from_the_front(n.integers(1, "axis") or [], x.rank)
    length, is_reversed = x.shape[axis], n.flag("reverse")
    if is_reversed:
        x = b.slice(x, axis, length - 1, length, -1)
    if n.flag("exclusive"):
        zero = b.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), 0, x.dtype)
        x = b.slice(b.concat([zero, x], axis), axis, 0, length)
    y = b.cumsum(x, axis)
    return b.slice(y, axis, length - 1, length, -1) if is_reversed else y


OPERATORS: dict[str, Entry] = {
    **{
        f"Reduce{how.title()}": partial(_reduction, partial(_plain, how))
        for how in ("sum", "mean", "max", "min")
    },
    "ArgMax": partial(_arg, "argmax"),
    "ArgMin": partial(_arg, "argmin"),
    "CumSum": _cumsum,
    "ReduceL2": partial(_reduction, _l2),
    "ReduceLogSumExp": partial(_reduction, _log_sum_exp),
    "ReduceProd": partial(_reduction, _product),
    "ReduceSumSquare": partial(_reduction, _sum_of_squares),
}
