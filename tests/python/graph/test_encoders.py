"""The work that is left out of an encoder: padded tokens, and all but a last layer's first."""

import numpy as np
import pytest

import tensortach as tt
from imported_graphs import checked, random_feed, summary
from onnx_graphs import text_model
from small_encoders import (
    FIRST,
    MASKED_MEAN,
    MASKED_SUM,
    MASKINGS,
    POSITIONS,
    WIDTH,
    WORDS,
    encoder,
    right_padded,
    token_feed,
)
from tensortach.base.errors import InputError
from tensortach.graph.importers.onnx import import_onnx
from tensortach.onnx_io.running import OnnxReference

MASKS = {
    "no padding": right_padded(5, 5),
    "one group": right_padded(4, 7, 2),
    "several groups": right_padded(1, 24, 9, 17, 16, 2),
    "all padded alike": [[1, 1, 0, 0], [1, 1, 0, 0]],
    "one sample": [[1, 1, 1, 0, 0]],
    "holes": [[1, 0, 1, 0, 0, 1, 0, 0], [1, 0, 0, 1, 0, 0, 0, 0]],
    "left padding": [[0, 0, 1, 1, 1], [0, 1, 1, 0, 0]],
    "a row of zeros": [[0] * 12, [1, 1] + [0] * 10],
    "odd values": [[2, 1, 0, 0], [1, 2, 0, 0], [-1, 0, 0, 0], [-1, 1, 0, 0]],
}
ADDITIVE = MASKINGS["additive"]
REVERSED = "back = Slice(tokens, last, start, axis1, last)"
CAUSAL = (
    "square = Concat<axis=0>(length, length) ones = Expand(one, square)"
    " earlier = Trilu<upper=0>(ones) seen = Mul(earlier, wide) off = Equal(seen, zero)"
    " masked = Where(off, lowest, scores)"
)
# An ending and a masking under which some output depends on padding, or on other samples.
READS_PADDING = {
    "every token": ("y = Identity(tokens)", ADDITIVE),
    "unmasked mean": ("y = ReduceMean<axes=[1], keepdims=0>(tokens)", ADDITIVE),
    "unmasked sum": ("y = ReduceSum<keepdims=0>(tokens, axis1)", ADDITIVE),
    "largest masked value": (f"{MASKED_SUM} y = ReduceMax<axes=[1], keepdims=0>(terms)", ADDITIVE),
    "divided by the length": (f"{MASKED_SUM} n = Cast<to=1>(length) y = Div(total, n)", ADDITIVE),
    "shifted after masking": (
        f"{MASKED_SUM} more = Add(terms, one) y = ReduceSum<keepdims=0>(more, axis1)",
        ADDITIVE,
    ),
    "last token": ("y = Gather<axis=1>(tokens, last)", ADDITIVE),
    "second token": ("y = Gather<axis=1>(tokens, axis1)", ADDITIVE),
    "reversed": (f"{REVERSED} y = Gather<axis=1>(back, zero_index)", ADDITIVE),
    "sums from the end": (
        "sums = CumSum<reverse=1>(tokens, one_index) y = Gather<axis=1>(sums, zero_index)",
        ADDITIVE,
    ),
    "softmax over tokens": (
        "soft = Softmax<axis=1>(tokens) y = Gather<axis=1>(soft, zero_index)",
        ADDITIVE,
    ),
    "ignored mask": (MASKED_MEAN, "masked = Identity(scores)"),
    "weak mask": (FIRST, "masked = Add(scores, wide)"),
    "inverted mask": (FIRST, "bias = Mul(wide, low) masked = Add(scores, bias)"),
    "mask of queries": (
        FIRST,
        "tall = Transpose<perm=[0, 1, 3, 2]>(wide) off = Equal(tall, zero)"
        " masked = Where(off, lowest, scores)",
    ),
    "causal mask": (FIRST, CAUSAL),
    "mean of samples": (
        f"{MASKED_SUM} mean = ReduceMean<axes=[0]>(total) y = Sub(total, mean)",
        ADDITIVE,
    ),
    "first sample": (f"{MASKED_SUM} top = Gather(total, axis0) y = Sub(total, top)", ADDITIVE),
    "reversed samples": (f"{MASKED_SUM} y = Slice(total, last, start, axis0, last)", ADDITIVE),
    "running sum of samples": (f"{MASKED_SUM} y = CumSum(total, zero_index)", ADDITIVE),
}


def assert_agrees(graph, model, feed, what=""):
    (expected,), (actual,) = OnnxReference(model).run(feed), graph.run(feed)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, err_msg=what)


def leaves_out_padding(graph):
    return "leaves out the padding at the end of mask" in str(graph).splitlines()[0]


