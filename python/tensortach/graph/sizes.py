"""Sizes that depend on free axes, in a normal form in which equal sizes compare equal.

A size is a polynomial with integer coefficients. Its variables are free axes, and the floor
divisions, minima and maxima that could not be simplified away.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from tensortach.base.errors import UnsupportedModelError

_MAX_FORMULA_LENGTH = 4000
_MAX_PROOF_DEPTH = 4


@dataclass(frozen=True, order=True)
class Atom:
    """A variable of a polynomial: the free axis `name`, or `div`, `min` or `max` of two sizes."""

    key: str
    operation: str = field(compare=False)
    name: str = field(default="", compare=False)
    left: Dim = field(default=0, compare=False)
    right: Dim = field(default=0, compare=False)

    def __str__(self) -> str:
        if self.operation == "div":
            return f"floor(({self.left}) / {self.right})"
        return self.name or f"{self.operation}({self.left}, {self.right})"


Monomial: TypeAlias = tuple[Atom, ...]


class Symbolic:
    """A size that is not a plain integer. Arithmetic gives an `int` wherever the axes cancel."""

    __slots__ = ("key", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        # The highest degree comes first, which polynomial division relies on.
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))
        self.key: str = "+".join(
            "*".join([str(factor), *(atom.key for atom in monomial)])
            for monomial, factor in self.terms.items()
        )
        if len(self.key) > _MAX_FORMULA_LENGTH:
            raise UnsupportedModelError(
                f"a size depends on the axes {sorted(axes_of(self))} by too long a formula: "
                "fix them with shapes="
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        parts = []
        for monomial, factor in self.terms.items():
            number = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
            parts += ["-" if factor < 0 else "+", " * ".join([*number, *map(str, monomial)])]
        return " ".join(parts).removeprefix("+ ")

    def __add__(self, other: Dim) -> Dim:
        if other == 0:
            return self
        total = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            total[monomial] = total.get(monomial, 0) + factor
        return _from_terms(total)

    def __mul__(self, other: Dim) -> Dim:
        if other == 0 or other == 1:
            return self if other else 0
        total: dict[Monomial, int] = {}
        for left, left_factor in self.terms.items():
            for right, right_factor in terms_of(other).items():
                monomial = tuple(sorted(left + right))
                total[monomial] = total.get(monomial, 0) + left_factor * right_factor
        return _from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)


Dim: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Dim, ...]


def free_axis(name: str) -> Symbolic:
    """The size of the free axis of this name."""
    return Symbolic({(Atom(repr(name), "axis", name),): 1})


def terms_of(size: Dim) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Symbolic) else {(): size} if size else {}


def as_atom(size: Dim) -> Atom | None:
    """The atom that `size` consists of, if it is nothing more."""
    match list(terms_of(size).items()):
        case [((atom,), 1)]:
            return atom
    return None


def axis_name(size: Dim) -> str | None:
    """The name of the free axis that `size` is, if it is one."""
    atom = as_atom(size)
    return atom.name if atom and atom.operation == "axis" else None


def axes_of(size: Dim) -> set[str]:
    """The names of the free axes that `size` depends on."""
    names: set[str] = set()
    for atom in {atom for monomial in terms_of(size) for atom in monomial}:
        names |= {atom.name} if atom.name else axes_of(atom.left) | axes_of(atom.right)
    return names


def variable_part(size: Dim) -> Dim:
    """`size` without its constant term."""
    return size - terms_of(size).get((), 0)


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = total * size
    return total


def static(sizes: Iterable[Dim]) -> tuple[int, ...] | None:
    """The sizes, if none of them depends on a free axis."""
    given = tuple(sizes)
    numbers = tuple(size for size in given if isinstance(size, int))
    return numbers if len(numbers) == len(given) else None


def evaluate(size: Dim, length: int) -> int:
    """The value of `size` when every free axis has this length."""
    if isinstance(size, int):
        return size

    def of_atom(atom: Atom) -> int:
        if atom.name:
            return length
        left, right = evaluate(atom.left, length), evaluate(atom.right, length)
        if atom.operation == "div":
            return left // (right or 1)
        return min(left, right) if atom.operation == "min" else max(left, right)

    return sum(factor * math.prod(map(of_atom, atoms)) for atoms, factor in size.terms.items())


def exact_quotient(size: Dim, divisor: Dim) -> Dim | None:
    """`size / divisor`, if that is a whole number whatever the axes are."""
    if divisor == 0:
        return None
    leading, leading_factor = next(iter(terms_of(divisor).items()))
    quotient: Dim = 0
    while size != 0:
        monomial, factor = next(iter(terms_of(size).items()))
        if factor % leading_factor or any(monomial.count(a) < leading.count(a) for a in leading):
            return None
        rest = list(monomial)
        for atom in leading:
            rest.remove(atom)
        term = _from_terms({tuple(rest): factor // leading_factor})
        quotient, size = quotient + term, size - term * divisor
    return quotient


def at_most(smaller: Dim, larger: Dim, least: int = 0) -> bool:
    """Whether `smaller <= larger` can be proven for all axes of at least the length `least`."""
    return _never_negative(larger - smaller, least, _MAX_PROOF_DEPTH)


def minimum(a: Dim, b: Dim) -> Dim:
    return a if at_most(a, b) else b if at_most(b, a) else _atom("min", *sorted((a, b), key=_key))


def maximum(a: Dim, b: Dim) -> Dim:
    return b if at_most(a, b) else a if at_most(b, a) else _atom("max", *sorted((a, b), key=_key))


def _key(size: Dim) -> str:
    return size.key if isinstance(size, Symbolic) else str(size)


def _from_terms(terms: Mapping[Monomial, int]) -> Dim:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    return Symbolic(kept) if any(kept) else kept.get((), 0)


def _atom(operation: str, left: Dim, right: Dim) -> Symbolic:
    key = f"{operation}({_key(left)},{_key(right)})"
    return Symbolic({(Atom(key, operation, "", left, right),): 1})


def _floor_divide(size: Dim, divisor: Dim) -> Dim:
    if divisor == 0:
        raise ZeroDivisionError("a size is divided by zero")
    if (quotient := exact_quotient(size, divisor)) is not None:
        return quotient
    if isinstance(divisor, Symbolic):
        return _atom("div", size, divisor)
    if divisor < 0:
        return -size // -divisor
    whole = _from_terms({atoms: factor // divisor for atoms, factor in terms_of(size).items()})
    rest = size - whole * divisor
    if isinstance(rest, int):
        return whole
    offset = rest.terms.get((), 0)
    inner = as_atom(rest - offset)
    if inner and inner.operation == "div" and isinstance(inner.right, int):
        return whole + (inner.left + offset * inner.right) // (inner.right * divisor)
    common = math.gcd(divisor, *(factor for atoms, factor in rest.terms.items() if atoms))
    reduced = _from_terms({atoms: factor // common for atoms, factor in rest.terms.items()})
    return whole + _atom("div", reduced, divisor // common)


def _lower_bound(size: Dim, least: int) -> float:
    total: float = 0
    for monomial, factor in terms_of(size).items():
        bounds = [_lower_bound_of_atom(atom, least) for atom in monomial]
        if monomial and (factor < 0 or min(bounds) < 0):
            return -math.inf
        total += factor * math.prod(bounds)
    return total


def _lower_bound_of_atom(atom: Atom, least: int) -> float:
    if atom.name:
        return least
    left, right = _lower_bound(atom.left, least), _lower_bound(atom.right, least)
    if atom.operation != "div":
        return min(left, right) if atom.operation == "min" else max(left, right)
    if min(left, right) < 0:
        return -math.inf
    return left // atom.right if isinstance(atom.right, int) else 0


def _never_negative(size: Dim, least: int, depth: int) -> bool:
    """Where a plain bound fails, this replaces one atom by what bounds it, and tries again."""
    if _lower_bound(size, least) >= 0:
        return True
    for monomial, factor in terms_of(size).items():
        if not depth or len(monomial) != 1 or (atom := monomial[0]).name:
            continue
        rest = size - _from_terms({monomial: factor})
        if atom.operation != "div":
            one_is_enough = (atom.operation == "max") == (factor > 0)
            return (any if one_is_enough else all)(
                _never_negative(rest + factor * side, least, depth - 1)
                for side in (atom.left, atom.right)
            )
        if isinstance(atom.right, int):
            slack = atom.right - 1
            bound = atom.left - slack if factor > 0 else atom.left
            return _never_negative(rest * atom.right + factor * bound + slack, least, depth - 1)
    return False
