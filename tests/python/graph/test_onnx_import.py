"""Free axes, `shapes=`, `constants=`, functions, and the refusals of the ONNX importer."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from imported_graphs import assert_agrees, checked, random_feed, summary
from onnx_graphs import graph_model, text_model
from tensortach.backend import active
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.graph.importers.onnx import import_onnx
from tensortach.graph.importers.onnx.operators import GROUPS


def shape_of_input(program, position=0):
    shape = program.tensors[program.inputs[position].tensor].shape
    return tuple(size if isinstance(size, int) else program.axes[size.number] for size in shape)


@pytest.mark.parametrize("size", [None, -1, 0, "?"])
def test_an_axis_without_a_name_is_free(size):
    model = graph_model(["y = Relu(x)"], shape=(size, size, 4))
    program = import_onnx(model)
    assert shape_of_input(program) == ("x_axis0", "x_axis1", 4)
    assert active.graph_engine(program).call(np.ones((2, 5, 4))).shape == (2, 5, 4)


def test_axes_that_must_be_equal_become_one_and_a_forced_axis_is_fixed():
    program = checked(
        "(float[a, n] x, float[b, 3] z) => (float[?, ?] y) { h = MatMul(x, w) y = Add(z, h) }",
        w=(4, 3),
    )
    assert [shape_of_input(program, position) for position in (0, 1)] == [("a", 4), ("a", 3)]


def test_shapes_fixes_an_axis_wherever_its_name_appears():
    model = text_model("(float[n, m] x, float[n] z) => (float[?] y) { y = Relu(z) }")
    program = import_onnx(model, shapes={"x": (2, None)})
    assert [shape_of_input(program, position) for position in (0, 1)] == [(2, "m"), (2,)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shapes": {"z": (1, 4)}}, r"shapes= names 'z'; the model's inputs are \['x'\]"),
        ({"shapes": {"x": (1, 5)}}, r"shape \['batch', 4\], which \[1, 5\] does not fit"),
        ({"shapes": {"x": (4,)}}, "does not fit"),
        ({"shapes": {"x": (1.5, 4)}}, "must hold integers"),
        ({"constants": {"z": 1}}, "constants= names 'z'"),
        ({"constants": {"x": np.ones((2, 3))}}, "does not fit"),
        ({"constants": {"x": "loud"}}, "must hold numbers"),
        ({"state": {"z": "x"}}, r"state= names the output 'z'; the model's are \['y'\]"),
        ({"state": {"y": "z"}}, "state= names the input 'z'"),
        ({"state": {"y": "x"}}, "state 'x' and of the output 'y'.* are 3 and 4"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        import_onnx(graph_model(["y = MatMul(x, w)"], w=(4, 3)), **arguments)


@pytest.mark.parametrize(
    "positions",
    [
        "p = Slice(table, zero, n)",
        "i = Slice(ids, zero, n) p = Gather(table, i)",
        "c = Squeeze(n) i = Range(start, c, step) p = Gather(table, i)",
    ],
)
def test_a_sequence_longer_than_its_table_of_positions_is_refused_by_name(positions):
    lines = f"n = Shape<end=1>(x) {positions} y = Add(x, p)"
    text = f"(float[length, 4] x) => (float[?, ?] y) {{ {lines} }}"
    program = checked(text, table=(8, 4), zero=[0], ids=np.arange(8), start=0, step=1)
    assert summary(program) == ["elementwise add"]
    engine = active.graph_engine(program)
    assert engine.call(np.ones((8, 4))).shape == (8, 4)
    with pytest.raises(InputError, match="length must be at most 8"):
        engine.call(np.ones((9, 4)))


def test_a_size_can_be_used_as_a_value():
    lines = "s = Shape(x) f = Cast<to=1>(s) n = Gather(f, first) y = Div(x, n)"
    checked(f"(float[batch, 4] x) => (float[?, ?] y) {{ {lines} }}", first=0)


def test_an_empty_batch_gives_an_empty_result():
    lines = ["f = Flatten(x) s = Shape(f) h = MatMul(f, w) r = Reshape<allowzero=1>(h, s)"]
    model = graph_model([*lines, "y = Concat<axis=1>(r, f)"], shape=("batch", 2, 2), w=(4, 4))
    assert_agrees(model, import_onnx(model), 0)


BRANCH = """y = If(c) <then_branch = a () => (float[?, ?] r) { r = Relu(x) },
    else_branch = b () => (float[?, ?] r) { r = Atan(x) }>"""


def test_a_branch_on_a_constant_input_folds():
    model = text_model(
        f"(float[n, 4] x, int64 rate) => (float[?, ?] y) {{ c = Equal(rate, usual) {BRANCH} }}",
        usual=16000,
    )
    assert summary(import_onnx(model, constants={"rate": 16000})) == ["elementwise relu"]
    with pytest.raises(UnsupportedModelError, match=r"input 'rate'.*constants=\{'rate': ...\}"):
        import_onnx(model)
    with pytest.raises(InputError, match=r"is int64, so it cannot hold 0\.5"):
        import_onnx(model, constants={"rate": 0.5})


def test_a_branch_on_a_free_axis_asks_for_shapes():
    lines = f"s = Shape<end=1>(x) c = Greater(s, two) {BRANCH}"
    model = text_model(f"(float[n, 4] x) => (float[?, ?] y) {{ {lines} }}", two=2)
    with pytest.raises(UnsupportedModelError, match=r"axis 'n' cannot stay free.*shapes=\{'x'"):
        import_onnx(model)
    assert summary(import_onnx(model, shapes={"x": (3, 4)})) == ["elementwise relu"]


def with_functions(body, functions):
    imports = '"" : 17, "own" : 1'
    header = f'<domain: "own", opset_import: [{imports}]>'
    return onnx.parser.parse_model(
        f"<ir_version: 9, opset_import: [{imports}]> g (float[n, 4] x) => (float[?, ?] y) "
        f"{{ {body} }} {' '.join(header + function for function in functions)}"
    )


def test_local_functions_are_inlined_with_their_attributes():
    model = with_functions(
        "h = own.Outer<slope=0.3>(x) y = own.Inner(h)",
        [
            "Inner <a: float = 0.5> (p) => (q) { q = LeakyRelu<alpha: float = @a>(p) }",
            "Outer <slope> (p) => (q) { h = own.Inner<a: float = @slope>(p) q = Neg(h) }",
        ],
    )
    program = import_onnx(model)
    x = random_feed(program)["x"]
    wanted = np.where(x < 0, -0.3 * x, -0.5 * x)
    np.testing.assert_allclose(active.graph_engine(program).call(x), wanted, rtol=1e-6)


def test_a_function_that_calls_itself_is_refused():
    model = with_functions("y = own.Again(x)", ["Again (p) => (q) { q = own.Again(p) }"])
    with pytest.raises(UnsupportedModelError, match="64 deep"):
        import_onnx(model)


def test_one_line_lists_every_unsupported_operator_that_an_output_needs():
    lines = ["a = Atan(x) b = Relu(a) c = Sinh(b) d = Atan(c) unused = Cosh(x) y = own.Thing(d)"]
    with pytest.raises(UnsupportedModelError) as refusal:
        import_onnx(graph_model(lines))
    assert str(refusal.value) == (
        "the engine does not support the operators "
        "Atan (node 'a'), Sinh (node 'c'), own.Thing (node 'y')"
    )


def test_a_sampled_output_is_refused_with_the_outputs_that_would_run():
    model = graph_model(["m = Tanh(x) r = RandomNormalLike(m) y = Add(m, r)"], outputs=("y", "m"))
    with pytest.raises(UnsupportedModelError, match=r"no random numbers: keep the outputs \['m'\]"):
        import_onnx(model)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('y = Gelu<approximate="cubic">(x)', "its approximate is 'cubic'"),
        ("y = Relu<ceiling=6.0>(x)", "its attribute 'ceiling'"),
        ("y = Shrink<width=6.0>(x)", "its attribute 'width'"),
        ("y = Gemm<transB=2>(x, w)", "its transB is 2"),
        ("y = Cast<to=10>(x)", "it rounds to float16"),
        ("y = Dropout(x, half, yes)", "export the model in eval mode"),
        ("y = BatchNormalization<training_mode=1>(x, v, v, v, v)", "export the model in eval mode"),
    ],
)
def test_what_would_change_the_result_is_refused_at_its_node(line, message):
    model = graph_model([line], w=(4, 4), v=(4,), half=0.5, yes=True)
    with pytest.raises(UnsupportedModelError, match=f"^cannot import node 'y' .*{message}"):
        import_onnx(model)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = Relu(nothing)", "no earlier node gives 'nothing'"),
        ("y = MatMul(x, w)", "must be equal, and are 4 and 5"),
        ("y = Add(x)", "its input 1 is missing"),
        ("y = Softmax<axis=2>(x)", "not distinct axes"),
        ("y = Gather<axis=1>(x, far)", "an index lies outside an axis of length 4"),
        ("y = Add(x, far)", "types"),
    ],
)
def test_a_malformed_node_is_named(line, message):
    with pytest.raises(InputError, match=f"^cannot import node 'y' .*{message}"):
        import_onnx(graph_model([line], w=(5, 4), far=[4]))


def test_an_output_that_is_listed_twice_is_named():
    with pytest.raises(UnsupportedModelError, match="lists the output 'y' twice"):
        import_onnx(graph_model(["y = Relu(x)"], outputs=("y", "y")))


def test_a_deep_model_needs_no_recursion():
    steps = [f"h{i + 1} = {'Neg' if i % 3 else 'Transpose'}(h{i})" for i in range(1500)]
    model = graph_model(["h0 = Abs(x)", *steps, "y = Abs(h1500)"])
    assert_agrees(model, import_onnx(model))


def test_a_huge_constant_of_one_value_takes_no_memory():
    lines = ["c = ConstantOfShape(size) a = Add(c, one) s = Slice(a, zero, four) y = Add(x, s)"]
    program = import_onnx(graph_model(lines, size=[2**36], one=1.0, zero=[0], four=[4]))
    assert sum(values.size for values in program.constants.values()) == 1


def test_the_manual_lists_the_table_of_operators():
    page = (Path(__file__).parents[3] / "docs" / "onnx-operators.md").read_text()
    rows = dict(re.findall(r"^\| (.+?) \| (.+?) \|$", page, re.MULTILINE))
    for group, operators in GROUPS.items():
        assert rows[group] == ", ".join(sorted(name.split(".")[-1] for name in operators))
