"""Recognizes ReLU6 and hard-swish, which exporters spell with clips."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tensortach.graph.builder import Builder
from tensortach.graph.ir import Op, Value
from tensortach.graph.passes.rewriting import rewrite

# A sixth is rounded to float32.
_TOLERANCE = 1e-6
_MAX_STEPS = 4


class _Ramp(NamedTuple):
    """`slope * z + shift`. With a `top`, that is clipped to lie between 0 and the top."""

    slope: float
    shift: float
    top: float | None = None


def recognize_ramps(b: Builder, results: Sequence[Value]) -> list[Value]:
    def rule(op: Op, _: Counter[Value]) -> Value | None:
        y = op.outputs[0]
        if op.kind != "elementwise" or y.dtype != "float32":
            return None
        if (clip := _clipped(y)) and clip[1] == 6:
            return b.elementwise("relu6", clip[0])
        for z, gate in (op.operands, op.operands[::-1]) if y.operands_of("mul") else ():
            slope, shift, top = _ramp(gate, z, _MAX_STEPS) or _Ramp(0, 0)
            if top and _close(shift, 3 * slope) and _close(top, 6 * slope):
                return _times(b, b.elementwise("hard_swish", z), top)
        # The division by 6 may come after the product.
        if (outer := _scaled(y)) and (inner := _scaled(outer[0])):
            is_swish = inner[0].operands_of("hard_swish")
            return _times(b, inner[0], inner[1] * outer[1]) if is_swish else None
        return None

    return rewrite(b, results, rule)


def _ramp(x: Value, z: Value, steps: int) -> _Ramp | None:
    """`x` as a function of `z`, if at most `steps` operations of these kinds lie between them."""
    if x is z:
        return _Ramp(1, 0)
    if not steps:
        return None
    if (scaled := _scaled(x)) and scaled[1] > 0 and (ramp := _ramp(scaled[0], z, steps - 1)):
        factor = scaled[1]
        return _Ramp(ramp.slope * factor, ramp.shift * factor, ramp.top and ramp.top * factor)
    if (clip := _clipped(x)) and (ramp := _ramp(clip[0], z, steps - 1)):
        return None if ramp.top else ramp._replace(top=clip[1])
    match x.operands_of("add"):
        case (inner, number) if number.scalar and (ramp := _ramp(inner, z, steps - 1)):
            return None if ramp.top else ramp._replace(shift=ramp.shift + number.scalar)
    return None


def _clipped(x: Value) -> tuple[Value, float] | None:
    """The value that `x` clips to lie between 0 and a positive top, and that top."""
    if inner := x.operands_of("relu6"):
        return inner[0], 6
    match x.operands_of("min"):
        case (lower, top) if top.scalar and top.scalar > 0 and lower.operands_of("relu"):
            return lower.operands_of("relu")[0], top.scalar
    # tf2onnx and Keras take the minimum first.
    match (upper := x.operands_of("relu")) and upper[0].operands_of("min"):
        case (source, top) if top.scalar and top.scalar > 0:
            return source, top.scalar
    return None


def _scaled(x: Value) -> tuple[Value, float] | None:
    """The value that `x` is a multiple of, and the factor."""
    match x.operands_of("mul") or x.operands_of("div"):
        case (inner, number) if number.scalar:
            return inner, number.scalar if x.operands_of("mul") else 1 / number.scalar
    return None


def _times(b: Builder, x: Value, factor: float) -> Value:
    return x if _close(factor, 1) else b.mul(x, factor)


def _close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=_TOLERANCE)
