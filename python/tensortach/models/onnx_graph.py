"""Reads facts from an ONNX graph: its inputs, its precision and whether it is a classifier."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tensortach.base.errors import InputError
from tensortach.base.optional import require
from tensortach.data.inputs import Feed, FreeAxes, InputSpec
from tensortach.onnx_io.reading import all_nodes, graph_inputs, read_onnx

if TYPE_CHECKING:
    import onnx

# TensorProto's element types, by number, so that reading them needs no import.
FLOAT_TYPES = {1: "float32", 10: "float16", 11: "float64"}
_DTYPES = FLOAT_TYPES | {2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64"}
_DTYPES |= {9: "bool", 12: "uint32", 13: "uint64"}
KEEPS_VALUES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_QUANTIZED_TYPES = {2: "int8", 3: "int8", 4: "int16", 5: "int16", 21: "int4", 22: "int4"}
_QUANTIZED_TYPES |= dict.fromkeys(range(17, 21), "float8") | {23: "float4", 25: "int2", 26: "int2"}
_INTEGER_PRODUCTS = {"MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv", "QGemm"}
_INTEGER_PRODUCTS |= {"DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "QAttention"}
_INTEGER_PRODUCTS |= {"MatMulIntegerToFloat"}
_READ_QUANTIZED_WEIGHTS = _INTEGER_PRODUCTS | {"DequantizeLinear", "GatherBlockQuantized", "Cast"}
# Exporters number these for each input, so two of them may well be the same axis.
_AUTOMATIC_NAME = re.compile(r"unk__\d+|.*dynamic_axes_\d+|[su]\d+")


def input_specs(model: onnx.ModelProto, guess_batch_axes: bool = True) -> list[InputSpec]:
    """Describes the model's inputs. `guess_batch_axes` is explained in `_batch_axes`."""
    values = graph_inputs(model)
    if not values:
        raise InputError("the model has no inputs")
    specs = []
    for value, axis in zip(values, _batch_axes(model, guess_batch_axes), strict=True):
        tensor = value.type.tensor_type
        if tensor.elem_type not in _DTYPES or not tensor.HasField("shape"):
            raise InputError(f"the input {value.name!r} is not a tensor of numbers of known rank")
        shape, names = list(_shape(value)), _axis_names(value)
        if axis is not None:
            del shape[axis], names[axis]
        is_float = tensor.elem_type in FLOAT_TYPES
        is_integer_scalar = not is_float and all(size == 1 for size in shape) and axis is None
        specs.append(
            InputSpec(
                value.name,
                _DTYPES[tensor.elem_type],
                tuple(shape),
                batched=axis is not None,
                id_limit=None if is_float else _id_limit(model, value.name),
                one_hot_length=None if is_float else _one_hot_length(model, value.name),
                axes=tuple(names),
                batch_axis=axis or 0,
                value=_compared_with(model, value.name) if is_integer_scalar else None,
            )
        )
    return specs


def _batch_axes(model: onnx.ModelProto, guess: bool) -> list[int | None]:
    """Finds each input's batch axis: by its name in any position, or else as its first axis.

    A sequence or a state that goes straight into a recurrent layer has its batch axis second.

    With `guess`, a lone unnamed dynamic axis after a fixed first axis is the batch axis too, as in
    an RNN state of shape (2, ?, 128), provided that another input starts with a dynamic axis.
    """
    values, fixed = graph_inputs(model), fixed_batch(model)
    shapes, names = [_shape(v) for v in values], [_axis_names(v) for v in values]
    usual = _usual_batch_axes(model)
    leading = [
        own[axis]
        for own, shape, axis in zip(names, shapes, usual, strict=True)
        if shape and shape[axis] is None
    ]
    explicit = [name for own in names for name in own if "batch" in name.lower()]
    batch_names = {*(explicit or leading[:1])} - {""}
    inner_names = {name for own in names for name in own[1:]} - {""}
    axes: list[int | None] = []
    for shape, own, axis in zip(shapes, names, usual, strict=True):
        named = [place for place, name in enumerate(own) if name in batch_names]
        dynamic = [place for place, size in enumerate(shape) if size is None]
        if named:
            axes.append(named[0])
        elif axis:
            axes.append(axis if shape[axis] in (None, fixed) else None)
        elif dynamic[:1] == [0]:
            is_other = own[0] and not _AUTOMATIC_NAME.fullmatch(own[0]) and explicit
            axes.append(None if is_other or own[0] in inner_names else 0)
        elif guess and leading and len(dynamic) == 1 and not own[dynamic[0]]:
            axes.append(dynamic[0])
        else:
            axes.append(0 if shape and shape[0] == fixed else None)
    return axes


