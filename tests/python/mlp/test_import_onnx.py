import subprocess
import sys

import numpy as np
import pytest
from onnx import helper

import tensortach as tt
from onnx_graphs import assert_within_1e5, graph_model, normal_rows, run_onnx
from tensortach.base.errors import InputError, UnsupportedModelError

DENSE = ["p = MatMul(x, w)", "z = Add(b, p)"]
WEIGHTS = {"w": (4, 3), "b": (3,)}
KERAS_GELU = [
    *("n = Neg(z)", "s = Mul(n, root_half)", "e = Erf(s)", "c = Sub(one, e)"),
    *("h = Mul(half, z)", "y = Mul(h, c)"),
]
GELU_CONSTANTS = {"root_half": 0.5**0.5, "one": 1.0, "half": 0.5}


@pytest.mark.parametrize(
    ("lines", "constants", "activations"),
    [
        (["y = Softmax(z)"], {}, ["softmax"]),
        (KERAS_GELU, GELU_CONSTANTS, ["gelu"]),
        (["y = Max(zero, z)"], {"zero": 0.0}, ["relu"]),
        (["m = Mul(z, b)", "a = Sub(b, m)", "y = Tanh(a)"], {}, ["tanh"]),
        (["y = Gemm<alpha=0.5, beta=2.0>(z, v, b)"], {"v": (3, 3)}, ["identity"] * 2),
        (["h = Relu(z)", "y = Gemm<transB=1>(h, v)"], {"v": (2, 3)}, ["relu", "identity"]),
        (["unused = Sin(z)", "d = Dropout(z)", "y = Identity(d)"], {}, ["identity"]),
    ],
)
def test_spellings(lines, constants, activations):
    model, x = graph_model(DENSE + lines, **WEIGHTS, **constants), normal_rows(9, 4)
    mlp = tt.MLP.from_model(model)
    assert mlp.activations == activations
    assert_within_1e5(mlp(x), run_onnx(model, x))


@pytest.mark.parametrize("shape", [(4,), (1, 4), (100, 4), (1, 1, 4)])
def test_a_fixed_input_shape_gives_a_model_for_any_batch(shape):
    model, x = graph_model([*DENSE, "y = Relu(z)"], shape, **WEIGHTS), normal_rows(*shape)
    mlp = tt.MLP.from_model(model)
    assert_within_1e5(mlp(x), run_onnx(model, x))
    assert mlp(normal_rows(7, 4)).shape == (7, 3)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64"])
def test_integer_inputs_and_quantized_weights(dtype):
    lines = ["f = Cast<to=1>(x)", "w = DequantizeLinear(steps, step)", "y = MatMul(f, w)"]
    model = graph_model(lines, steps=np.arange(-6, 6, dtype=np.int8).reshape(4, 3), step=0.25)
    x = np.arange(8, dtype=dtype).reshape(2, 4)
    model.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(x.dtype)
    assert_within_1e5(tt.MLP.from_model(model)(x), x @ np.arange(-6, 6).reshape(4, 3) / 4)


def test_a_product_from_the_left_on_one_row():
    model = graph_model(["p = MatMul(w, x)", "y = Elu(p)"], (5,), w=(3, 5))
    mlp = tt.MLP.from_model(model)
    assert (mlp.layer_sizes, mlp.activations) == ([5, 3], ["elu"])
    assert_within_1e5(mlp(normal_rows(5)), run_onnx(model, normal_rows(5)))


def test_a_model_that_gives_only_classes():
    model = graph_model([*DENSE, "y = ArgMax<axis=1, keepdims=0>(z)"], **WEIGHTS)
    x = normal_rows(30, 4)
    np.testing.assert_array_equal(tt.MLP.from_model(model).predict(x), run_onnx(model, x))


