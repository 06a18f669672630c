"""Runs a frozen Transformer's blocks as one graph, which keeps their inner values in cache."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensortach import backend
from tensortach.backend.protocol import GraphEngine
from tensortach.base.arrays import Array

if TYPE_CHECKING:
    from tensortach.nn._transformer import Transformer

# A profiler shows the same regions whether or not the model is frozen.
_REGIONS = {"dense": "linear", "norm": "layer_norm"}


class FrozenBlocks:
    """The graphs of one model's blocks. They hold while it has these `arrays` and `settings`.

    The arrays are read-only, so the same object has the same values.
    """

    def __init__(self, arrays: Sequence[Array | None], settings: Sequence[Any]) -> None:
        self._arrays, self._settings = arrays, settings
        self._engines: dict[bool, GraphEngine] = {}

    def holds_for(self, arrays: Sequence[Array | None], settings: Sequence[Any]) -> bool:
        return settings == self._settings and list(map(id, arrays)) == list(map(id, self._arrays))

    def run(self, model: Transformer, x: Array, padding: Array | None) -> Array:
        is_padded = padding is not None
        if is_padded not in self._engines:
            self._engines[is_padded] = _engine(model, x.shape[2], is_padded)
        engine = self._engines[is_padded]
        result: Array = engine.call(x, padding) if is_padded else engine.call(x)
        return result


def _engine(model: Transformer, width: int, is_padded: bool) -> GraphEngine:
    # Here, so that a program that only trains does not pay for loading them.
    from tensortach.graph.builder import Builder
    from tensortach.graph.passes import to_program
    from tensortach.nn._trace import Trace

    builder = Builder()
    trace = Trace(builder, model)
    x = trace.tensor(builder.input("x", "float32", ("batch", "length", width)))
    mask = trace.tensor(builder.input("mask", "bool", ("batch", "length"))) if is_padded else None
    y: Any = model._through_blocks(x, mask)
    program = to_program(builder, {"y": y.value})
    nodes = tuple(node._replace(name=_REGIONS.get(node.kind, node.kind)) for node in program.nodes)
    return backend.active.graph_engine(dataclasses.replace(program, nodes=nodes))
