"""Following an ONNX graph's data flow, node by node, from its input to its outputs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tensortach.base.errors import InputError, UnsupportedModelError, UserError, one_line
from tensortach.base.optional import require
from tensortach.mlp.importers.affine import Affine
from tensortach.mlp.importers.elementwise import Expression
from tensortach.mlp.importers.onnx_operators import apply_operator
from tensortach.mlp.importers.onnx_values import Answers, Node, Rows, Value
from tensortach.mlp.readout import Readout
from tensortach.onnx_io.reading import graph_inputs

if TYPE_CHECKING:
    import onnx

# Stands in for a free batch size, which turns shape arithmetic into arithmetic on constants.
# A prime, so that no reshape can split it.
_ANY_BATCH = 1_000_003
_MAX_INPUT_VALUES = 2**27
_DEFAULT_DOMAINS = ("", "ai.onnx")
# Computed when all their inputs are constants. None of them loops or draws random numbers.
_FOLDED_OPERATORS = frozenset(
    {"Add", "Div", "Mul", "Neg", "Pow", "Reciprocal", "Sqrt", "Sub", "Equal", "Where"}
    | {"Cast", "CastLike", "Constant", "ConstantOfShape", "DequantizeLinear", "Identity"}
    | {"Concat", "Expand", "Gather", "Reshape", "Shape", "Slice", "Squeeze", "Unsqueeze"}
    | {"Gemm", "MatMul", "ReduceL2", "ReduceProd", "Transpose"}
)


@dataclass(frozen=True)
class GraphInput:
    """`batch` is None where the graph takes any number of rows."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    batch: int | None
    width: int


@dataclass(frozen=True)
class Graph:
    """An MLP found in a graph. `answers_name` is an output that `readout` must be checked on."""

    source: GraphInput
    network: Affine
    readout: Readout | None
    scores_name: str
    answers_name: str | None


def read_graph(model: onnx.ModelProto) -> Graph:
    with _blaming("the model's input"):
        source = _graph_input(model)
    start = Rows(Expression(Affine(source.width)), source.shape, source.name, "the input")
    values: dict[str, Value] = {source.name: start}
    for tensor in model.graph.initializer:
        with _blaming(f"tensor {tensor.name!r}"):
            values[tensor.name] = _array(tensor)
    opset = max((o.version for o in model.opset_import if o.domain in _DEFAULT_DOMAINS), default=1)
    for index, proto in needed_nodes(model.graph, [output.name for output in model.graph.output]):
        name = repr(proto.name) if proto.name else f"number {index}"
        description = f"node {name} ({repr(proto.op_type)[1:-1]})"
        with _blaming(description):
            values[proto.output[0]] = _evaluate(proto, description, values, opset)
    with _blaming("the model's output"):
        return _graph(source, {out.name: _look_up(values, out.name) for out in model.graph.output})


def needed_nodes(graph: onnx.GraphProto, outputs: list[str]) -> list[tuple[int, onnx.NodeProto]]:
    """The numbered nodes that these values depend on. ONNX lists each after its inputs."""
    needed = set(outputs)
    nodes = []
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            nodes.append((index, node))
    return nodes[::-1]


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    """A damaged file can hold anything in any field. Say where, whatever that raises."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise InputError(f"cannot import {what}: it is malformed: {one_line(error)}") from error


def _graph_input(model: onnx.ModelProto) -> GraphInput:
    inputs = graph_inputs(model)
    if len(inputs) != 1:
        names = [value.name for value in inputs]
        raise UnsupportedModelError(f"an MLP has one input, and this model's are {names}")
    name, tensor = inputs[0].name, inputs[0].type.tensor_type
    dtype = np.dtype(require("onnx.helper").tensor_dtype_to_np_dtype(tensor.elem_type))
    if dtype.kind not in "iu" and dtype not in (np.float32, np.float64):
        raise UnsupportedModelError(f"input {name!r} is {dtype.name}: export the model as float32")
    sizes = [dim.dim_value if dim.dim_value > 0 else _ANY_BATCH for dim in tensor.shape.dim]
    # A lone axis of a fixed size is one row of features.
    is_one_row = len(sizes) == 1 and sizes != [_ANY_BATCH]
    batch, *row = [1, *sizes] if is_one_row else sizes or [0, _ANY_BATCH]
    if _ANY_BATCH in row:
        raise UnsupportedModelError(
            f"input {name!r} must have a fixed size on every axis but the first"
        )
    fixed_batch = None if batch == _ANY_BATCH else batch
    if (fixed_batch or 1) * math.prod(row) > _MAX_INPUT_VALUES:
        raise UnsupportedModelError(f"input {name!r} has more than {_MAX_INPUT_VALUES} values")
    return GraphInput(name, dtype, tuple(sizes), fixed_batch, math.prod(row))


def _array(tensor: onnx.TensorProto) -> Any:
    if tensor.data_location == tensor.EXTERNAL:
        raise InputError(f"tensor {tensor.name!r} is in an external file: pass the model's path")
    return require("onnx.numpy_helper").to_array(tensor)


def _look_up(values: dict[str, Value], name: str) -> Value:
    if name not in values:
        raise ValueError(f"no earlier node gives {name!r} as its first output")
    return values[name]


def _evaluate(
    proto: onnx.NodeProto, description: str, values: dict[str, Value], opset: int
) -> Value:
    inputs = [_look_up(values, name) if name else None for name in proto.input]
    read = require("onnx.helper").get_attribute_value
    attributes = {attribute.name: read(attribute) for attribute in proto.attribute}
    node = Node(proto.op_type, description, inputs, proto.output[0], attributes, opset)
    if proto.domain not in (*_DEFAULT_DOMAINS, "ai.onnx.ml"):
        raise node.refusal(f"operators of the domain {proto.domain!r} are not supported")
    if node.op == "Constant" and "value" in attributes:
        return _array(attributes["value"])  # type: ignore[no-any-return]
    if node.op == "CastLike" and isinstance(inputs[1], Rows) and inputs[0] is not None:
        return inputs[0]
    if any(isinstance(value, Rows | Answers) for value in inputs):
        return apply_operator(node)
    if node.op not in _FOLDED_OPERATORS:
        raise node.refusal("this operator is no part of an MLP that the engine runs")
    # Inside a graph, because the evaluator runs a bare node at the newest opset.
    graph = require("onnx").GraphProto(node=[proto], output=[{"name": node.output}])
    evaluator = require("onnx.reference").ReferenceEvaluator(graph, opsets={proto.domain: opset})
    return np.asarray(evaluator.run(None, dict(zip(proto.input, inputs, strict=True)))[0])


def _graph(source: GraphInput, outputs: dict[str, Value]) -> Graph:
    answers = {name: value for name, value in outputs.items() if isinstance(value, Answers)}
    scores = [value for value in outputs.values() if isinstance(value, Rows)]
    scores = scores or [value.scores for value in answers.values()]
    if len({rows.name for rows in scores}) != 1 or len(answers) > 1:
        raise UnsupportedModelError(
            "an MLP has one output computed from its input, or two if one holds the classes, "
            f"and this model's are {list(outputs)}"
        )
    rows = scores[0]
    if not answers:
        return Graph(source, rows.affine(), None, rows.name, None)
    name, answer = answers.popitem()
    is_evident = answer.scores.name == rows.name and answer.readout.labels is None
    return Graph(source, rows.affine(), answer.readout, rows.name, None if is_evident else name)
