"""Small ONNX graphs, for forms that the installed exporters do not write."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def graph_model(lines, shape=("batch", 4), opset=17, outputs=("y",), **constants):
    """A model from lines such as "h = Relu(x)". A constant given as a tuple is random."""
    text = f'<ir_version: 8, opset_import: ["" : {opset}]> g () => () {{ {" ".join(lines)} }}'
    model = onnx.parser.parse_model(text)
    graph = model.graph
    graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape))
    for name in outputs:
        graph.output.add(name=name)
    _add_constants(graph, constants)
    for node in graph.node:
        node.name = node.output[0]
    return model


def text_model(text, **constants):
    """A model from ONNX's text format, starting at its list of inputs."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}')
    _add_constants(model.graph, constants)
    return model


def _add_constants(graph, constants):
    generator = np.random.default_rng(0)
    for name, value in constants.items():
        array = generator.standard_normal(value) if isinstance(value, tuple) else np.array(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        graph.initializer.append(numpy_helper.from_array(array, name))


def parsed(signature, body, **weights):
    text = f'<ir_version: 8, opset_import: ["" : 17]> g {signature} {{ {body} }}'
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name, shape in weights.items():
        values = random.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    for node in model.graph.node:
        node.name = f"make {node.output[0]}"
    return model


def two_heads():
    return parsed(
        "(float[batch, 40] x, int64[batch] kind) => (float[batch, 40] y, int64[batch] best)",
        "e = Gather(table, kind) p = MatMul(x, w) a = Add(p, e) r = Elu(a) y = Add(r, x)"
        " best = ArgMax<axis=1, keepdims=0>(y)",
        table=(5, 40),
        w=(40, 40),
    )


def cell():
    """Its state comes first among the inputs, and in the middle of the outputs."""
    return parsed(
        "(float[batch, 32] h, float[batch, 3] x)"
        " => (float[batch, 2] y, float[batch, 32] new_h, float[batch, 3] z)",
        "a = MatMul(x, w) b = MatMul(h, u) c = Add(a, b) s = Tanh(c)"
        " half = Constant<value_float=0.5>() new_h = Mul(s, half) y = MatMul(new_h, v) z = Neg(x)",
        w=(3, 32),
        u=(32, 32),
        v=(32, 2),
    )


def run_onnx(model, x):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def normal_rows(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def assert_within_1e5(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, equal_nan=False)
