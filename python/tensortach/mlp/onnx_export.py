"""Writes an MLP as ONNX, in the form that other runtimes fuse and quantize."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensortach.backend import Layer
from tensortach.base.errors import UnsupportedModelError
from tensortach.base.optional import require
from tensortach.mlp.readout import Readout

if TYPE_CHECKING:
    import onnx

READOUT_KEY = "tensortach.predict"

_OPSET = 13
# Gelu as one node is newer, so only the models that use it ask for a newer runtime.
_GELU_OPSET = 20
_MAX_WEIGHT_BYTES = 2**31 - 2**24
_NODE_OF_ACTIVATION: dict[str, tuple[str, dict[str, Any]]] = {
    "relu": ("Relu", {}),
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("Tanh", {}),
    "gelu": ("Gelu", {}),
    "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
    "elu": ("Elu", {}),
    "leaky_relu": ("LeakyRelu", {}),
    "softmax": ("Softmax", {"axis": 1}),
}


def onnx_model(layers: Sequence[Layer], readout: Readout | None) -> onnx.ModelProto:
    """Builds a model from "x", of shape (batch, inputs), to "y". The readout is metadata."""
    if sum(layer.weights.nbytes + layer.bias.nbytes for layer in layers) > _MAX_WEIGHT_BYTES:
        raise UnsupportedModelError("the weights do not fit in one ONNX file, which holds 2 GiB")
    helper, to_tensor = require("onnx.helper"), require("onnx.numpy_helper").from_array
    nodes: list[onnx.NodeProto] = []
    tensors = []
    for index, layer in enumerate(layers):
        name = f"layer{index}"
        weights, bias = f"{name}.weights", f"{name}.bias"
        tensors += [to_tensor(layer.weights, weights), to_tensor(layer.bias, bias)]
        source = nodes[-1].output[0] if nodes else "x"
        nodes.append(_node("Gemm", [source, weights, bias], name))
        nodes += _activation_nodes(layer.activation, nodes[-1].output[0], name)
    nodes[-1].output[0] = "y"

    x, y = _rows("x", len(layers[0].weights)), _rows("y", len(layers[-1].bias))
    has_gelu = any(node.op_type == "Gelu" for node in nodes)
    opsets = [helper.make_opsetid("", _GELU_OPSET if has_gelu else _OPSET)]
    model: onnx.ModelProto = helper.make_model(
        helper.make_graph(nodes, "mlp", [x], [y], tensors),
        producer_name="tensortach",
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
    )
    if readout is not None:
        helper.set_model_props(model, {READOUT_KEY: readout.to_json()})
    return model


def _activation_nodes(activation: str, source: str, layer_name: str) -> list[onnx.NodeProto]:
    if activation == "identity":
        return []
    if activation == "silu":
        gate = _node("Sigmoid", [source], layer_name)
        return [gate, _node("Mul", [source, gate.output[0]], layer_name)]
    op, attributes = _NODE_OF_ACTIVATION[activation]
    return [_node(op, [source], layer_name, **attributes)]


def _node(op: str, inputs: list[str], layer_name: str, **attributes: Any) -> onnx.NodeProto:
    name = f"{layer_name}.{op.lower()}"
    node: onnx.NodeProto = require("onnx.helper").make_node(
        op, inputs, [f"{name}.output"], name, **attributes
    )
    return node


def _rows(name: str, width: int) -> onnx.ValueInfoProto:
    value: onnx.ValueInfoProto = require("onnx.helper").make_tensor_value_info(
        name, require("onnx").TensorProto.FLOAT, ["batch", width]
    )
    return value