@pytest.mark.parametrize(
    ("lines", "options", "cause"),
    [
        (["y = Relu(z)"], {"shape": ("batch", 2, 4)}, r"'p' \(MatMul\).*whole row"),
        (["y = Relu(z)"], {"shape": ("batch", "width")}, "fixed size"),
        (["y = Relu(z)"], {"shape": (10**12, 4)}, "more than"),
        (["y = Add(z, c)"], {"shape": (2, 4), "c": (2, 3)}, r"'y' \(Add\).*per feature"),
        (["y = Div(b, z)"], {}, r"'y' \(Div\)"),
        (["y = Concat<axis=1>(z, z)"], {}, r"'y' \(Concat\)"),
        (["y = Cast<to=10>(z)"], {}, "float16"),
        (["y = Dropout(z, r, on)"], {"r": 0.5, "on": True}, "eval mode"),
        (KERAS_GELU, GELU_CONSTANTS | {"one": 1.1}, r"'y' \(Mul\).*activations"),
        (["y = Neg(z)", "c = ArgMax<axis=1>(z)"], {"outputs": ["y", "c"]}, "does not follow"),
    ],
)
def test_refusals_name_the_cause(lines, options, cause):
    with pytest.raises(UnsupportedModelError, match=cause):
        tt.MLP.from_model(graph_model(DENSE + lines, **WEIGHTS, **options))


def test_several_inputs_are_refused():
    model = graph_model(["y = Add(x, other)"])
    model.graph.input.add(name="other")
    with pytest.raises(UnsupportedModelError, match="'x', 'other'"):
        tt.MLP.from_model(model)


def test_a_nan_weight_is_refused():
    with pytest.raises(InputError, match="NaN"):
        tt.MLP.from_model(graph_model(["y = MatMul(x, w)"], w=np.full((4, 2), np.nan)))


def test_a_graph_far_deeper_than_the_stack(tmp_path):
    depth = 2 * sys.getrecursionlimit()
    mlp = tt.MLP.from_weights([np.eye(2)[::-1]] * depth, [[0.5, -0.25]] * depth, ["relu"] * depth)
    mlp.to_onnx(tmp_path / "deep.onnx")
    back = tt.MLP.from_model(tmp_path / "deep.onnx")
    np.testing.assert_array_equal(back(normal_rows(3, 2)), mlp(normal_rows(3, 2)))


def test_a_corrupt_file_is_refused_in_one_line_or_imported_faithfully(tmp_path):
    path, x = tmp_path / "model.onnx", normal_rows(5, 4)
    content = graph_model(DENSE + KERAS_GELU, **WEIGHTS, **GELU_CONSTANTS).SerializeToString()
    generator = np.random.default_rng(0)
    messages = []
    for _ in range(600):
        damaged = bytearray(content)
        damaged[generator.integers(len(content))] ^= 1 << generator.integers(8)
        path.write_bytes(damaged)
        try:
            mlp = tt.MLP.from_model(path)
        except InputError as error:
            messages.append(str(error))
        else:
            expected = run_onnx(path, x)
            assert np.abs(mlp(x) - expected).max() <= 1e-4 * np.abs(expected).max()
    assert 300 < len(messages) < 600
    assert not [message for message in messages if "\n" in message]


@pytest.mark.parametrize(
    ("weights", "activation", "expected"),
    [
        ([[1.0, -1.0]], "identity", [0, 1]),
        ([[1.0]], "sigmoid", [1, 0]),
        ([[1.0]], "identity", [0.25, -3.0]),
    ],
)
def test_predict_without_a_stated_task(weights, activation, expected):
    mlp = tt.MLP.from_weights([weights], [np.zeros(len(weights[0]))], [activation])
    assert mlp.predict([[0.25], [-3.0]]).tolist() == expected


def test_importing_an_onnx_file_loads_no_training_framework(tmp_path):
    tt.MLP([2, 2]).to_onnx(tmp_path / "model.onnx")
    script = (
        "import sys, tensortach\n"
        "assert 'onnx' not in sys.modules\n"
        "tensortach.MLP.from_model('model.onnx')\n"
        "assert not {'torch', 'sklearn'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
