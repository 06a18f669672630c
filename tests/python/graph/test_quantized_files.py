"""Files that ONNX Runtime has quantized, dynamically or as QuantizeLinear and DequantizeLinear."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import tensortach as tt
from onnx_graphs import normal_rows, parsed, run_onnx, text_model
from small_encoders import MASKED_MEAN, encoder, right_padded, token_feed
from tensortach.base.errors import UnsupportedModelError
from tensortach.graph.checking import relative_error
from tensortach.onnx_io.running import OnnxReference

IMAGES = normal_rows(8, 80, 5, 5)


def network():
    return parsed(
        "(float[batch, 80, 5, 5] x) => (float[batch, 24] y)",
        "c = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, kernel, shift) r = Relu(c) f = Flatten(r)"
        " g = Gemm<transB=1>(f, w, bias) t = Relu(g) y = MatMul(t, u)",
        kernel=(80, 80, 3, 3),
        shift=(80,),
        w=(40, 720),
        bias=(40,),
        u=(40, 24),
    )


def products(graph):
    return [node for node in graph._program.nodes if node.kind == "dense"]


class Calibration:
    def __init__(self):
        self.feeds = iter([{"x": IMAGES}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamic_file_is_no_further_from_float32_than_it_was(tmp_path, per_channel):
    path, exact = tmp_path / "dynamic.onnx", run_onnx(network(), IMAGES)
    options = {"per_channel": per_channel, "weight_type": QuantType.QUInt8}
    quantization.quantize_dynamic(network(), path, **options)
    assert {"ConvInteger", "MatMulInteger"} <= {n.op_type for n in onnx.load(path).graph.node}
    graph, theirs = tt.Graph.from_model(path), run_onnx(path, IMAGES)
    assert [node.options[-1] for node in products(graph)] == [1, 1, 1]
    assert relative_error(graph(IMAGES), exact) < relative_error(theirs, exact)
    for precision in ("float32", "int8"):
        assert relative_error(graph(IMAGES, precision=precision), theirs) < 0.03


@pytest.mark.parametrize("only_weights", [True, False])
def test_a_dynamic_encoder_keeps_its_attention_and_leaves_out_padding(tmp_path, only_weights):
    model, path = onnx.shape_inference.infer_shapes(encoder(MASKED_MEAN)), tmp_path / "dynamic.onnx"
    options = {"reduce_range": True, "extra_options": {"MatMulConstBOnly": only_weights}}
    quantization.quantize_dynamic(model, path, **options)
    graph, feed = tt.Graph.from_model(path), token_feed(right_padded(20, 3))
    assert "attention" in [node.kind for node in graph._program.nodes]
    assert "leaves out the padding" in str(graph)
    assert relative_error(graph.run(feed, "int8")[0], OnnxReference(model).run(feed)[0]) < 0.04


def test_symmetric_weights_are_saved_as_the_same_integers(tmp_path):
    model = parsed("(float[batch, 40] x) => (float[batch, 24] y)", "y = MatMul(x, u)", u=(40, 24))
    quantization.quantize_dynamic(model, path := tmp_path / "dynamic.onnx", per_channel=True)
    (theirs,) = [t for t in onnx.load(path).graph.initializer if t.name == "u_quantized"]
    tt.Graph.from_model(path).save(tmp_path / "int8.safetensors", "int8")
    graph = tt.Graph.load(tmp_path / "int8.safetensors")
    ours = graph._program.constants[products(graph)[0].weights[0]]
    np.testing.assert_array_equal(ours, onnx.numpy_helper.to_array(theirs))


@pytest.mark.parametrize(
    ("activations", "per_channel"), [(QuantType.QUInt8, True), (QuantType.QInt8, False)]
)
def test_a_qdq_file_rounds_and_saturates_as_its_source_does(tmp_path, activations, per_channel):
    path = tmp_path / "qdq.onnx"
    options = {"activation_type": activations, "per_channel": per_channel}
    quantization.quantize_static(network(), path, Calibration(), QuantFormat.QDQ, **options)
    graph, reference = tt.Graph.from_model(path), OnnxReference(onnx.load(path))
    assert [node.options[-1] for node in products(graph)] == [1, 1, 1]
    for x in (IMAGES, 4 * IMAGES):
        (expected,) = reference.run({"x": x})
        assert relative_error(graph(x), expected) < 0.005
        assert relative_error(graph(x, precision="int8"), expected) < 0.03


@pytest.mark.parametrize(
    ("body", "operator"),
    [
        ("q = QuantizeLinear(x, s) y = Cast<to=1>(q)", "QuantizeLinear"),
        # The input's own scale is missing, so the result does depend on how it is rounded.
        (
            "q, own, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z) c = Cast<to=1>(p)"
            " both = Mul(s, s) y = Mul(c, both)",
            "MatMulInteger",
        ),
    ],
)
def test_other_uses_of_the_integers_are_refused(body, operator):
    text = f"(float[batch, 4] x) => (y) {{ {body} }}"
    with pytest.raises(UnsupportedModelError, match=operator):
        tt.Graph.from_model(text_model(text, s=0.1, w=np.ones((4, 4), np.int8)))
