"""What the passes and the lowering make of common patterns. Each result is also checked."""

import math

import numpy as np
import pytest

from imported_graphs import checked, summary

ROWS = "(float[batch, 4] x) => (float[?, ?] y)"
IMAGE = "(float[batch, 4, 6, 5] x) => (float[?, ?, ?, ?] y)"
NUMBERS = {"one": 1.0, "half": 0.5, "two": 2.0, "three": 3.0, "zero": 0.0, "eps": 1e-5}
NUMBERS |= {"root": math.sqrt(2), "cubic": 0.044715, "slope": math.sqrt(2 / math.pi)}


@pytest.mark.parametrize(
    ("activation", "lines"),
    [
        ("silu", "s = Sigmoid(h) y = Mul(s, h)"),
        ("relu", "y = Max(zero, h)"),
        ("relu", "y = Clip(h, zero)"),
        ("elu", "y = Elu(h)"),
        ("leaky_relu", "y = LeakyRelu(h)"),
        ("gelu", "a = Div(h, root) e = Erf(a) p = Add(e, one) m = Mul(h, p) y = Mul(m, half)"),
        ("gelu", "a = Div(h, root) e = Erf(a) p = Add(one, e) m = Mul(half, h) y = Mul(m, p)"),
        (
            "gelu",
            "n = Neg(h) a = Div(n, root) e = Erf(a) p = Sub(one, e) m = Mul(half, p) y = Mul(h, m)",
        ),
        (
            "gelu_tanh",
            "c = Pow(h, three) d = Mul(c, cubic) s = Add(h, d) a = Mul(slope, s) t = Tanh(a) "
            "p = Add(t, one) m = Mul(h, half) y = Mul(m, p)",
        ),
        (
            "softmax",
            "m = ReduceMax<axes=[1]>(h) d = Sub(h, m) e = Exp(d) s = ReduceSum(e, last) "
            "y = Div(e, s)",
        ),
    ],
)
def test_an_activation_joins_its_product_however_it_is_spelled(activation, lines):
    text = f"{ROWS} {{ g = MatMul(x, w) h = Add(g, b) {lines} }}"
    assert summary(checked(text, w=(4, 5), b=(5,), last=[1], **NUMBERS)) == [f"dense {activation}"]


def test_what_only_resembles_gelu_stays_as_written():
    lines = "a = Div(x, root) e = Erf(a) p = Add(e, two) m = Mul(x, p) y = Mul(m, half)"
    program = checked(f"{ROWS} {{ {lines} }}", **NUMBERS)
    assert summary(program) == ["elementwise div erf add mul mul"]


CENTERED = "m = ReduceMean<axes=[1]>(x) c = Sub(x, m)"
DEVIATION = "q = Pow(c, two) v = ReduceMean<axes=[1]>(q) e = Add(v, eps) d = Sqrt(e)"


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("layer", f"{CENTERED} {DEVIATION} n = Div(c, d) s = Mul(n, w) y = Add(s, b)"),
        ("rms", f"c = Identity(x) {DEVIATION} r = Reciprocal(d) n = Mul(c, r) y = Mul(w, n)"),
        (
            "layer",
            f"{CENTERED} {DEVIATION} r = Reciprocal(d) g = Mul(r, w) s = Mul(x, g) t = Mul(m, g) "
            "u = Sub(b, t) y = Add(s, u)",
        ),
    ],
)
def test_a_spelled_out_norm_is_one_node(kind, lines):
    program = checked(f"{ROWS} {{ {lines} }}", w=(4,), b=(4,), **NUMBERS)
    assert summary(program) == [f"norm {kind}"]


def test_a_policy_keeps_its_normalizer_and_drops_the_columns_that_it_does_not_read():
    lines = """c = Sub(x, mean) n = Mul(c, gain) g = Gemm(n, w, b) r = Add(g, n) h = Elu(r)
        o = MatMul(h, v) a, unused = Split<axis=1>(o) y = Tanh(a)"""
    program = checked(f"{ROWS} {{ {lines} }}", mean=(4,), gain=(4,), w=(4, 4), b=(4,), v=(4, 6))
    assert summary(program) == ["elementwise sub mul", "dense elu", "dense tanh"]
    assert program.constants[program.nodes[2].weights[0]].shape == (4, 3)


def test_a_product_that_is_read_twice_is_computed_once():
    program = checked(f"{ROWS} {{ h = MatMul(x, w) r = Relu(h) y = Sub(r, h) }}", w=(4, 4))
    assert summary(program) == ["dense identity", "elementwise relu sub"]


def test_a_product_of_one_input_can_follow_a_merge_of_other_axes():
    lines = "r = Reshape(x, shape) t = Transpose<perm=[0, 2, 1]>(r) y = MatMul(t, w)"
    text = f"(float[batch, 2, 3] x) => (float[?, ?, ?] y) {{ {lines} }}"
    assert summary(checked(text, shape=[0, 1, 6], w=(1, 4))) == ["dense identity"]


def test_an_infinite_factor_is_not_moved_into_the_weights():
    program = checked(f"{ROWS} {{ h = MatMul(x, w) y = Div(h, zero) }}", w=(4, 4), zero=0.0)
    assert summary(program) == ["dense identity", "elementwise div"]


