"""Writes an MLP's layers as a program of dense nodes."""

from collections.abc import Sequence

from tensortach.backend.program import Entry, Node, Port, Program, Role, Tensor, View
from tensortach.backend.protocol import Layer
from tensortach.base.arrays import Array


def mlp_program(layers: Sequence[Layer]) -> Program:
    """From input "x", of shape (batch, inputs), to output "y". Node i is named `layer i`."""
    tensors: list[Tensor] = []
    constants: dict[int, Array] = {}

    def rows(role: Role, width: int) -> View:
        tensors.append(Tensor(role, "float32", (Entry(0), width)))
        return View(len(tensors) - 1, 0, (Entry(0), width), (width, 1))

    def constant(values: Array) -> int:
        constants[len(tensors)] = values
        tensors.append(Tensor("constant", "float32", values.shape))
        return len(tensors) - 1

    nodes = []
    x = rows("input", len(layers[0].weights))
    for index, (weights, bias, activation) in enumerate(layers):
        y = rows("output" if index == len(layers) - 1 else "temporary", len(bias))
        stored = (constant(weights), constant(bias), None)
        nodes.append(Node("dense", f"layer {index}", (x, None), (y,), stored, (activation, 1, 1)))
        x = y
    ports = (Port("x", 0),), (Port("y", x.tensor),)
    return Program(("batch",), (), (), tuple(tensors), *ports, (), tuple(nodes), constants)
