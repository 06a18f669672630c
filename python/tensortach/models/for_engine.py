"""Imports a user's model for our own engine: as an MLP where it is one, and else as a graph."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tensortach.base.errors import UnsupportedModelError, UserError, one_line
from tensortach.data.inputs import Feed, Rows
from tensortach.graph.graph import Graph
from tensortach.graph.importers.onnx import suggest_state
from tensortach.mlp import MLP
from tensortach.mlp.importers import import_layers

if TYPE_CHECKING:
    import onnx


def import_mlp(source: object) -> MLP | str:
    """Returns the model as an MLP, or the reason why it is not one."""
    try:
        return MLP._of(*import_layers(source))
    except Exception as error:  # Whatever stops our importer must not stop the other runtimes.
        return one_line(error)


def checked_mlp(mlp: MLP | str) -> MLP:
    if isinstance(mlp, str):
        raise UnsupportedModelError(mlp)
    return mlp


def import_for_batch(
    path: Path, rows: Rows, batch_size: int, state: Mapping[str, str]
) -> tuple[Graph, list[str]]:
    """Returns the graph for one batch's shapes, and notes on what was done.

    Inputs that hold one setting, such as a sampling rate, become constants if nothing else works.
    """
    feed = rows.batch(batch_size)
    settings = {
        name: feed[name]
        for name in sorted(rows.unbatched)
        if feed[name].dtype.kind != "f" and (rows.arrays[name] == feed[name]).all()
    }
    try:
        return _import(path, feed, {}, state), []
    except UnsupportedModelError:
        if not settings:
            raise
    graph = _import(path, feed, settings, state)
    return graph, [f"tensortach takes {', '.join(settings)} as constant; other runtimes do not."]


def _import(path: Path, feed: Feed, constants: Feed, state: Mapping[str, str]) -> Graph:
    shapes = {name: array.shape for name, array in feed.items() if name not in constants}
    try:
        return Graph.from_model(path, feed, shapes=shapes, constants=constants, state=state)
    except Exception as error:  # Whatever stops our importer must not stop the other runtimes.
        # Our own message may be long, since it lists every unsupported operator.
        reason = str(error) if isinstance(error, UserError) else one_line(error)
        raise UnsupportedModelError(reason) from error


def state_notes(model: onnx.ModelProto) -> list[str]:
    """Suggests the pairs that names and shapes imply. They are never assumed."""
    flags = " ".join(f"--state {output}={name}" for output, name in suggest_state(model).items())
    return [f"Some outputs seem to feed inputs. To keep them as state: {flags}"] if flags else []