def test_a_long_chain_is_cut_at_the_limits_of_a_node():
    lines = " ".join(f"h{i + 1} = Add(h{i}, c{i})" for i in range(20))
    text = f"{ROWS} {{ h0 = Abs(x) {lines} y = Abs(h20) }}"
    program = checked(text, **{f"c{i}": (4,) for i in range(20)})
    assert [len(node.inputs) for node in program.nodes] == [7, 8, 8]


def test_producers_write_straight_into_a_concatenated_output():
    lines = (
        "a = MatMul(x, w) t = Tanh(x) c = Concat<axis=1>(a, t) r = Relu(x) y = Concat<axis=1>(r, c)"
    )
    program = checked(f"{ROWS} {{ {lines} }}", w=(4, 3))
    assert {node.outputs[0].tensor for node in program.nodes} == {program.outputs[0].tensor}
    assert len(program.nodes) == 3


def test_a_chain_of_views_is_one_copy():
    lines = """t = Transpose<perm=[0, 3, 1, 2]>(x) s = Slice(t, starts, ends, axes, steps)
        g = Gather<axis=2>(s, odd) y = Expand(g, shape)"""
    bounds = {"starts": [-1], "ends": [0], "axes": [1], "steps": [-2]}
    program = checked(f"{IMAGE} {{ {lines} }}", odd=[1, 3], shape=[1, 1, 1, 1], **bounds)
    assert summary(program) == ["copy"]


def test_a_block_of_convolutions_runs_channels_last_with_no_transposes_inside():
    lines = """a = Conv(x, w) n = BatchNormalization(a, gain, shift, mean, variance) r = Relu(n)
        d = Conv<group=8, pads=[1, 1, 1, 1]>(r, taps) s = Sigmoid(d) g = Mul(d, s)
        p = Conv(g, v) skip = Add(p, r) f = Flatten(skip) y = MatMul(f, head)"""
    norm = {"gain": (8,), "shift": (8,), "mean": (8,), "variance": np.full(8, 30.0)}
    weights = {"w": (8, 4, 1, 1), "taps": (8, 1, 3, 3), "v": (8, 8, 1, 1)}
    head = np.random.default_rng(0).normal(size=(240, 2)) / 100
    text = f"(float[batch, 4, 6, 5] x) => (float[?, ?] y) {{ {lines} }}"
    program = checked(text, head=head, **norm, **weights)
    borders = [node for node in program.nodes if node.kind == "copy"]
    assert [program.tensors[node.inputs[0].tensor].role for node in borders] == ["constant"] * 2
    others = [line for line in summary(program) if line != "copy"]
    assert others == ["dense relu", "depthwise silu", "dense identity", "dense identity"]


def test_taps_that_read_only_padding_are_dropped():
    text = "(float[batch, 40, 1] x) => (float[?, ?, ?] y) { y = Conv<pads=[1, 1]>(x, w) }"
    program = checked(text, w=(5, 40, 3))
    (node,) = program.nodes
    assert program.constants[node.weights[0]].shape == (40, 5)


@pytest.mark.parametrize(("channels", "taps", "quantizable"), [(1, 64, 0), (8, 3, 0), (16, 3, 1)])
def test_int8_leaves_out_raw_signals_and_short_sums(channels, taps, quantizable):
    text = f"(float[1, {channels}, 70] x) => (float[?, ?, ?] y) {{ y = Conv(x, w) }}"
    (node,) = (node for node in checked(text, w=(4, channels, taps)).nodes if node.kind == "dense")
    assert node.options[-1] == quantizable


@pytest.mark.parametrize(
    "mask", ["f = Cast<to=1>(keep) s = Add(scaled, f)", "s = Where(keep, scaled, lowest)"]
)
def test_attention_is_one_node_over_views_of_its_projection(mask):
    text = f"""(float[batch, length, 8] x, bool[batch, 1, 1, length] keep) => (float[?, ?, ?] y) {{
        p = MatMul(x, w) r = Reshape(p, heads) t = Transpose<perm=[0, 2, 1, 3]>(r)
        q, k, v = Split<axis=1>(t) kt = Transpose<perm=[0, 1, 3, 2]>(k) dots = MatMul(q, kt)
        scaled = Div(dots, two) {mask} a = Softmax(s) o = MatMul(a, v)
        back = Transpose<perm=[0, 2, 1, 3]>(o) y = Reshape(back, joined) }}"""
    shapes = {"heads": [0, 0, 6, 4], "joined": [0, 0, -1]}
    program = checked(text, w=(8, 24), two=2.0, lowest=np.finfo("float32").min, **shapes)
    assert [node.kind for node in program.nodes] == ["dense", "elementwise", "attention"]


def test_the_batch_stays_the_first_axis_of_every_view_and_temporary():
    lines = """flat = Reshape(x, rows) h = Gemm(flat, w, b) r = Relu(h) o = Gemm(r, v)
        shape = Shape(x) y = Reshape(o, shape)"""
    text = f"(float[batch, length, 4] x) => (float[?, ?, ?] y) {{ {lines} }}"
    program = checked(text, rows=[-1, 4], w=(4, 6), b=(6,), v=(6, 4))
    assert summary(program) == ["dense relu", "dense identity"]
    batch, hidden = program.tensors[0].shape[0], program.nodes[0].outputs[0]
    assert program.tensors[hidden.tensor].shape == (batch, hidden.strides[0])
    assert {node.inputs[0].shape[0] for node in program.nodes} == {batch}
