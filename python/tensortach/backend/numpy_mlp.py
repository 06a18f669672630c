"""Runs an MLP on the NumPy graph executor, a block of rows at a time."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from tensortach.backend.arguments import forward_input, precision_index
from tensortach.backend.graph_costs import node_bytes, node_flops
from tensortach.backend.mlp_program import mlp_program
from tensortach.backend.numpy_graph.executor import Executor
from tensortach.backend.protocol import PRECISIONS, Layer
from tensortach.backend.recording import PausableRegion, pausable_kernel_region
from tensortach.backend.sizes import Sizes
from tensortach.base.arrays import FloatArray

_BLOCK_ROWS = 1024


class NumpyMlpEngine:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._program = mlp_program(layers)
        self._inputs = len(layers[0].weights)
        self._outputs = len(layers[-1].bias)
        self._executors: dict[str, Executor] = {}
        self._labels = [
            f"mlp layer {index}: {len(weights)}x{len(bias)} {activation} "
            for index, (weights, bias, activation) in enumerate(layers)
        ]

    def forward(self, x: npt.ArrayLike, precision: str, out: FloatArray | None, /) -> FloatArray:
        if PRECISIONS[precision_index(precision)] not in self._executors:
            self._executors[precision] = Executor(self._program, precision)
        with np.errstate(all="ignore"):
            x = forward_input(x, out, self._inputs, self._outputs)
        if out is None:
            out = np.empty((*x.shape[:-1], self._outputs), np.float32)
        rows, results = x.reshape(-1, self._inputs), np.asarray(out).reshape(-1, self._outputs)
        (source,), (target,) = self._program.inputs, self._program.outputs
        regions = self._regions(precision, len(rows))
        for start in range(0, len(rows), _BLOCK_ROWS):
            block, into = rows[start : start + _BLOCK_ROWS], results[start : start + _BLOCK_ROWS]
            given = {source.tensor: block.reshape(-1), target.tensor: into.reshape(-1)}
            self._executors[precision].run(Sizes(self._program, [len(block)]), given, regions)
        for region in regions:
            region.finish()
        return out

    def _regions(self, precision: str, rows: int) -> list[PausableRegion]:
        """One region for each layer, over all blocks, named as the C library names it."""
        program, sizes = self._program, Sizes(self._program, [rows])
        return [
            pausable_kernel_region(
                label + precision,
                node_flops(program, node, sizes),
                node_bytes(program, node, sizes, precision),
            )
            for label, node in zip(self._labels, program.nodes, strict=True)
        ]
