"""The loop that runs a program's nodes in order."""

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tensortach.backend.graph_costs import SCALE_POSITION, node_bytes, node_flops, packed_precision
from tensortach.backend.numpy_graph.nodes import RUN, Step
from tensortach.backend.numpy_graph.products import Product
from tensortach.backend.program import Node, Program, View
from tensortach.backend.recording import kernel_region
from tensortach.backend.sizes import Sizes
from tensortach.backend.stored_weights import StoredWeights
from tensortach.base.arrays import Array
from tensortach.base.errors import InputError

_MEMORY_LIMIT = 64 * 2**30


class Executor:
    """A program with its weights rounded to one precision. It is read-only, so threads share it."""

    def __init__(self, program: Program, precision: str) -> None:
        self._program = program
        self._precision = precision
        self._constants = {
            index: np.ascontiguousarray(values).reshape(-1)
            for index, values in program.constants.items()
        }
        self._weights = [self._prepared_weights(node) for node in program.nodes]
        last_use = {
            view.tensor: place
            for place, node in enumerate(program.nodes)
            for view in (*node.inputs, *node.outputs)
            if view is not None and program.tensors[view.tensor].role == "temporary"
        }
        self._freed_after: list[list[int]] = [[] for _ in program.nodes]
        for tensor, place in last_use.items():
            self._freed_after[place].append(tensor)

    def run(
        self,
        sizes: Sizes,
        given: dict[int, Array],
        regions: Iterable[AbstractContextManager[object]] | None = None,
    ) -> None:
        """`given` holds the input, output and state tensors, each as one axis, by their index."""
        memory = self._constants | given
        regions = self._regions(sizes) if regions is None else regions
        nodes = zip(self._program.nodes, self._weights, self._freed_after, regions, strict=True)
        # Like the C kernels, let NaN and infinity flow through without a warning.
        with np.errstate(all="ignore"):
            for node, weights, freed, region in nodes:
                inputs = [self._array(view, sizes, memory) for view in node.inputs]
                outputs = [self._array(view, sizes, memory) for view in node.outputs]
                options = [
                    word if isinstance(word, str) else sizes.of(word) for word in node.options
                ]
                with region:
                    if any(output is not None and output.size for output in outputs):
                        RUN[node.kind](Step(node.name, inputs, outputs, weights, options))
                for tensor in freed:
                    del memory[tensor]

    def _regions(self, sizes: Sizes) -> Iterator[AbstractContextManager[object]]:
        program = self._program
        for node in program.nodes:
            moved = node_bytes(program, node, sizes, self._precision)
            yield kernel_region(node.name, node_flops(program, node, sizes), moved)

    def _array(self, view: View | None, sizes: Sizes, memory: dict[int, Array]) -> Array | None:
        if view is None:
            return None
        if view.tensor not in memory:
            memory[view.tensor] = allocate(self._program, view.tensor, sizes).reshape(-1)
        return view_of(memory[view.tensor], view, sizes)

    def _prepared_weights(self, node: Node) -> list[Any]:
        tensors = self._program.tensors
        weights: list[Any] = [
            None if index is None else self._constants[index].reshape(tensors[index].shape)
            for index in node.weights
        ]
        if node.kind in SCALE_POSITION:
            stored = StoredWeights(weights[0], weights[SCALE_POSITION[node.kind]])
            precision = packed_precision(node, self._precision)
            weights[0] = Product(node.name, stored, precision)
        return weights


def allocate(program: Program, tensor: int, sizes: Sizes) -> Array:
    shape = sizes.shape(program.tensors[tensor].shape)
    dtype = np.dtype(program.tensors[tensor].dtype)
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > _MEMORY_LIMIT:
        raise InputError(
            f"the graph cannot run with these sizes: it needs a tensor of shape {shape}"
        )
    return np.empty(shape, dtype)


def view_of(values: Array, view: View, sizes: Sizes) -> Array:
    """A view of a tensor's values. NumPy checks that it lies within them."""
    shape, width = sizes.shape(view.shape), values.itemsize
    strides = [stride * width for stride in sizes.shape(view.strides)]
    try:
        if 0 in shape:
            return np.empty(shape, values.dtype)
        if not values.size:
            raise ValueError("the tensor is empty")
        return np.ndarray(shape, values.dtype, values.data, sizes.of(view.start) * width, strides)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"the graph cannot run with these sizes: a view lies outside tensor {view.tensor}"
        ) from error
