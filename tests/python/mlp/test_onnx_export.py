import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import tensortach as tt
from onnx_graphs import assert_within_1e5, normal_rows, run_onnx
from tensortach.backend import ACTIVATIONS
from tensortach.base.errors import InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_runs_elsewhere_and_comes_back_unchanged(path, activation):
    mlp = tt.MLP([5, 7, 1, 3], [activation] * 3)
    mlp.biases = [normal_rows(size) for size in mlp.layer_sizes[1:]]
    mlp.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    for x in (normal_rows(1, 5), normal_rows(9, 5)):
        assert_within_1e5(run_onnx(path, x), mlp(x))
    back = tt.MLP.from_model(path)
    assert back.activations == mlp.activations
    for ours, theirs in zip(mlp.weights + mlp.biases, back.weights + back.biases, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_openvino_runs_every_activation(path):
    openvino = pytest.importorskip("openvino")
    mlp, x = tt.MLP([6] * (len(ACTIVATIONS) + 1), ACTIVATIONS), normal_rows(3, 6)
    mlp.to_onnx(path)
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert_within_1e5(compiled({"x": x})["y"], mlp(x))


def test_old_runtimes_can_open_it(path):
    tt.MLP([4, 3, 2]).to_onnx(path)
    model = onnx.load(path)
    assert (model.ir_version, model.opset_import[0].version) == (7, 13)


def test_onnx_runtime_quantizes_every_layer(path, tmp_path):
    tt.MLP([32, 16, 8, 4]).to_onnx(path)
    quantize_dynamic(path, tmp_path / "int8.onnx")
    operators = [node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node]
    assert operators.count("MatMulInteger") == 3


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"task": "x"}', '{"task": "classification", "labels": [1], "dtype": "i8"}']
)
def test_damaged_labels_are_refused(path, text):
    tt.MLP([4, 3]).to_onnx(path)
    model = onnx.load(path)
    model.metadata_props.add(key="tensortach.predict", value=text)
    with pytest.raises(InputError, match="stored"):
        tt.MLP.from_model(model)
