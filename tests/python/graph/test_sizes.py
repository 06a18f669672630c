"""Symbolic sizes have the values of plain integers, and what is proven of them is true."""

import operator
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensortach.base.errors import UnsupportedModelError
from tensortach.graph import sizes

A, B = sizes.free_axis("a"), sizes.free_axis("b")
SYMBOLIC = {"min": sizes.minimum, "max": sizes.maximum}
PLAIN = {"min": min, "max": max, "div": operator.floordiv}

formulas = st.recursive(
    st.sampled_from(["a", "b"]) | st.integers(-4, 9),
    lambda parts: (
        st.tuples(st.sampled_from(["add", "sub", "mul", "min", "max"]), parts, parts)
        | st.tuples(st.just("floordiv"), parts, st.sampled_from([-2, 1, 2, 3, 4]))
    ),
    max_leaves=7,
)


def build(formula, axes, functions):
    if not isinstance(formula, tuple):
        return axes.get(formula, formula)
    name, *parts = formula
    function = functions.get(name) or getattr(operator, name)
    return function(*(build(part, axes, functions) for part in parts))


def value_of(size, axes):
    def of_atom(atom):
        if atom.name:
            return axes[atom.name]
        return PLAIN[atom.operation](value_of(atom.left, axes), value_of(atom.right, axes))

    terms = sizes.terms_of(size).items()
    return sum(factor * sizes.product(map(of_atom, atoms)) for atoms, factor in terms)


@settings(max_examples=300)
@given(formulas, formulas)
def test_formulas_keep_their_values_and_proofs_hold(first, second):
    x, y = (build(formula, {"a": A, "b": B}, SYMBOLIC) for formula in (first, second))
    proven = [sizes.at_most(x, y, least) for least in (0, 1)]
    quotient = sizes.exact_quotient(x, y)
    for a, b in product([0, 1, 2, 5, 12], repeat=2):
        axes = {"a": a, "b": b}
        left, right = build(first, axes, PLAIN), build(second, axes, PLAIN)
        assert (value_of(x, axes), value_of(y, axes)) == (left, right)
        assert left <= right or not proven[min(a, b, 1)]
        assert quotient is None or value_of(quotient, axes) * right == left


def test_equal_sizes_have_one_form():
    assert (A + 1) * (B - 2) == B * A - 2 * A + B - 2
    assert (A - 2) * (B - 2) * 8 // (B - 2) == 8 * A - 16
    assert ((A - 1) // 2 + 1 - 1) // 2 + 1 == (A + 3) // 4
    assert (2 * A + 2) // 4 == (A + 1) // 2
    assert sizes.minimum(A // 2, A) == A // 2
    assert sizes.minimum(A, 512) == sizes.minimum(512, A)
    assert A + 3 - A == 3


def test_a_formula_that_keeps_growing_asks_for_shapes():
    def shrink(size):
        for step in range(2, 100):
            size = size - sizes.minimum(size // step, B)

    with pytest.raises(UnsupportedModelError, match=r"axes \['a', 'b'\].*shapes="):
        shrink(A)
