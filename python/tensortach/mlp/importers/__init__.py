"""Imports a model as a graph, reads that as an MLP, and checks the layers against the source."""

import os
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from tensortach.backend import Layer
from tensortach.base.arrays import Array, FloatArray
from tensortach.base.errors import InputError, UnsupportedModelError, one_line
from tensortach.base.optional import is_instance
from tensortach.graph.graph import Graph
from tensortach.graph.importers.torch_module import NeedsSampleError, TorchSource
from tensortach.graph.importers.traceable import Traceable
from tensortach.graph.sources import as_traceable
from tensortach.mlp.files import read_model
from tensortach.mlp.importers.check import Draft, verified_layers
from tensortach.mlp.importers.onnx_model import draft_from_onnx
from tensortach.mlp.importers.reading import read_network
from tensortach.mlp.readout import Readout, Task
from tensortach.model_file.container import is_model_file
from tensortach.onnx_io.reading import read_onnx

Imported = tuple[tuple[Layer, ...], Readout | None]


def import_model(source: object) -> Imported:
    """A refusal says so if `Graph` can run the model."""
    if isinstance(source, str | os.PathLike) and is_model_file(source):
        return read_model(source)
    try:
        return import_layers(source)
    except NeedsSampleError as error:
        raise UnsupportedModelError(f"{error}; try Graph.from_model with a sample") from None
    except UnsupportedModelError as error:
        if not _runs_as_graph(source):
            raise
        raise UnsupportedModelError(f"{error}; Graph.from_model can run this model") from None


def import_layers(source: object) -> Imported:
    # A NaN or an overflow on the way ends in an error that names the layer.
    with np.errstate(all="ignore"):
        draft = _draft(source)
        return verified_layers(draft), draft.readout


def _runs_as_graph(source: object) -> bool:
    try:
        Graph.from_model(source)
    except Exception:  # This only adds a hint, and must not hide the refusal.
        return False
    return True


def _draft(source: object) -> Draft:
    if isinstance(source, str | os.PathLike):
        return draft_from_onnx(read_onnx(source))
    if is_instance(source, "onnx", "ModelProto"):
        return draft_from_onnx(source)  # type: ignore[arg-type]
    if is_instance(source, "torch.nn", "Module"):
        return _draft_from_torch(source)
    if (traceable := as_traceable(source, None)) is not None:
        return _draft_from_traceable(traceable)
    raise InputError(
        "from_model takes an ONNX path or ModelProto, a torch module, an nn.Sequential or a "
        f"scikit-learn MLP, not {type(source).__name__}"
    )


def _draft_from_traceable(source: Traceable) -> Draft:
    ((name, sample),) = source.sample.items()
    builder, outputs = source.built(source.sample, {name: {0: "batch"}}, {})
    if len(outputs) != 1:
        raise UnsupportedModelError(f"an MLP has one output, and this model's are {list(outputs)}")
    (y,) = outputs.values()
    network = read_network(builder.inputs[name], sample.shape[1], y, str)
    readout = None if source.task is None else Readout(cast(Task, source.task), source.labels)
    return Draft(network, readout, lambda rows: source.run({name: rows})[0])


def _draft_from_torch(module: Any) -> Draft:
    try:
        source = TorchSource(module)
    except NeedsSampleError:
        for name, part in module.named_modules():
            if any(weights.ndim > 2 for weights in part.parameters(recurse=False)):
                what = f"module {name!r} ({type(part).__name__})"
                raise NeedsSampleError(f"cannot import {what}: it is no part of an MLP") from None
        raise
    draft = draft_from_onnx(source.export(source.sample, "tracing"))
    if draft.readout is not None:
        raise source.refusal("it returns classes; return the scores alone")
    return Draft(draft.network, None, _row_runner(source))


def _row_runner(source: TorchSource) -> Callable[[FloatArray], Array]:
    ((name, sample),) = source.sample.items()

    def run(rows: FloatArray) -> Array:
        calls: Sequence[Array] = list(rows) if sample.ndim == 1 else [rows]
        try:
            return np.stack([source.run({name: each})[0] for each in calls])
        except Exception as error:  # The module's own code may raise anything.
            cause = f"it does not give one tensor for {len(rows)} sample rows: {one_line(error)}"
            raise source.refusal(cause) from error

    return run
