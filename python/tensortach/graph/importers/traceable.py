"""A source that builds its own graph: a scikit-learn model, an `MLP` or a module of ours."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensortach.backend.graph_arguments import converted
from tensortach.backend.protocol import Layer
from tensortach.base.arrays import Array
from tensortach.graph.builder import Builder
from tensortach.graph.importers.free_axes import FreeAxes
from tensortach.graph.ir import Value


@dataclass(frozen=True)
class Traceable:
    """`sample` gives the inputs' names, types and shapes, and `run` the source's own outputs.

    `task` and `labels` are what the source says of its outputs, for `MLP.predict`.
    """

    sample: dict[str, Array]
    build: Callable[[Builder, dict[str, Value]], dict[str, Value]]
    run: Callable[[dict[str, Array]], Sequence[Any]]
    task: str | None = None
    labels: Array | None = None

    def built(
        self, feed: Mapping[str, Array], free_axes: FreeAxes, constants: Mapping[str, Any]
    ) -> tuple[Builder, dict[str, Value]]:
        """The graph for the shapes of `feed`, but for the free axes."""
        builder, inputs = Builder(), {}
        for name, array in feed.items():
            dtype, free = array.dtype.name, free_axes.get(name, {})
            if name in constants:
                values = converted(f"constant {name!r}", constants[name], dtype)
                inputs[name] = builder.constant(values.copy())
            else:
                shape = [free.get(axis, length) for axis, length in enumerate(array.shape)]
                inputs[name] = builder.input(name, dtype, shape)
        return builder, self.build(builder, inputs)


def dense_layers(builder: Builder, x: Value, layers: Sequence[Layer]) -> Value:
    """Every layer is quantized at int8, however narrow, as an `MLP`'s is."""
    for index, (weights, bias, activation) in enumerate(layers):
        builder.name = f"layer {index}"
        x = builder.dense(x, weights, bias, activation, quantizable=True)
    return x
