"""Recognizes layer norms, RMS norms and softmaxes that are spelled out as reductions."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tensortach.graph.builder import Builder
from tensortach.graph.ir import Op, Value
from tensortach.graph.passes.rewriting import rewrite


def recognize_norms(b: Builder, results: Sequence[Value]) -> list[Value]:
    def rule(op: Op, _: Counter[Value]) -> Value | None:
        y = op.outputs[0]
        if op.kind != "elementwise" or y.dtype != "float32":
            return None
        for x, divisor in _quotients(y):
            if better := _norm(b, x, divisor) or _softmax(b, x, divisor):
                return better
        return _keras_norm(b, y)

    return rewrite(b, results, rule)


def _either_order(value: Value, operation: str) -> list[tuple[Value, ...]]:
    operands = value.operands_of(operation)
    return [operands, operands[::-1]] if operands else []


def _quotients(y: Value) -> Iterator[tuple[Value, Value]]:
    """Each way to read `y` as a quotient."""
    if operands := y.operands_of("div"):
        yield operands[0], operands[1]
    for x, factor in _either_order(y, "mul"):
        if (operands := factor.operands_of("div")) and operands[0].scalar == 1:
            yield x, operands[1]


def _reduction(value: Value, how: str) -> tuple[Value, tuple[int, ...]] | tuple[None, tuple[()]]:
    op = value.made_by("reduce")
    return (op.operands[0], op.options[1]) if op and op.options[0] == how else (None, ())


def _without(x: Value, how: str, axes: tuple[int, ...]) -> Value | None:
    """The value that `x` is, less its own mean or maximum over these axes."""
    operands = x.operands_of("sub")
    return operands[0] if operands and _reduction(operands[1], how) == (operands[0], axes) else None


def _root_mean_square(divisor: Value) -> tuple[Value, tuple[int, ...], float] | None:
    """The squares, their axes and epsilon, in `sqrt(mean(squares) + epsilon)`."""
    for inner in divisor.operands_of("sqrt"):
        mean, epsilon = inner.operands_of("add") or (inner, None)
        squares, axes = _reduction(mean, "mean")
        if squares and (number := epsilon.scalar if epsilon else 0.0) is not None and number >= 0:
            return squares, axes, number
    return None


def _norm(b: Builder, x: Value, divisor: Value) -> Value | None:
    if not (found := _root_mean_square(divisor)) or found[0] is not b.mul(x, x):
        return None
    _, axes, epsilon = found
    source = _without(x, "mean", axes)
    return b.normalize(source or x, axes, epsilon, "layer" if source else "rms")


def _softmax(b: Builder, powers: Value, divisor: Value) -> Value | None:
    summed, axes = _reduction(divisor, "sum")
    if summed is not powers or not (operands := powers.operands_of("exp")):
        return None
    return b.softmax(_without(operands[0], "max", axes) or operands[0], axes)


def _keras_norm(b: Builder, y: Value) -> Value | None:
    """`x * gain + (bias - mean * gain)`, where the gain is `weight / sqrt(variance + epsilon)`."""
    for scaled, shift in _either_order(y, "add"):
        for x, gain in _either_order(scaled, "mul"):
            for weight, divisor in _quotients(gain):
                if not (found := _root_mean_square(divisor)) or found[0].shape != x.shape:
                    continue
                mean = b.reduce(x, "mean", found[1])
                terms, normal = shift.operands_of("sub"), _norm(b, b.sub(x, mean), divisor)
                if normal and terms and (mean, gain) in _either_order(terms[1], "mul"):
                    return b.add(b.mul(normal, weight), terms[0])
    return None