@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize("ending", [FIRST, MASKED_MEAN], ids=["first", "mean"])
def test_leaving_out_padding_changes_no_result(ending, masking, tmp_path):
    model = encoder(ending, MASKINGS[masking])
    tt.Graph.from_model(model).save(tmp_path / "encoder.safetensors")
    graph = tt.Graph.load(tmp_path / "encoder.safetensors")
    assert leaves_out_padding(graph)
    for name, mask in MASKS.items():
        # A score that is added to 10,000 keeps three decimals, so rounding shows in the result.
        if masking != "additive" or name not in ("a row of zeros", "odd values"):
            assert_agrees(graph, model, token_feed(mask), name)


@pytest.mark.parametrize("dtype", ["bool", "int32", "float32", "uint8"])
def test_masks_of_other_types(dtype):
    model = encoder(MASKED_MEAN, mask_type=dtype.replace("float32", "float"))
    graph = tt.Graph.from_model(model)
    assert leaves_out_padding(graph) == (dtype != "uint8")
    assert_agrees(graph, model, token_feed(MASKS["several groups"], dtype))


@pytest.mark.usefixtures("core")
def test_padded_tokens_are_never_read():
    model = encoder(MASKED_MEAN)
    graph, feed = tt.Graph.from_model(model), token_feed(right_padded(20, 3))
    (expected,) = graph.run(feed)
    feed["ids"][1, 3:] = WORDS
    np.testing.assert_array_equal(graph.run(feed)[0], expected)


@pytest.mark.usefixtures("core")
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_sequence_gives_the_same_bits_alone_and_beside_a_longer_one(precision):
    # A scale that is no power of two shows where in the softmax it is applied.
    graph = tt.Graph.from_model(encoder("y = Identity(tokens)", four=5.7))
    padded = token_feed(right_padded(9, 12))
    alone = {name: values[:1, :9] for name, values in padded.items()}
    (expected,), (actual,) = graph.run(alone, precision), graph.run(padded, precision)
    np.testing.assert_array_equal(actual[:1, :9], expected)


def test_a_fixed_batch_of_one_leaves_out_padding():
    model = encoder(FIRST)
    graph = tt.Graph.from_model(model, shapes={"ids": (1, None), "mask": (1, None)})
    assert leaves_out_padding(graph)
    assert_agrees(graph, model, token_feed(MASKS["one sample"]))


@pytest.mark.parametrize(("size", "is_left_out"), [(1, True), (20000, False)])
def test_a_position_bias_must_be_too_small_to_undo_the_mask(size, is_left_out):
    masking = (
        "off = Sub(one, wide) hide = Mul(off, low) near = Slice(by_key, axis0, length, axis0)"
        " bias = Add(hide, near) masked = Add(scores, bias)"
    )
    model = encoder(FIRST, masking, by_key=size * (np.arange(POSITIONS) % 2.0))
    assert leaves_out_padding(tt.Graph.from_model(model)) == is_left_out


@pytest.mark.parametrize("case", READS_PADDING)
def test_padding_that_is_read_stays(case):
    model = encoder(*READS_PADDING[case], last=[-1], start=[-(2**62)], one_index=1)
    graph = tt.Graph.from_model(model)
    assert not leaves_out_padding(graph)
    assert_agrees(graph, model, token_feed([*right_padded(1, 12, 4), [0, 1, 1] + [0] * 9]))


def test_bad_tokens_are_refused_and_the_next_call_works():
    model = encoder(MASKED_MEAN)
    graph = tt.Graph.from_model(model)
    with pytest.raises(InputError, match=f"length must be at most {POSITIONS}"):
        graph.run(token_feed(right_padded(POSITIONS + 1, 3)))
    feed = token_feed(right_padded(20, 3))
    feed["ids"][1, 2] = WORDS
    with pytest.raises(ValueError, match=f"index {WORDS}"):
        graph.run(feed)
    assert_agrees(graph, model, token_feed(right_padded(20, 3)))


def dense_results(graph):
    return [
        line.split("-> ")[1].split("  ")[0] for line in str(graph).splitlines() if "  dense" in line
    ]


def test_queries_keys_and_values_come_from_one_product():
    graph = tt.Graph.from_model(encoder(MASKED_MEAN))
    assert dense_results(graph) == [f"(batch, length, {3 * WIDTH})", f"(batch, length, {WIDTH})"]
    assert "copy" not in summary(graph._program)


def test_the_last_layer_is_computed_for_the_first_token_alone():
    results = sorted(dense_results(tt.Graph.from_model(encoder(FIRST))))
    assert results == [*[f"(batch, 1, {WIDTH})"] * 2, f"(batch, length, {2 * WIDTH})"]