def _usual_batch_axes(model: onnx.ModelProto) -> list[int]:
    """Returns 1 for each input that a recurrent layer reads as (time, batch, ...), and else 0."""
    time_major = {
        name
        for node in model.graph.node
        if node.op_type in ("GRU", "LSTM", "RNN") and not integer_attribute(node, "layout")
        # These are the sequence and the initial states.
        for name in (*node.input[:1], *node.input[5:7])
    }
    return [int(v.name in time_major and len(_shape(v)) == 3) for v in graph_inputs(model)]


def fixed_batch(model: onnx.ModelProto) -> int | None:
    """Returns the batch size that the model was exported with, or None if that is dynamic."""
    values = graph_inputs(model)
    shapes = [_shape(value) for value in values]
    has_name = any("batch" in name.lower() for value in values for name in _axis_names(value))
    pairs = list(zip(shapes, _usual_batch_axes(model), strict=True))
    if has_name or any(shape and shape[axis] is None for shape, axis in pairs):
        return None
    return next((shape[axis] for shape, axis in pairs if len(shape) > 1), None)


def set_input_shapes(model: onnx.ModelProto, feed: Feed, free_axes: FreeAxes | None = None) -> None:
    """Fixes each input at its shape in `feed`, but for `free_axes`, and drops inner shapes."""
    for value in graph_inputs(model):
        free = (free_axes or {}).get(value.name, {})
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if axis in free:
                dim.dim_param = free[axis]
            else:
                dim.dim_value = feed[value.name].shape[axis]
    del model.graph.value_info[:]
    for value in model.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def integer_attribute(node: onnx.NodeProto, name: str, default: int = 0) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


def constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Returns the initializers and Constant nodes by name. A sparse one has only dims and type."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    for node in graph.node:
        for attribute in node.attribute if node.op_type == "Constant" and node.output else ():
            if attribute.HasField("t"):
                tensors[node.output[0]] = attribute.t
            elif attribute.HasField("sparse_tensor"):
                sparse[node.output[0]] = attribute.sparse_tensor
    for name, tensor in sparse.items():
        tensors[name] = type(tensor.values)(dims=tensor.dims, data_type=tensor.values.data_type)
    return tensors


def graph_precision(model: onnx.ModelProto) -> str:
    """Returns the commonest type among the quantized weights, or else among the float weights."""
    nodes = list(all_nodes(model.graph))
    tensors = constants(model.graph)
    for node in nodes:
        for body in subgraphs(node):
            tensors |= constants(body)
    quantized: Counter[str] = Counter()
    for node in nodes:
        matrices = [tensors[n] for n in node.input if n in tensors and len(tensors[n].dims) > 1]
        if node.op_type in ("MatMulNBits", "MatMulBnb4"):
            size = integer_attribute(node, "K") * integer_attribute(node, "N")
            quantized[f"int{integer_attribute(node, 'bits', 4)}"] += size
        elif node.op_type in _READ_QUANTIZED_WEIGHTS:
            for tensor in matrices:
                if tensor.data_type in _QUANTIZED_TYPES:
                    quantized[_QUANTIZED_TYPES[tensor.data_type]] += math.prod(tensor.dims)
    # A graph from quantization-aware training keeps float weights, and quantizes them on load.
    for node in nodes if not quantized else ():
        if node.op_type == "QuantizeLinear" or node.op_type in _INTEGER_PRODUCTS:
            zero_points = [tensors[name].data_type for name in node.input[2:3] if name in tensors]
            data_type = max(zero_points, default=integer_attribute(node, "output_dtype"))
            quantized[_QUANTIZED_TYPES.get(data_type, "int8")] += 1
    floats: Counter[str] = Counter()
    for tensor in tensors.values():
        if name := (FLOAT_TYPES | {16: "bfloat16"}).get(tensor.data_type):
            floats[name] += math.prod(tensor.dims)
    return (quantized or floats or Counter(["float32"])).most_common(1)[0][0]


class FilePrecision(NamedTuple):
    """The commonest type of a file's weights, and whether its activations are quantized too."""

    weights: str
    quantizes_activations: bool


