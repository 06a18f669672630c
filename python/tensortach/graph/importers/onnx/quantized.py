"""Computes each pair of QuantizeLinear and DequantizeLinear in float32, with the same rounding."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from typing import TYPE_CHECKING

import numpy as np

from tensortach.base.errors import UnsupportedModelError
from tensortach.graph.importers.onnx.node import Entry, Node
from tensortach.graph.ir import Value

if TYPE_CHECKING:
    import onnx

_DOMAIN = "tensortach"
_STEP_TYPES = ("int8", "uint8", "int16", "uint16")


def with_float_steps(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The nodes, where DequantizeLinear reads a float32 twin of the QuantizeLinear before it.

    The engine cannot make 8-bit integers, so any other reader of those is still refused.
    """
    twins: dict[str, str] = {}
    result = []
    for node in nodes:
        result.append(node)
        if node.domain not in ("", "ai.onnx") or not (node.input and node.output):
            continue
        if node.op_type == "QuantizeLinear":
            result.append(twin := copy(node))
            twin.domain, twin.name = _DOMAIN, node.name or node.output[0]
            twin.output[0] = twins[node.output[0]] = f"{node.output[0]}/{_DOMAIN}/steps"
        elif node.op_type == "DequantizeLinear" and node.input[0] in twins:
            result[-1] = copy(node)
            result[-1].input[0] = twins[node.input[0]]
    return result


def along_axis(n: Node, value: Value) -> Value:
    """A scale or a zero point of QuantizeLinear or DequantizeLinear, as a float32 operand."""
    axis, value, rank = n.attribute("axis", 1), n.b.cast(value, "float32"), n[0].rank
    if value.shape in ((), (1,)):
        return n.b.transpose(value, [])
    return n.b.transpose(value, [0, *[None] * (rank - 1 - n.axis(rank, axis))])


def _steps(n: Node) -> Value:
    b, dtype = n.b, n[2].dtype if n.optional(2) else "uint8"
    n.ignore("saturate")
    for name in ("block_size", "output_dtype", "precision"):
        n.choice(name, 0)
    if dtype not in _STEP_TYPES or n[1].dtype != "float32":
        raise UnsupportedModelError(f"it rounds {n[1].dtype} to {dtype}")
    steps, limits = b.elementwise("round", b.div(n[0], along_axis(n, n[1]))), np.iinfo(dtype)
    steps = b.add(steps, along_axis(n, n[2])) if n.optional(2) else steps
    return b.elementwise("min", b.elementwise("max", steps, limits.min), limits.max)


OPERATORS: dict[str, Entry] = {f"{_DOMAIN}.QuantizeLinear": _steps}