def test_a_second_reader_keeps_every_token():
    model = encoder(f"{MASKED_SUM} top = Gather<axis=1>(tokens, zero_index) y = Add(top, total)")
    graph = tt.Graph.from_model(model)
    assert all("length" in shape for shape in dense_results(graph))
    assert_agrees(graph, model, token_feed(MASKS["several groups"]))


@pytest.mark.parametrize(
    ("indices", "is_a_view"),
    [
        ("i = Add(down, along)", True),
        ("i = Mul(column, along)", False),
        ("back = Mul(along, minus) i = Add(down, back)", False),
        ("up = Add(down, along) i = Add(up, minus)", False),
    ],
)
def test_evenly_spaced_indices_become_a_view(indices, is_a_view):
    program = checked(
        f"""(float[batch, length] x) => (y) {{
        shape = Shape(x) rows = Gather(shape, zero) length = Gather(shape, one)
        samples = Range(zero, rows, one) column = Unsqueeze(samples, axis)
        along = Range(zero, length, one) down = Mul(column, length) {indices}
        flat = Reshape(x, all) picked = Gather(flat, i) y = Neg(picked) }}""",
        zero=0,
        one=1,
        minus=-1,
        axis=[1],
        all=[-1],
    )
    assert any(node.kind == "gather" for node in program.nodes) != is_a_view


def test_evenly_spaced_indices_beyond_the_table_are_an_error():
    graph = tt.Graph(
        checked(
            """(float[length] x) => (y) { shape = Shape(x) length = Gather(shape, zero)
            along = Range(zero, length, one) i = Add(along, along) rows = Gather(table, i)
            y = Add(rows, x) }""",
            zero=0,
            one=1,
            table=(6,),
        )
    )
    with pytest.raises(ValueError, match="index 6"):
        graph(np.zeros(4, np.float32))


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(("precision", "error"), [("float16", 1e-3), ("int8", 0.02)])
def test_a_saved_embedding_table_is_rounded(tmp_path, precision, error):
    words = 4096
    # The rows differ in size by far more than one scale for the table could follow.
    table = (
        np.random.default_rng(0).normal(size=(words, WIDTH)) * np.logspace(-2, 2, words)[:, None]
    )
    graph = tt.Graph.from_model(encoder("y = Identity(words)", word_table=table))
    graph.save(path := tmp_path / "table.safetensors", precision)
    assert path.stat().st_size < 1.15 * table.size * np.dtype(precision).itemsize
    feed = token_feed(right_padded(20, 20), words=words)
    (rows,), expected = tt.Graph.load(path).run(feed), table[feed["ids"]]
    assert (
        np.linalg.norm(rows - expected, axis=2) < error * np.linalg.norm(expected, axis=2)
    ).all()


@pytest.mark.parametrize("queries", ["1", "length"])
def test_the_attention_operator_with_a_boolean_mask_is_one_node(queries):
    model = text_model(
        f"""(float[batch, 2, length, 8] x, bool[batch, 1, {queries}, length] mask) => (y) {{
        y = Attention(x, x, x, mask) }}"""
    )
    model.opset_import[0].version = 23
    program = import_onnx(model)
    assert [node.kind for node in program.nodes] == ["elementwise", "attention"]
    feed = random_feed(program, 2, 5)
    feed["mask"][0] = False
    (y,), x = tt.Graph(program).run(feed), feed["x"][1]
    shares = np.exp(x @ x.transpose(0, 2, 1) / 8**0.5) * feed["mask"][1]
    expected = shares @ x / np.maximum(shares.sum(axis=-1, keepdims=True), 1e-30)
    np.testing.assert_allclose(y, [0 * expected, expected], atol=1e-5)


def test_other_zeros_among_the_shares_are_not_fused_away():
    program = checked(
        """(float[batch, length, 8] x, float[batch, 1, length] bias) => (y) {
        k = Transpose<perm=[0, 2, 1]>(x) products = MatMul(x, k) scores = Add(products, bias)
        all = Softmax(scores) low = Less(bias, zero) shares = Where(low, zero, all)
        y = MatMul(shares, x) }""",
        zero=0.0,
    )
    assert "attention" not in [node.kind for node in program.nodes]


@pytest.mark.parametrize("length", ["5", "length"])
@pytest.mark.parametrize("mask", ["", ", mask"])
def test_the_attention_operator_that_hides_no_key_is_one_node(length, mask):
    model = text_model(
        f"""(float[batch, 2, {length}, 8] x) => (y) {{
        rows = Shape<end=1>(x) keys = Shape<start=2, end=3>(x)
        shape = Concat<axis=0>(rows, one, keys, keys) mask = Expand(yes, shape)
        y = Attention(x, x, x{mask}) }}""",
        one=[1],
        yes=True,
    )
    model.opset_import[0].version = 23
    assert summary(tt.Graph.from_model(model)._program) == ["attention"]
