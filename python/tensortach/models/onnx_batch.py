"""An ONNX file for one batch size, with every input shape spelled out.

Runtimes optimize best for known shapes, and a model exported with a fixed batch takes no other.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensortach.base.errors import InputError, UnsupportedModelError, one_line
from tensortach.base.optional import require
from tensortach.data.inputs import Array, Rows
from tensortach.models.onnx_graph import fixed_batch
from tensortach.onnx_io.reading import checking_session, graph_inputs
from tensortach.results.statistics import relative_error

if TYPE_CHECKING:
    import onnx

_MAX_INLINE_BYTES = 2**30
_SAME_WITHIN = 1e-3
_COMPARED_ROWS = 8


Isolate = Callable[..., Any]
"""`isolate(function, *arguments)` calls a function that may crash, where that does no harm."""


def call_here(function: Callable[..., Any], *arguments: object) -> Any:
    return function(*arguments)


def write_for_batch(
    model: onnx.ModelProto, rows: Rows, batch_size: int, path: Path, isolate: Isolate = call_here
) -> None:
    exported = fixed_batch(model)
    save_scratch(_reshaped(model, rows, batch_size, exported), path)
    if exported in (None, batch_size):
        return
    assert exported is not None
    original = path.with_suffix(".original.onnx")
    save_scratch(_reshaped(model, rows, exported, exported), original)
    count = min(max(batch_size, exported), _COMPARED_ROWS, len(rows))
    first = Rows({name: array[:count] for name, array in rows.arrays.items()}, rows.unbatched)
    isolate(_check_rewrite, original, exported, path, batch_size, first)


def _check_rewrite(original: Path, exported: int, path: Path, batch_size: int, rows: Rows) -> None:
    count = len(rows)
    try:
        expected = _outputs(original, rows, exported, count)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise UnsupportedModelError(f"ONNX Runtime cannot run it: {one_line(error)}") from error
    if not _still_gives(expected, path, rows, batch_size, count):
        raise UnsupportedModelError(
            f"the graph works only at the batch size it was exported with: "
            f"use --batch-size {exported}, or export it with a dynamic batch axis"
        )


def _reshaped(
    source: onnx.ModelProto, rows: Rows, batch_size: int, exported: int | None
) -> onnx.ModelProto:
    model = copy.deepcopy(source)
    for value in graph_inputs(model):
        lead = () if value.name in rows.unbatched else (batch_size,)
        shape = (*lead, *rows.arrays[value.name].shape[1:])
        for dim, size in zip(value.type.tensor_type.shape.dim, shape, strict=True):
            dim.dim_value = size
    # These notes describe the old shapes.
    del model.graph.value_info[:]
    for value in model.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    if exported and exported != batch_size:
        _rewrite_reshapes(model.graph, exported, batch_size)
    return model


def _rewrite_reshapes(graph: onnx.GraphProto, exported: int, batch_size: int) -> None:
    """Exporters bake the batch size into a Reshape's target. This guesses where; a run checks."""
    helper = require("onnx.numpy_helper")
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
    for index, node in enumerate(graph.node):
        if node.op_type == "Reshape" and len(node.input) == 2 and node.input[1] in constants:
            target = helper.to_array(constants[node.input[1]]).copy()
            if target.ndim == 1 and target.size and target[0] == exported:
                target[0] = batch_size
                node.input[1] = f"tensortach.shape{index}"
                graph.initializer.append(helper.from_array(target, node.input[1]))


def _still_gives(expected: list[Array], path: Path, rows: Rows, batch: int, count: int) -> bool:
    try:
        outputs = _outputs(path, rows, batch, count)
    except Exception:
        return False
    return all(
        new.shape == old.shape and relative_error(new, old) <= _SAME_WITHIN
        for new, old in zip(outputs, expected, strict=True)
    )


def _outputs(path: Path, rows: Rows, batch_size: int, count: int) -> list[Array]:
    """Each output for the first `count` rows, a row each."""
    session = checking_session(path, optimized=True)
    runs = [session.run(None, rows.batch(batch_size, at)) for at in range(0, count, batch_size)]
    return [
        np.concatenate([np.reshape(part, (batch_size, -1)) for part in parts])[:count]
        for parts in zip(*runs, strict=True)
    ]


def save_scratch(model: onnx.ModelProto, path: Path) -> None:
    size = sum(4 * math.prod(tensor.dims) for tensor in model.graph.initializer)
    try:
        require("onnx").save_model(
            model,
            str(path),
            save_as_external_data=size > _MAX_INLINE_BYTES,
            location=f"{path.name}.data",
        )
    except OSError as error:
        raise InputError(f"cannot write the scratch file {path}: {error.strerror}") from error
