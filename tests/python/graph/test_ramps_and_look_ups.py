"""ReLU6, hard-swish and one-hot products in each spelling, and what only resembles them."""

import numpy as np
import pytest

import tensortach as tt
from imported_graphs import summary
from onnx_graphs import run_onnx, text_model
from tensortach.graph.importers.onnx import import_onnx

NUMBERS = {"zero": 0.0, "one": 1.0, "two": 2.0, "three": 3.0, "five": 5.0, "six": 6.0}
NUMBERS |= {"half": 0.5, "sixth": 1 / 6, "minus": -1.0, "minus_six": -6.0}
# Through the identity matrix, these reach every piece of a ramp, and its corners.
RAMP = np.linspace(-9, 9, 37 * 20, dtype=np.float32).reshape(37, 20).round(1)
CLIPPED = "a = Add(h, three) c = Clip(a, zero, six)"
IDS = np.array([[0, 6, 3, 7], [-1, -7, -8, 2**31 - 1]])


def nodes_of(text, x, **constants):
    """The summary of a model, once it has given ONNX Runtime's result for `x`."""
    model = text_model(text, **constants)
    program = import_onnx(model)
    np.testing.assert_allclose(tt.Graph(program)(x), run_onnx(model, x), rtol=2e-6, atol=2e-6)
    return summary(program)


def after_a_product(lines):
    text = f"(float[batch, 20] x) => (float[?, ?] y) {{ h = MatMul(x, w) {lines} }}"
    return nodes_of(text, RAMP, w=np.eye(20), **NUMBERS)


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(
    ("activation", "lines"),
    [
        ("relu6", "y = Clip(h, zero, six)"),
        ("relu6", "r = Relu(h) y = Min(r, six)"),
        ("relu6", "r = Max(zero, h) y = Min(six, r)"),
        ("relu6", "m = Min(h, six) y = Max(m, zero)"),
        ("hard_swish", "y = HardSwish(h)"),
        ("hard_swish", "g = HardSigmoid<alpha=0.16666667>(h) y = Mul(h, g)"),
        ("hard_swish", f"{CLIPPED} g = Div(c, six) y = Mul(g, h)"),
        ("hard_swish", f"{CLIPPED} g = Mul(sixth, c) y = Mul(h, g)"),
        ("hard_swish", f"{CLIPPED} m = Mul(h, c) y = Div(m, six)"),
        ("hard_swish", f"{CLIPPED} m = Mul(c, h) y = Mul(m, sixth)"),
        ("hard_swish", "a = Div(h, six) s = Add(half, a) g = Clip(s, zero, one) y = Mul(h, g)"),
    ],
)
def test_a_ramp_joins_its_product_however_it_is_spelled(activation, lines):
    assert after_a_product(lines) == [f"dense {activation}"]


@pytest.mark.usefixtures("each_backend")
def test_a_multiple_of_hard_swish_keeps_its_factor():
    assert after_a_product(f"{CLIPPED} y = Mul(h, c)") == ["dense hard_swish", "elementwise mul"]


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("name", ["relu6", "hard_swish"])
def test_a_ramp_on_its_own_keeps_nan_and_takes_infinity(name):
    line = "y = Clip(x, zero, six)" if name == "relu6" else "y = HardSwish(x)"
    x = RAMP.copy()
    x[0, :2] = np.nan, np.inf
    text = f"(float[batch, 20] x) => (float[?, ?] y) {{ {line} }}"
    assert nodes_of(text, x, **NUMBERS) == [f"elementwise {name}"]


@pytest.mark.parametrize(
    "lines",
    [
        "g = HardSigmoid(h) y = Mul(h, g)",
        "a = Add(h, two) c = Clip(a, zero, six) y = Mul(h, c)",
        "a = Add(h, three) c = Clip(a, zero, five) y = Mul(h, c)",
        "a = Add(h, three) c = Clip(a, one, six) y = Mul(h, c)",
        "a = Sub(three, h) c = Clip(a, zero, six) y = Mul(h, c)",
        "n = Mul(h, minus) a = Add(n, three) c = Clip(a, zero, six) y = Mul(h, c)",
        "c = Clip(h, zero, six) a = Add(c, three) y = Mul(h, a)",
        "a = Add(h, three) c = Relu(a) y = Mul(h, c)",
        f"{CLIPPED} g = Div(six, c) m = Min(g, six) y = Mul(h, m)",
        f"{CLIPPED} g = Clip(c, zero, five) y = Mul(h, g)",
        f"{CLIPPED} t = Tanh(h) y = Mul(t, c)",
    ],
)
def test_what_only_resembles_hard_swish_stays_as_written(lines):
    assert "hard_swish" not in " ".join(after_a_product(lines))


@pytest.mark.parametrize(
    "lines",
    [
        "y = Clip(h, zero, five)",
        "y = Clip(h, one, six)",
        "y = Clip(h, minus_six, six)",
        "r = Relu(h) y = Max(r, six)",
        "r = Relu(h) y = Min(r, minus_six)",
        "m = Min(h, minus_six) y = Relu(m)",
    ],
)
def test_what_only_resembles_relu6_stays_as_written(lines):
    assert "relu6" not in " ".join(after_a_product(lines))


def one_hot_product(lines, dtype="int64", ids=IDS, **constants):
    text = f"({dtype}[batch, 4] x) => (float[?, ?, ?] y) {{ u = Unsqueeze(x, last) {lines} }}"
    constants = {"columns": np.arange(7, dtype=ids.dtype), "last": [-1], **constants}
    return nodes_of(text, ids, w=(7, 5), b=(5,), **constants)


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("operands", ["u, columns", "columns, u"])
@pytest.mark.parametrize("tail", ["y = Identity(p)", "s = Add(p, b) y = Tanh(s)", "y = Softmax(p)"])
def test_a_one_hot_product_is_a_look_up_even_of_ids_outside_the_table(dtype, operands, tail):
    lines = f"e = Equal({operands}) f = Cast<to=1>(e) p = MatMul(f, w) {tail}"
    kinds = [node.split()[0] for node in one_hot_product(lines, dtype, IDS.astype(dtype))]
    assert "gather" in kinds
    assert "dense" not in kinds


def test_the_one_hot_operator_counts_negative_ids_from_the_end():
    lines = "f = OneHot(x, depth, values) y = MatMul(f, w)"
    assert "dense identity" not in one_hot_product(lines, depth=7, values=[0.0, 1.0])
    assert "dense identity" in one_hot_product(lines, depth=7, values=[1.0, 0.0])


@pytest.mark.parametrize(
    ("compare", "columns"),
    [("Equal", [0, 1, 2, 3, 4, 6, 5]), ("Equal", [1, 2, 3, 4, 5, 6, 7]), ("Less", range(7))],
)
def test_what_only_resembles_a_one_hot_matrix_stays_a_product(compare, columns):
    lines = f"e = {compare}(u, columns) f = Cast<to=1>(e) y = MatMul(f, w)"
    assert "dense identity" in one_hot_product(lines, columns=list(columns))


def test_float_ids_stay_a_product():
    lines = "e = Equal(u, columns) f = Cast<to=1>(e) y = MatMul(f, w)"
    ids = np.array([[0, 2.5, 6, np.nan]], np.float32)
    assert "dense identity" in one_hot_product(lines, "float", ids)
