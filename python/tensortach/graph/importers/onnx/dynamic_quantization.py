"""Turns a dynamically quantized model's products into float32 products of its own weights.

Such a model rounds each product's input with one scale for the whole tensor. That is left out:
the engine at int8 rounds the input itself, with a scale for each row.
"""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import TYPE_CHECKING

from tensortach.base.optional import require
from tensortach.graph.importers.onnx.support import needed_nodes, node_name, operator_name

if TYPE_CHECKING:
    import onnx

_FLOAT = 1
_FLOAT_PRODUCTS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}


def with_float_products(model: onnx.ModelProto) -> onnx.ModelProto:
    """A changed copy, or `model` itself if it has no such product."""
    producers = {name: node for node in model.graph.node for name in node.output}
    replacements = [_replacement(node, producers) for node in model.graph.node]
    if not any(replacements):
        return model
    pairs = zip(model.graph.node, replacements, strict=True)
    nodes = [new for node, replacement in pairs for new in replacement or [node]]
    result = copy(model)
    del result.graph.node[:]
    result.graph.node.extend(needed_nodes(nodes, [y.name for y in model.graph.output])[0])
    return result


def _made_by(
    producers: Mapping[str, onnx.NodeProto], name: str, *operators: str
) -> onnx.NodeProto | None:
    node = producers.get(name)
    return node if node is not None and operator_name(node) in operators and node.input else None


def _replacement(
    node: onnx.NodeProto, producers: Mapping[str, onnx.NodeProto]
) -> list[onnx.NodeProto]:
    """The nodes that replace `Mul(Cast(product of integers), Mul(scale, scale))`, or none."""
    if operator_name(node) != "Mul" or len(node.input) != 2 or len(node.output) != 1:
        return []
    for sums, factor in (node.input, node.input[::-1]):
        cast, scales = _made_by(producers, sums, "Cast"), _made_by(producers, factor, "Mul")
        if cast is None or scales is None:
            continue
        product = _made_by(producers, cast.input[0], *_FLOAT_PRODUCTS)
        if product is not None and any((a.name, a.i) == ("to", _FLOAT) for a in cast.attribute):
            return _float_product(product, list(scales.input), node.output[0], producers)
    return []


def _float_product(
    product: onnx.NodeProto, scales: list[str], output: str, producers: Mapping[str, onnx.NodeProto]
) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: str, **attributes: object) -> str:
        name = f"{output}/float/{len(nodes)}"
        nodes.append(require("onnx.helper").make_node(operator, inputs, [name], name, **attributes))
        return name

    def unrounded(steps: str, zero: str) -> str | None:
        """The input of the DynamicQuantizeLinear that gives these. Its scale is then used up."""
        source = _made_by(producers, steps, "DynamicQuantizeLinear")
        if source is None or source.output[::2] != [steps, zero] or source.output[1] not in scales:
            return None
        scales.remove(source.output[1])
        return str(source.input[0])

    def centered(steps: str, zero: str) -> str:
        weights = add("Cast", steps, to=_FLOAT)
        if not zero:
            return weights
        if product.op_type == "MatMulInteger":
            return add("Sub", weights, add("Cast", zero, to=_FLOAT))
        # A convolution's zero points go along the first axis, which Transpose makes the last.
        return add("Transpose", add("Sub", add("Transpose", weights), add("Cast", zero, to=_FLOAT)))

    a, b, a_zero, b_zero = [*product.input, "", "", ""][:4]
    if (x := unrounded(a, a_zero)) is None:
        return []
    y = add(_FLOAT_PRODUCTS[product.op_type], x, unrounded(b, b_zero) or centered(b, b_zero))
    nodes[-1].name = node_name(product)
    nodes[-1].attribute.extend(product.attribute)
    if scales:
        add("Mul", y, *scales)
    nodes[-1].output[0] = output
    return nodes
