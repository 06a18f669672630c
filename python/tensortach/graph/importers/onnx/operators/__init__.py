"""The table of ONNX operators. An entry takes a Node and builds its outputs."""

from tensortach.graph.importers.onnx import quantized
from tensortach.graph.importers.onnx.node import Entry
from tensortach.graph.importers.onnx.operators import (
    activations,
    convolutions,
    elementwise,
    indexing,
    machine_learning,
    movement,
    pools,
    products,
    recurrent,
    reductions,
    resize,
    shapes,
)

GROUPS: dict[str, dict[str, Entry]] = {
    "Products and norms": products.OPERATORS,
    "Activations": activations.OPERATORS,
    "Elementwise": elementwise.OPERATORS,
    "Reductions": reductions.OPERATORS,
    "Data movement": movement.OPERATORS | indexing.OPERATORS,
    "Constants and shapes": shapes.OPERATORS,
    "Streams": recurrent.OPERATORS | convolutions.OPERATORS,
    "Vision": pools.OPERATORS | resize.OPERATORS,
    "scikit-learn": machine_learning.OPERATORS,
}
OPERATORS = {name: entry for group in GROUPS.values() for name, entry in group.items()}
OPERATORS |= quantized.OPERATORS
