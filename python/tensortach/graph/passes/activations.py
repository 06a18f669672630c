"""Recognizes SiLU and both GELUs, in whatever order an exporter spelled them out."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from tensortach.graph.builder import Builder
from tensortach.graph.ir import Op, Value, ops_in_order
from tensortach.graph.passes.rewriting import rewrite

_ZERO, _ONE, _Z = Polynomial([0.0]), Polynomial([1.0]), Polynomial([0.0, 1.0])
_GELU_TANH_ARGUMENT = math.sqrt(2 / math.pi) * (_Z + 0.044715 * _Z**3)
_GATES = ("erf", "tanh", "sigmoid")
# Exporters round their constants to float32, and people round them further.
_CONSTANT_TOLERANCE = 1e-4
_FLOAT32_ROUNDING = 2e-7


class _Form(NamedTuple):
    """`plain(z) + gain(z) * gate(argument(z))` for each element of z. A number has no z."""

    z: Value | None
    plain: Polynomial = _Z
    gain: Polynomial = _ZERO
    gate: str = ""
    argument: Polynomial = _ZERO


def recognize_activations(b: Builder, results: Sequence[Value]) -> list[Value]:
    if not any(
        op.kind == "elementwise" and op.options[0] in _GATES for op in ops_in_order(results)
    ):
        return list(results)
    forms: dict[Value, _Form] = {}

    def readings(value: Value) -> list[_Form]:
        if value.scalar is not None and math.isfinite(value.scalar):
            return [_Form(None, Polynomial([value.scalar]))]
        return [forms[value], _Form(value)] if value in forms else [_Form(value)]

    def rule(op: Op, _: Counter[Value]) -> Value | None:
        result = op.outputs[0]
        if op.kind != "elementwise" or result.dtype != "float32":
            return None
        options = (_apply(op.options[0], *args) for args in product(*map(readings, op.operands)))
        if (form := next(filter(None, options), None)) is None:
            return None
        better = _as_activation(b, form)
        # The form goes on, since a factor that is left over may cancel in the next operation.
        forms.setdefault(better or result, form)
        return better

    with np.errstate(all="ignore"):
        return rewrite(b, results, rule)


def _apply(operation: str, a: _Form, other: _Form | None = None, *_: _Form) -> _Form | None:
    if other is None:
        if operation == "neg":
            return a._replace(plain=-a.plain, gain=-a.gain)
        is_gate = operation in _GATES and not a.gate
        return _Form(a.z, _ZERO, _ONE, operation, a.plain) if is_gate else None
    if (a.z and other.z and a.z is not other.z) or (a.gate and other.gate):
        return None
    if operation in ("add", "sub"):
        sign = 1 if operation == "add" else -1
        plain, gain = a.plain + sign * other.plain, a.gain + sign * other.gain
    elif operation == "mul":
        plain, gain = a.plain * other.plain, a.plain * other.gain + a.gain * other.plain
    elif operation == "div" and other.z is None and other.plain.coef[0]:
        plain, gain = a.plain / other.plain.coef[0], a.gain / other.plain.coef[0]
    else:
        return None
    if max(plain.degree(), gain.degree()) > _GELU_TANH_ARGUMENT.degree():
        return None
    return (a if a.gate else other)._replace(z=a.z or other.z, plain=plain, gain=gain)


def _as_activation(b: Builder, form: _Form) -> Value | None:
    """The form as `factor * activation(u(z)) + offset`, where u is a line."""
    if form.z is None or form.gain.degree() != 1:
        return None
    for name, u, plain, gain in _spellings(form.gate, form.argument):
        factor = form.gain.coef[1] / gain.coef[1]
        offset = form.plain(0) - factor * plain(0)
        if _close(form.gain, gain * factor) and _close(form.plain, plain * factor + offset):
            shift, slope = float(u.coef[0]), float(u.coef[1])
            if not shift and abs(slope - 1) < _CONSTANT_TOLERANCE:
                slope, factor = 1.0, factor * slope
            y = b.elementwise(name, b.add(b.mul(form.z, slope), shift))
            if max(abs(factor - 1), abs(offset)) < _FLOAT32_ROUNDING:
                return y
            return b.add(b.mul(y, float(factor)), float(offset))
    return None


def _spellings(
    gate: str, argument: Polynomial
) -> Iterator[tuple[str, Polynomial, Polynomial, Polynomial]]:
    """Each activation that has this gate, with its u, and `activation(u) = plain + gain * gate`."""
    if gate == "sigmoid" and argument.degree() == 1:
        yield "silu", argument, _ZERO, argument
        return
    if gate == "erf" and argument.degree() == 1:
        name, u = "gelu", argument * math.sqrt(2)
    elif gate == "tanh" and argument.degree() == 3:
        slope = np.cbrt(argument.coef[3] / _GELU_TANH_ARGUMENT.coef[3])
        name, u = "gelu_tanh", (_Z + argument.coef[2] / (3 * argument.coef[3])) * slope
        if not _close(argument, _GELU_TANH_ARGUMENT(u)):
            return
    else:
        return
    # erf and tanh are odd, so one gate serves both u and -u. Erfc is written with the second.
    for sign in (1, -1):
        yield name, u * sign, u * sign / 2, u / 2


def _close(a: Polynomial, b: Polynomial) -> bool:
    return bool(np.abs((a - b).coef).max() <= _CONSTANT_TOLERANCE * np.abs(b.coef).max())
