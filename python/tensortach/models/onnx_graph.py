"""What an ONNX graph takes and gives."""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING

from tensortach.base.errors import InputError
from tensortach.base.optional import require
from tensortach.data.inputs import InputSpec
from tensortach.onnx_io.reading import all_nodes, graph_inputs

if TYPE_CHECKING:
    import onnx

# TensorProto's element types, by number, so that reading them needs no import.
_FLOATS = {1: "float32", 10: "float16", 11: "float64"}
_DTYPES = _FLOATS | {2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64"}
_DTYPES |= {9: "bool", 12: "uint32", 13: "uint64"}
_KEEPS_VALUES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_INTEGER_PRODUCTS = {"MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv", "QGemm"}
_INTEGER_PRODUCTS |= {"DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "QAttention"}


def input_specs(model: onnx.ModelProto) -> list[InputSpec]:
    values = graph_inputs(model)
    if not values:
        raise InputError("the model has no inputs")
    batch = fixed_batch(model)
    specs = []
    for value in values:
        tensor = value.type.tensor_type
        if tensor.elem_type not in _DTYPES or not tensor.HasField("shape"):
            raise InputError(f"the input {value.name!r} is not a tensor of numbers of known rank")
        shape = _shape(value)
        batched = bool(shape) and shape[0] in (None, batch)
        row_shape = shape[1:] if batched else shape
        limit = None if tensor.elem_type in _FLOATS else _id_limit(model, value.name)
        axes = tuple(dim.dim_param for dim in tensor.shape.dim)[batched:]
        dtype = _DTYPES[tensor.elem_type]
        specs.append(InputSpec(value.name, dtype, row_shape, batched, limit, axes))
    return specs


def fixed_batch(model: onnx.ModelProto) -> int | None:
    """The batch size that the model was exported with, where it takes no other."""
    shapes = [_shape(value) for value in graph_inputs(model)]
    if any(shape and shape[0] is None for shape in shapes):
        return None
    return next((shape[0] for shape in shapes if len(shape) > 1), None)


def graph_precision(model: onnx.ModelProto) -> str:
    """int8 for a quantized graph, else the float type that most of its weights have."""
    operators = {node.op_type for node in all_nodes(model.graph)}
    if operators & _INTEGER_PRODUCTS or "QuantizeLinear" in operators:
        return "int8"
    weights: Counter[str] = Counter()
    for tensor in model.graph.initializer:
        if tensor.data_type in _FLOATS:
            weights[_FLOATS[tensor.data_type]] += math.prod(tensor.dims)
    return weights.most_common(1)[0][0] if weights else "float32"


def is_classifier(model: onnx.ModelProto) -> bool | None:
    """None where the graph does not tell, as when it ends in logits."""
    makers = {output: node for node in model.graph.node for output in node.output}
    last = makers.get(model.graph.output[0].name)
    while last is not None and last.op_type in _KEEPS_VALUES and last.input:
        last = makers.pop(last.input[0], None)
    if _has_label_tail(model) or (last and last.op_type in ("Softmax", "LogSoftmax", "Sigmoid")):
        return True
    return False if model.producer_name == "skl2onnx" else None


def class_labels(model: onnx.ModelProto) -> list[object] | None:
    """What a classifier calls each of its scores, where the graph says."""
    tables = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_"):
                return [*attribute.ints, *(s.decode(errors="replace") for s in attribute.strings)]
        if node.op_type == "ArrayFeatureExtractor" and node.input and node.input[0] in tables:
            return list(require("onnx.numpy_helper").to_array(tables[node.input[0]]).flat)
    return None


def drop_label_tail(model: onnx.ModelProto) -> bool:
    """Make a classifier's graph end at its scores; True if it went on to labels.

    ONNX Runtime runs every node, whichever outputs are asked for. Left in, a ZipMap or a label
    lookup would charge it for work that our engine's `forward` does not do.
    """
    if not _has_label_tail(model):
        return False
    graph = model.graph
    scores = [v.name for v in graph.output if v.type.tensor_type.elem_type in _FLOATS]
    tails = [node for node in graph.node if node.op_type == "ZipMap"]
    if not scores and not tails:
        tails = [node for node in graph.node if node.op_type == "ArgMax"][-1:]
    scores += [name for node in tails for name in node.input[:1]]
    if not scores:
        return False
    del graph.output[:]
    # The runtimes infer the type, which may be float or double.
    for name in dict.fromkeys(scores):
        graph.output.add(name=name)
    _remove_unused(graph)
    return True


def _has_label_tail(model: onnx.ModelProto) -> bool:
    makers = {output: node for node in model.graph.node for output in node.output}
    for value in model.graph.output:
        node = makers.get(value.name)
        while node is not None and node.input:
            if node.op_type in ("ZipMap", "ArgMax") or node.op_type.endswith("Classifier"):
                return value.type.tensor_type.elem_type not in _FLOATS
            if node.op_type not in (*_KEEPS_VALUES, "ArrayFeatureExtractor"):
                break
            # Popping ends this even on a graph with a cycle.
            node = makers.pop(
                node.input[-1 if node.op_type == "ArrayFeatureExtractor" else 0], None
            )
    return False


def _remove_unused(graph: onnx.GraphProto) -> None:
    needed = {value.name for value in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.isdisjoint(node.output):
            del graph.node[index]
            continue
        needed.update(node.input)
        for attribute in node.attribute:
            needed.update(name for inner in all_nodes(attribute.g) for name in inner.input)
    needed.update(value.name for value in graph.input)
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name not in needed:
            del graph.initializer[index]


def _shape(value: onnx.ValueInfoProto) -> tuple[int | None, ...]:
    return tuple(d.dim_value if d.dim_value > 0 else None for d in value.type.tensor_type.shape.dim)


def _id_limit(model: onnx.ModelProto, name: str) -> int | None:
    """The length of the shortest table that this input indexes."""
    tables = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    aliases, limits = {name}, []
    for node in model.graph.node:
        if node.op_type in ("DequantizeLinear", "Cast") and node.input and node.input[0] in tables:
            tables |= dict.fromkeys(node.output, tables[node.input[0]])
        elif node.op_type in _KEEPS_VALUES and aliases.intersection(node.input[:1]):
            aliases.update(node.output)
        elif node.op_type == "Gather" and aliases.intersection(node.input[1:]):
            axis = next(
                (attribute.i for attribute in node.attribute if attribute.name == "axis"), 0
            )
            limits += list(tables.get(node.input[0], ()))[axis:][:1]
    return min(limits, default=None)
