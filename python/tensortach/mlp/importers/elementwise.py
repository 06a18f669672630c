"""Recognizes an activation of a scaled and shifted value, however it is spelled out."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from tensortach.mlp.importers.affine import Affine

_ZERO = Polynomial([0.0])
_Z = Polynomial([0.0, 1.0])
_GELU_TANH_ARGUMENT = math.sqrt(2 / math.pi) * (_Z + 0.044715 * _Z**3)
# Exporters round their constants to float32, and people round them further.
_CONSTANT_TOLERANCE = 1e-4
_FLOAT32_ROUNDING = 2e-7


class _Spelling(NamedTuple):
    """`activation(u) = plain + gain * gate`. `sign` tells the two that a gate may have apart."""

    activation: str
    sign: int
    u: Polynomial
    plain: Polynomial
    gain: Polynomial


@dataclass(frozen=True, eq=False)
class Gate:
    """`function(argument(z))`, where the function is an activation or erf."""

    function: str
    argument: Polynomial
    # Every use of one activation must get the same Affine, or two uses would look like a branch.
    outputs: dict[tuple[str, int], Affine] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Expression:
    """`plain(z) + gain(z) * gate(z)`, applied to each element of z.

    Methods return None where the result has no such form, and so is no part of an MLP.
    """

    z: Affine
    plain: Polynomial = field(default_factory=_Z.copy)
    gain: Polynomial = field(default_factory=_ZERO.copy)
    gate: Gate | None = None

    def scaled(self, scale: float, offset: float) -> Expression:
        return Expression(self.z, self.plain * scale + offset, self.gain * scale, self.gate)

    def plus(self, other: Expression) -> Expression | None:
        if (pair := self._on_one_variable(other)) is None:
            return None
        a, b = pair
        return Expression(a.z, a.plain + b.plain, a.gain + b.gain, a.gate or b.gate)

    def times(self, other: Expression) -> Expression | None:
        if (pair := self._on_one_variable(other)) is None:
            return None
        a, b = pair
        plain, gain = a.plain * b.plain, a.plain * b.gain + a.gain * b.plain
        if max(plain.degree(), gain.degree()) > _GELU_TANH_ARGUMENT.degree():
            return None
        return Expression(a.z, plain, gain, a.gate or b.gate)

    def through(self, function: str) -> Expression | None:
        if (inner := self._without_gate()) is None:
            return None
        return Expression(inner.z, _ZERO, _ZERO + 1, Gate(function, inner.plain))

    def as_affine(self) -> Affine | None:
        if (line := self._without_gate()) is None or line.plain.degree() > 1:
            return None
        return _along(line.z, line.plain)

    def _on_one_variable(self, other: Expression) -> tuple[Expression, Expression] | None:
        for a, b in product((self, self._without_gate()), (other, other._without_gate())):
            if a and b and a.z is b.z and not (a.gate and b.gate):
                return a, b
        return None

    def _without_gate(self) -> Expression | None:
        """The same values, as a polynomial of a finished layer's output."""
        gate = self.gate
        if gate is None:
            return self
        for activation, sign, u, plain, gain in _spellings(gate):
            factor = self.gain.coef[-1] / gain.coef[-1]
            offset = self.plain(0) - factor * plain(0)
            if _close(self.gain, gain * factor) and _close(self.plain, plain * factor + offset):
                if (activation, sign) not in gate.outputs:
                    gate.outputs[activation, sign] = _along(self.z, u).activated(activation)
                if max(abs(factor - 1), abs(offset)) < _FLOAT32_ROUNDING:
                    # Left in, it would cost a layer of its own after the last activation.
                    factor, offset = 1.0, 0.0
                return Expression(gate.outputs[activation, sign], _Z * factor + offset)
        return None


def _spellings(gate: Gate) -> list[_Spelling]:
    function, argument = gate.function, gate.argument
    if function == "erf" and argument.degree() == 1:
        return _gelu_spellings("gelu", argument * math.sqrt(2))
    if function == "tanh" and argument.degree() == 3:
        slope = np.cbrt(argument.coef[3] / _GELU_TANH_ARGUMENT.coef[3])
        u = (_Z + argument.coef[2] / (3 * argument.coef[3])) * slope
        is_gelu = _close(argument, _GELU_TANH_ARGUMENT(u))
        return _gelu_spellings("gelu_tanh", u) if is_gelu else []
    if function == "erf" or argument.degree() > 1:
        return []
    alone = _Spelling(function, 1, argument, _ZERO, _ZERO + 1)
    return (
        [alone, _Spelling("silu", 1, argument, _ZERO, argument)]
        if function == "sigmoid"
        else [alone]
    )


def _gelu_spellings(name: str, u: Polynomial) -> list[_Spelling]:
    # erf and tanh are odd, so one gate serves both u and -u. Erfc is written with the second.
    return [_Spelling(name, sign, u * sign, u * sign / 2, u / 2) for sign in (1, -1)]


def _along(z: Affine, line: Polynomial) -> Affine:
    return z.scaled(float(line.coef[1]) if line.degree() else 0.0, float(line.coef[0]))


def _close(a: Polynomial, b: Polynomial) -> bool:
    return bool(np.abs((a - b).coef).max() <= _CONSTANT_TOLERANCE * np.abs(b.coef).max())
