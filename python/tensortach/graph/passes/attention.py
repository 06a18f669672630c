"""Recognizes `softmax(scale * q @ k.T + bias) @ v`, with additive or boolean masks."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from tensortach.graph.builder import Builder
from tensortach.graph.ir import Op, Value
from tensortach.graph.passes.rewriting import rewrite

# Adding a score to a number this low leaves the number, so it can be added in place of selected.
_SWALLOWS_A_SCORE = -1e30
_MAX_STEPS_AFTER_THE_PRODUCT = 6


class _Scores(NamedTuple):
    """`scale * q @ k.T + bias`."""

    product: Op
    scale: float
    bias: Value | None


def recognize_attention(b: Builder, results: Sequence[Value]) -> list[Value]:
    def rule(op: Op, _: Counter[Value]) -> Value | None:
        if op.kind != "matmul" or op.outputs[0].rank not in (3, 4):
            return None
        weights, v = op.operands
        shares, guard = _without_guard(weights)
        softmax = shares.made_by("softmax")
        if not softmax or softmax.options != ("plain", (weights.rank - 1,)):
            return None
        if not (scores := _scores(b, softmax.operands[0], _MAX_STEPS_AFTER_THE_PRODUCT)):
            return None
        if guard and not _marks_queries_without_keys(b, guard, shares, scores.bias):
            return None
        order = [0, None, 1, 2] if weights.rank == 3 else [0, 1, 2, 3]
        (q, q_scale), (k, k_scale) = (_unscaled(b, x) for x in scores.product.operands)
        q, k, v = (b.transpose(x, order) for x in (q, b.move_axis(k, -1, -2), v))
        bias = scores.bias and b.transpose(scores.bias, order)
        y = b.attention(q, k, v, scores.scale * q_scale * k_scale, bias=bias)
        return b.transpose(y, [0, 2, 3]) if weights.rank == 3 else y

    return rewrite(b, results, rule)


def _unscaled(b: Builder, x: Value) -> tuple[Value, float]:
    """A value and a positive factor whose product is `x`."""
    source, order = b.untransposed(x)
    match source.operands_of("mul"):
        case (inner, factor) if factor.scalar and 0 < factor.scalar < math.inf:
            return b.transpose(inner, order), factor.scalar
    return x, 1.0


def _without_guard(weights: Value) -> tuple[Value, Value | None]:
    """The shares and the test in `where(test, 0, shares)`, or `weights` and no test."""
    match weights.operands_of("where"):
        case (test, zero, shares) if zero.scalar == 0 and shares.shape == weights.shape:
            return shares, test
    return weights, None


def _marks_queries_without_keys(b: Builder, test: Value, shares: Value, bias: Value | None) -> bool:
    """torch tests for NaN, and ONNX's Attention for a largest bias of minus infinity."""
    if test.operands_of("is_nan") == (shares,):
        return True
    if test.constant is not None and not test.constant.any():
        return True
    if bias is None:
        match _viewed(test).operands_of("equal"):
            case (largest, lowest) if lowest.scalar == -math.inf:
                op = _viewed(largest).made_by("reduce")
                return op is not None and _viewed(op.operands[0]).scalar == 0
        return False
    bias, test = b.aligned(bias, shares.shape), b.broadcast(test, shares.shape)
    # The source may have broadcast the bias along any axes. The builder gives equal values once.
    for shape in product(*({*pair} for pair in zip(bias.shape, shares.shape, strict=True))):
        largest = b.reduce(b.broadcast(bias, shape), "max", [-1])
        if b.broadcast(b.elementwise("equal", largest, -math.inf), shares.shape) is test:
            return True
    return False


def _viewed(x: Value) -> Value:
    return op.operands[0] if (op := x.made_by("view")) else x


def _scores(b: Builder, x: Value, depth: int) -> _Scores | None:
    if op := x.made_by("matmul"):
        return _Scores(op, 1.0, None)
    if not depth or not (op := x.made_by("elementwise")):
        return None
    operation, operands = op.options[0], op.operands
    for position, operand in enumerate(operands):
        others = [*operands[:position], *operands[position + 1 :]]
        if operand.shape != x.shape or not (inner := _scores(b, operand, depth - 1)):
            continue
        number = others[-1].scalar if others else None
        if operation in ("mul", "div") and position == 0 and number and not inner.bias:
            scale = inner.scale * number if operation == "mul" else inner.scale / number
            return inner._replace(scale=scale) if 0 < scale < math.inf else None
        if operation == "add":
            bias = others[0]
        elif operation == "where" and position and number and number <= _SWALLOWS_A_SCORE:
            kept, dropped = inner.bias or 0.0, others[1]
            choices = (kept, dropped) if position == 1 else (dropped, kept)
            return inner._replace(bias=b.elementwise("where", others[0], *choices))
        else:
            return None
        return inner._replace(bias=b.add(inner.bias, bias) if inner.bias else bias)
    return None
