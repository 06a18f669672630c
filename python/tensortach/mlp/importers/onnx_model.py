"""An ONNX model as the source of an MLP: one input, one output of scores, and perhaps labels."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensortach.base.arrays import Array, FloatArray
from tensortach.base.errors import InputError, UnsupportedModelError, UserError, one_line
from tensortach.base.optional import require
from tensortach.graph.importers.onnx import build_onnx
from tensortach.mlp.importers.affine import Affine
from tensortach.mlp.importers.check import Draft
from tensortach.mlp.importers.reading import read_network
from tensortach.mlp.onnx_export import READOUT_KEY
from tensortach.mlp.readout import Readout
from tensortach.onnx_io.editing import LabelOutput, end_at, label_outputs, without_zip_maps
from tensortach.onnx_io.reading import graph_inputs
from tensortach.onnx_io.running import OnnxReference, cannot_check

if TYPE_CHECKING:
    import onnx

_MAX_INPUT_VALUES = 2**27


class _Input(NamedTuple):
    """`shape` has None for a free batch axis, and then so has `batch`."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    batch: int | None
    width: int


def draft_from_onnx(source: onnx.ModelProto) -> Draft:
    model = copy.deepcopy(source)
    without_zip_maps(model.graph)
    try:
        given, tails = _the_input(model), label_outputs(model.graph)
    except UserError:
        raise
    except Exception as error:  # A damaged file can hold anything in any field.
        raise InputError(f"cannot import the model: it is malformed: {one_line(error)}") from error
    names = [value.name for value in model.graph.output]
    scores = [name for name in names if name not in tails] or [t.scores for t in tails.values()]
    if len(tails) > 1:
        raise _several_outputs(names)
    reference = copy.deepcopy(model)
    # ONNX Runtime has no Binarizer for float64, so the check reads the flags from its input.
    answers = [tail.scores if tail.task == "multilabel" else name for name, tail in tails.items()]
    end_at(reference.graph, list(dict.fromkeys([scores[0], *answers])))
    end_at(model.graph, scores)
    network = _network(model, given, names)
    readout = _stated_readout(source, network.width)
    for tail in tails.values():
        readout = _readout_of(tail, network.width)
    run = partial(_scores, reference, given, readout if tails else None, list(tails))
    return Draft(network, readout, run, given.dtype)


def _network(model: onnx.ModelProto, given: _Input, output_names: list[str]) -> Affine:
    types = require("onnx").TensorProto
    if given.dtype.kind in "iu":  # An MLP takes any numbers, as float32.
        graph_inputs(model)[0].type.tensor_type.elem_type = types.FLOAT
    builder, outputs = build_onnx(model, lambda *built: built)
    computed = {value for value in outputs.values() if value.constant is None}
    if len(computed) != 1:
        raise _several_outputs(output_names)
    to_array = require("onnx.numpy_helper").to_array
    doubles = [to_array(t) for t in model.graph.initializer if t.data_type == types.DOUBLE]
    x, y = builder.inputs[given.name], computed.pop()
    return read_network(x, given.width, y, _describer(model), doubles)


def _describer(model: onnx.ModelProto) -> Callable[[str], str]:
    def describe(name: str) -> str:
        nodes = (node for node in model.graph.node if name in (node.name, *node.output))
        operator = next((f" ({repr(node.op_type)[1:-1]})" for node in nodes), "")
        return f"node {name!r}{operator}"

    return describe


def _several_outputs(names: list[str]) -> UnsupportedModelError:
    return UnsupportedModelError(
        "an MLP has one output computed from its input, or two if one holds the classes, "
        f"and this model's are {names}"
    )


def _the_input(model: onnx.ModelProto) -> _Input:
    inputs = graph_inputs(model)
    if len(inputs) != 1:
        names = [value.name for value in inputs]
        raise UnsupportedModelError(f"an MLP has one input, and this model's are {names}")
    name, tensor = inputs[0].name, inputs[0].type.tensor_type
    dtype = np.dtype(require("onnx.helper").tensor_dtype_to_np_dtype(tensor.elem_type))
    if dtype.kind not in "iu" and dtype not in (np.float32, np.float64):
        raise UnsupportedModelError(f"input {name!r} is {dtype.name}: export the model as float32")
    sizes = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    # A lone axis of a fixed size is one row of features.
    is_one_row = len(sizes) == 1 and sizes != [None]
    batch, *row = [1, *sizes] if is_one_row else sizes or [None, None]
    if None in row:
        raise UnsupportedModelError(
            f"input {name!r} must have a fixed size on every axis but the first"
        )
    width = math.prod(size or 1 for size in row)
    if (batch or 1) * width > _MAX_INPUT_VALUES:
        raise UnsupportedModelError(f"input {name!r} has more than {_MAX_INPUT_VALUES} values")
    return _Input(name, dtype, tuple(sizes), batch, width)


def _readout_of(tail: LabelOutput, width: int) -> Readout:
    if (labels := tail.labels) is None:
        return Readout(tail.task)
    if labels.shape != (width,):
        raise UnsupportedModelError(f"the model has {labels.size} labels for {width} classes")
    dtype = {"O": str, "i": np.int64}.get(labels.dtype.kind, labels.dtype)
    return Readout(tail.task, labels.astype(dtype))


def _stated_readout(model: onnx.ModelProto, width: int) -> Readout | None:
    for entry in model.metadata_props:
        if entry.key == READOUT_KEY:
            return Readout.from_json(entry.value, width)
    # skl2onnx gives every classifier a label output.
    return Readout("regression") if model.producer_name == "skl2onnx" else None


def _scores(
    model: onnx.ModelProto,
    given: _Input,
    readout: Readout | None,
    label_names: list[str],
    rows: FloatArray,
) -> Array:
    """The source's scores. Its label output must be what `readout` makes of them."""
    reference = OnnxReference(model)
    try:
        outputs = _run(reference, given, rows)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise cannot_check(error) from error
    scores, answers = outputs[0], outputs[-1]
    if readout and readout.task == "multilabel":
        answers = readout.answers(answers)
    if readout and not np.array_equal(readout.answers(scores).reshape(len(rows), -1), answers):
        raise UnsupportedModelError(f"output {label_names[0]!r} does not follow from the scores")
    return scores


def _run(reference: OnnxReference, given: _Input, rows: FloatArray) -> list[Array]:
    """Each output, with a row for each of `rows`, whatever the fixed batch."""
    batch = given.batch or len(rows)
    shape = [size or batch for size in given.shape]
    results = []
    for start in range(0, len(rows), batch):
        outputs = reference.run({given.name: np.resize(rows[start : start + batch], shape)})
        results.append([output.reshape(batch, -1) for output in outputs])
    return [np.concatenate(blocks)[: len(rows)] for blocks in zip(*results, strict=True)]
