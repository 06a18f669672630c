"""Recurrent layers, delay lines and other state, over chained steps."""

import numpy as np
import pytest

from imported_graphs import checked, summary
from onnx_graphs import text_model
from tensortach.backend import active
from tensortach.backend.sizes import Sizes
from tensortach.graph.importers.onnx import import_onnx, suggest_state
from tensortach.onnx_io.reading import checking_session


def chained(model, state, lengths=(4, 1, 9, 2, 2)):
    """The program, once its stream has followed ONNX Runtime through calls of these lengths."""
    program, rng = import_onnx(model, state=state), np.random.default_rng(0)
    stream = active.graph_engine(program).stream("float32")
    session = checking_session(model.SerializeToString(), threads=1)
    names, held = [output.name for output in model.graph.output], {}
    for length in lengths:
        sizes = Sizes(program, [length if axis == "frames" else 2 for axis in program.axes])
        x = rng.normal(size=sizes.shape(program.tensors[program.inputs[0].tensor].shape))
        zeros = {s.input_name: np.zeros(sizes.shape(s.view.shape), "f") for s in program.states}
        feed = zeros | held | {"x": x.astype("float32")}
        wanted = dict(zip(names, session.run(None, feed), strict=True))
        held = {name: wanted[output] for output, name in state.items()}
        np.testing.assert_allclose(stream.call(feed["x"]), wanted["y"], rtol=1e-4, atol=1e-5)
        for kept, port in zip(stream.get_state(), program.states, strict=True):
            np.testing.assert_allclose(kept, held[port.input_name], rtol=1e-4, atol=1e-5)
    return program


@pytest.mark.parametrize("frames", ["frames", 2, 7])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_delay_line_copies_nothing(frames, is_transposed):
    order = "<perm=[0, 2, 1]>" if is_transposed else "<perm=[0, 1, 2]>"
    shape = "batch, 4, 3" if is_transposed else "batch, 3, 4"
    model = text_model(
        f"""(float[batch, 1, {frames}] x, float[{shape}] s)
        => (float[?, ?, ?] y, float[{shape}] t) {{
        h = Conv(x, w) past = Transpose{order}(s) all = Concat<axis=2>(past, h)
        tail = Slice(all, start, end, axis) t = Transpose{order}(tail)
        y = Conv<dilations=[2]>(all, v) }}""",
        w=(3, 1, 1),
        v=(1, 3, 3),
        start=[-4],
        end=[2**63 - 1],
        axis=[2],
    )
    assert summary(chained(model, {"t": "s"})) == ["dense identity"] * 2


def test_a_state_that_is_not_the_tail_is_no_delay_line():
    model = text_model(
        """(float[batch, 2] x, float[batch, 3] s) => (float[?, ?] y, float[batch, 3] t) {
        all = Concat<axis=1>(s, x) t = Slice(all, start, end, axis) y = Tanh(all) }""",
        start=[1],
        end=[4],
        axis=[1],
    )
    chained(model, {"t": "s"})


def test_states_may_swap_pass_through_and_be_an_output_too():
    model = text_model(
        """(float[2] x, float[2] a, float[2] b, float[2] c)
        => (float[2] y, float[2] a2, float[2] b2, float[2] c2) {
        y = Sum(x, a, c) a2 = Identity(b) b2 = Identity(y) c2 = Identity(c) }"""
    )
    chained(model, {"a2": "a", "b2": "b", "c2": "c"})


def test_an_lstm_reads_and_writes_its_packed_state_in_place():
    model = text_model(
        """(float[frames, ?, 3] x, float[1, ?, 5, 2] s)
        => (float[?, ?, ?, ?] y, float[1, ?, 5, 2] t) {
        h = Gather<axis=3>(s, zero) c = Gather<axis=3>(s, one)
        y, h2, c2 = LSTM<hidden_size=5>(x, w, r, b, , h, c)
        h3 = Unsqueeze(h2, last) c3 = Unsqueeze(c2, last) t = Concat<axis=3>(h3, c3) }""",
        w=(1, 20, 3),
        r=(1, 20, 5),
        b=(1, 40),
        zero=0,
        one=1,
        last=[3],
    )
    assert summary(chained(model, {"t": "s"})) == ["dense identity", "recurrent lstm"]


def test_updates_of_one_cache_copy_only_what_they_keep():
    model = text_model(
        """(float[1, 4] x, float[3, 4] s) => (float[?, ?] y, float[3, 4] t) {
        old = Gather(s, row) a = Add(x, old) u = ScatterND(s, first, a)
        other = Gather(u, next) y = Sub(a, other) b = Tanh(y) t = ScatterND(u, second, b) }""",
        row=[0],
        next=[1],
        first=[[0]],
        second=[[1]],
    )
    kinds = [node.kind for node in chained(model, {"t": "s"}).nodes]
    assert kinds == ["elementwise"] * 3 + ["copy"]


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_sequence_lengths_and_initial_states(op, gates, direction):
    sides = 1 + (direction == "bidirectional")
    checked(
        f"""(float[4, 3, 2] x, float[{sides}, 3, 5] h)
        => (float[?, ?, ?, ?] y, float[?, ?, ?] last) {{
        y, last = {op}<hidden_size=5, direction="{direction}">(x, w, r, b, lengths, h) }}""",
        w=(sides, gates * 5, 2),
        r=(sides, gates * 5, 5),
        b=(sides, gates * 10),
        lengths=np.array([4, 1, 3], "int32"),
    )


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_padding_leaves_the_image_free(op, padding):
    line = f'y = {op}<auto_pad="{padding}", strides=[2, 1]>(x, w)'
    program = checked(
        f"(float[n, 2, h, w] x) => (float[?, ?, ?, ?] y) {{ {line} }}", w=(2, 2, 3, 2)
    )
    assert program.axes == ("n", "h", "w")


@pytest.mark.parametrize(
    ("inputs", "outputs", "pairs"),
    [
        ("x[4] h[8] c[8]", "y[4] c_out[8] h_out[8]", {"c_out": "c", "h_out": "h"}),
        ("x[4] h0[8] c0[8]", "y[4] hn[8] cn[8]", {"hn": "h0", "cn": "c0"}),
        ("input[n] state[2,n]", "output[n] stateN[m,k]", {"stateN": "state"}),
        ("x[4] s1[8] s2[8]", "y[4] new_s2[8] new_s1[8]", {"new_s2": "s2", "new_s1": "s1"}),
        ("input_2[4] input_3[8]", "activation[4] stack[8]", {"stack": "input_3"}),
        ("input_1[4] input_2[8] input_3[8]", "output_1[4] output_2[8] output_3[8]", {}),
        ("x[4] h[8]", "y[4] h_out[9]", {}),
        ("audio_in[4]", "audio_out[4]", {}),
    ],
)
def test_state_is_suggested_from_names_and_shapes(inputs, outputs, pairs):
    def ports(text):
        return ", ".join("float[{1} {0}".format(*port.split("[")) for port in text.split())

    assert suggest_state(text_model(f"({ports(inputs)}) => ({ports(outputs)}) {{ }}")) == pairs
