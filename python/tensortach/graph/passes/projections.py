"""Joins the dense layers that give an attention its queries, keys and values from the same rows.

At int8 the rows are then quantized once.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tensortach.graph.builder import Builder
from tensortach.graph.ir import Op, Value
from tensortach.graph.passes.rewriting import rewrite


def join_projections(b: Builder, results: Sequence[Value]) -> list[Value]:
    def rule(op: Op, uses: Counter[Value]) -> Value | None:
        if op.kind != "attention":
            return None
        # By the rows and the options of each layer, the attention's inputs that it gives.
        groups: dict[tuple[object, ...], dict[int, Op]] = {}
        for position, x in enumerate(op.operands[:3]):
            view = x.made_by("view")
            dense = view.operands[0].made_by("dense") if view else None
            if dense and uses[x] == uses[dense.outputs[0]] == 1 and _can_join(dense):
                groups.setdefault((dense.inputs, dense.options), {})[position] = dense
        inputs = list(op.inputs)
        for group in (group for group in groups.values() if len(group) > 1):
            for position, part in zip(group, _joined(b, list(group.values())), strict=True):
                view = op.operands[position].op
                assert view is not None
                inputs[position] = b.view(part, view.options[0])
        b.name, y = op.name, op.outputs[0]
        return b.emit(op.kind, inputs, [(y.dtype, y.shape)], op.options, op.weights)[0]

    return rewrite(b, results, rule)


def _can_join(dense: Op) -> bool:
    return dense.options[0] == "identity" and dense.inputs[1] is None and dense.weights[2] is None


def _joined(b: Builder, layers: Sequence[Op]) -> list[Value]:
    """Each layer's result, as some columns of one layer's."""
    first = layers[0]
    matrices = [np.asarray(matrix.data) for layer in layers if (matrix := layer.weights[0])]
    widths = [layer.outputs[0].shape[-1] for layer in layers]
    biases = [
        np.asarray((layer.weights[1] or b.full([width], 0)).data)
        for layer, width in zip(layers, widths, strict=True)
    ]
    weights = [b.constant(np.hstack(parts)) for parts in (matrices, biases)]
    result = ("float32", (*first.outputs[0].shape[:-1], weights[0].shape[-1]))
    b.name = first.name
    (y,) = b.emit("dense", first.inputs, [result], first.options, [*weights, None])
    return [b.slice(y, -1, sum(widths[:at]), width) for at, width in enumerate(widths)]
