"""Stores a graph's large embedding tables at float16 or int8. Rows are widened as they are read."""

import dataclasses
from collections import Counter

import numpy as np

from tensortach.backend.program import Node, Program, Tensor, View
from tensortach.backend.stored_weights import quantize
from tensortach.base.arrays import Array

# A smaller table saves little, and a narrower one holds single numbers, not embeddings.
_MIN_VALUES, _MIN_WIDTH = 2**16, 32


def with_rounded_tables(program: Program, precision: str) -> Program:
    """The float32 tables stay among the constants, unread. int8 has a scale for each row."""
    if precision == "float32":
        return program
    tensors, constants = list(program.tensors), dict(program.constants)
    reads = Counter(view.tensor for node in program.nodes for view in node.inputs if view)

    def constant(values: Array) -> int:
        constants[len(tensors)] = values
        tensors.append(Tensor("constant", values.dtype.name, values.shape))
        return len(tensors) - 1

    def gathered(node: Node, table: View) -> Node:
        (y,) = node.outputs
        assert y is not None
        tensors.append(Tensor("temporary", tensors[table.tensor].dtype, tensors[y.tensor].shape))
        result = y._replace(tensor=len(tensors) - 1)
        return node._replace(inputs=(table, node.inputs[1]), outputs=(result,))

    def rounded(node: Node) -> list[Node]:
        table = node.inputs[0] if node.kind == "gather" and len(node.inputs) == 2 else None
        if not table or reads[table.tensor] > 1 or (rows := _rows(program, table)) is None:
            return [node]
        if precision == "float16":
            parts = [table._replace(tensor=constant(rows.astype(np.float16)))]
            instructions: tuple[str | int, ...] = ("to_float32", 0)
        else:
            steps, scale = quantize(rows, axis=1)
            by_row = (*[0] * (len(table.strides) - 1), 1)
            parts = [
                table._replace(tensor=constant(steps.astype(np.int8))),
                table._replace(tensor=constant(scale.ravel()), strides=by_row),
            ]
            instructions = ("to_float32", 0, "mul", 2, 1)
        gathers = [gathered(node, part) for part in parts]
        inputs = tuple(gather.outputs[0] for gather in gathers)
        return [*gathers, Node("elementwise", node.name, inputs, node.outputs, (), instructions)]

    nodes = tuple(new for node in program.nodes for new in rounded(node))
    return dataclasses.replace(program, tensors=tuple(tensors), nodes=nodes, constants=constants)


def _rows(program: Program, table: View) -> Array | None:
    """The table as a matrix, if the view takes whole rows, and float16 can hold its values."""
    values, (*strides, width) = program.constants.get(table.tensor), table.strides
    if values is None or values.dtype != np.float32 or values.size < _MIN_VALUES:
        return None
    moves = [(size, step) for size, step in zip(table.shape, strides, strict=False) if step != 0]
    if not isinstance(width, int) or width < _MIN_WIDTH or table.start != 0:
        return None
    if moves != [(width, 1)] or values.size % width:
        return None
    return values.reshape(-1, width) if np.abs(values).max() <= np.finfo(np.float16).max else None
