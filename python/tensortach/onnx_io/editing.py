"""Cuts an ONNX graph short, as is needed to leave out a classifier's labels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

from tensortach.base.arrays import Array
from tensortach.base.optional import require
from tensortach.onnx_io.reading import all_nodes

if TYPE_CHECKING:
    import onnx

_KEEPS_ANSWERS = ("Cast", "Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze")


class LabelOutput(NamedTuple):
    """An output that holds answers which are read from the tensor `scores`."""

    scores: str
    task: Literal["classification", "multilabel"]
    labels: Array | None


def label_outputs(graph: onnx.GraphProto) -> dict[str, LabelOutput]:
    """The outputs that come from an ArgMax or a Binarizer, with or without a look-up of labels."""
    makers = {output: node for node in graph.node for output in node.output if node.input}
    tables = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.output and node.attribute:
            tables[node.output[0]] = node.attribute[0].t
    found = {}
    for value in graph.output:
        name, table, seen = value.name, None, set()
        while name not in seen and (maker := makers.get(name)):
            seen.add(name)
            name = maker.input[0]
            is_look_up = maker.op_type in ("ArrayFeatureExtractor", "Gather") and name in tables
            if is_look_up and table is None:
                table, name = tables[name], maker.input[-1]
            elif maker.op_type == "ArgMax":
                labels = None if table is None else require("onnx.numpy_helper").to_array(table)
                found[value.name] = LabelOutput(name, "classification", labels)
                break
            elif maker.op_type == "Binarizer" and table is None and _threshold(maker) == 0.5:
                found[value.name] = LabelOutput(name, "multilabel", None)
                break
            elif maker.op_type not in _KEEPS_ANSWERS:
                break
    return found


def _threshold(binarizer: onnx.NodeProto) -> float:
    return next((each.f for each in binarizer.attribute if each.name == "threshold"), 0.0)


def without_zip_maps(graph: onnx.GraphProto) -> None:
    """Makes each ZipMap give its matrix of scores, instead of a dict for each row."""
    for node in graph.node:
        if node.op_type == "ZipMap":
            node.op_type, node.domain = "Identity", ""
            del node.attribute[:]
            for value in (*graph.output, *graph.value_info):
                if value.name in node.output:
                    value.ClearField("type")


def end_at(graph: onnx.GraphProto, outputs: list[str]) -> None:
    """Makes these tensors the outputs, and removes the nodes and weights that they do not need."""
    del graph.output[:]
    for name in outputs:
        graph.output.add(name=name)  # Runtimes infer the type, which may be float or double.
    needed = set(outputs)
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