def file_precision(path: Path) -> FilePrecision:
    model = read_onnx(path, external_data=False)
    quantizing = {*_INTEGER_PRODUCTS, "QuantizeLinear"}
    is_quantizing = any(node.op_type in quantizing for node in all_nodes(model.graph))
    return FilePrecision(graph_precision(model), is_quantizing)


def last_operator(model: onnx.ModelProto) -> str | None:
    """Returns the operator that computes the first output, ignoring reshapes and casts."""
    makers = {output: node for node in model.graph.node for output in node.output}
    last = makers.get(lineage(model.graph.output[0].name, makers, KEEPS_VALUES)[-1])
    return None if last is None else last.op_type


def lineage(name: str, makers: dict[str, onnx.NodeProto], through: Sequence[str]) -> list[str]:
    """Returns a tensor, and the tensors that it is computed from by a chain of these operators."""
    chain = [name]
    while (node := makers.get(chain[-1])) and node.op_type in through and node.input:
        source = node.input[-1 if node.op_type == "ArrayFeatureExtractor" else 0]
        if source in chain:  # The graph has a cycle.
            break
        chain.append(source)
    return chain


def class_labels(model: onnx.ModelProto) -> list[object] | None:
    """Returns the label of each of a classifier's scores, if the graph has them."""
    tables = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_"):
                return [*attribute.ints, *(s.decode(errors="replace") for s in attribute.strings)]
        if node.op_type == "ArrayFeatureExtractor" and node.input and node.input[0] in tables:
            return list(require("onnx.numpy_helper").to_array(tables[node.input[0]]).flat)
    return None


def _shape(value: onnx.ValueInfoProto) -> tuple[int | None, ...]:
    return tuple(d.dim_value if d.dim_value > 0 else None for d in value.type.tensor_type.shape.dim)


def _axis_names(value: onnx.ValueInfoProto) -> list[str]:
    """Returns each axis's name, or "" for none. A placeholder such as "?" is not a name."""
    names = [dim.dim_param for dim in value.type.tensor_type.shape.dim]
    placeholders = ("none", "unk", "unknown", "dynamic")
    return [n if n.isidentifier() and n.lower() not in placeholders else "" for n in names]


def _compared_with(model: onnx.ModelProto, name: str) -> float | None:
    """Returns a constant that the graph compares this input with, such as a sampling rate."""
    for tensor in _compared_constants(model, name, "Gather"):
        if math.prod(tensor.dims) == 1:
            return int(require("onnx.numpy_helper").to_array(tensor).item())
    return None


def _id_limit(model: onnx.ModelProto, name: str) -> int | None:
    """Returns the length of the shortest embedding table that this input indexes."""
    tables = {key: tensor.dims for key, tensor in constants(model.graph).items()}
    aliases, limits = {name}, []
    for node in model.graph.node:
        if node.op_type in ("DequantizeLinear", "Cast") and node.input and node.input[0] in tables:
            tables |= dict.fromkeys(node.output, tables[node.input[0]])
        elif node.op_type in KEEPS_VALUES and aliases.intersection(node.input[:1]):
            aliases.update(node.output)
        elif node.op_type == "Gather" and aliases.intersection(node.input[1:]):
            limits += list(tables.get(node.input[0], ()))[integer_attribute(node, "axis") :][:1]
    return min(limits, default=None)


def _one_hot_length(model: onnx.ModelProto, name: str) -> int | None:
    """Returns N if this input is compared with a constant whose last axis is 0, 1, ..., N - 1."""
    for codes in _compared_constants(model, name, "Expand"):
        length = int(codes.dims[-1]) if codes.dims else 0
        is_readable = length > 1 and codes.data_location != codes.EXTERNAL
        if is_readable and (require("onnx.numpy_helper").to_array(codes) == range(length)).all():
            return length
    return None


def _compared_constants(model: onnx.ModelProto, name: str, via: str) -> Iterator[onnx.TensorProto]:
    """Yields the constants that an input is compared with, after any reshapes, casts and `via`."""
    tensors, aliases = constants(model.graph), {name}
    for node in model.graph.node:
        if node.op_type in (*KEEPS_VALUES, via) and aliases.intersection(node.input[:1]):
            aliases.update(node.output)
        elif node.op_type == "Equal" and aliases.intersection(node.input):
            yield from (tensors[key] for key in node.input if key in tensors)
