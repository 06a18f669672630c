"""An ONNX model as a source: its graph gives the draft, and ONNX Runtime the outputs to match."""

from __future__ import annotations

import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from tensortach.base.arrays import FloatArray
from tensortach.base.errors import UnsupportedModelError, one_line
from tensortach.base.optional import require
from tensortach.mlp.importers.check import Draft
from tensortach.mlp.importers.onnx_graph import Graph, GraphInput, needed_nodes, read_graph
from tensortach.mlp.onnx_export import READOUT_KEY
from tensortach.mlp.readout import Readout
from tensortach.onnx_io.reading import checking_session

if TYPE_CHECKING:
    import onnx


def draft_from_onnx(model: onnx.ModelProto) -> Draft:
    graph = read_graph(model)
    run = partial(_scores, model, graph)
    return Draft(
        graph.network, graph.readout or _stated_readout(model, graph), run, graph.source.dtype
    )


def _stated_readout(model: onnx.ModelProto, graph: Graph) -> Readout | None:
    for entry in model.metadata_props:
        if entry.key == READOUT_KEY:
            return Readout.from_json(entry.value, graph.network.width)
    # skl2onnx gives every classifier a label output.
    return Readout("regression") if model.producer_name == "skl2onnx" else None


def _scores(model: onnx.ModelProto, graph: Graph, rows: FloatArray) -> npt.NDArray[Any]:
    require("onnxruntime")  # Here, so that its absence is not blamed on the model.
    names = [graph.scores_name, *filter(None, [graph.answers_name])]
    try:
        session = checking_session(_ending_at(model, names).SerializeToString(), threads=1)
        scores, *answers = _run(session, graph.source, rows)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise UnsupportedModelError(
            f"ONNX Runtime cannot run the model, so the import cannot be checked: {one_line(error)}"
        ) from error
    if (
        graph.readout
        and answers
        and not np.array_equal(graph.readout.answers(scores).reshape(len(rows), -1), answers[0])
    ):
        raise UnsupportedModelError(
            f"output {graph.answers_name!r} does not follow from the scores"
        )
    return scores


def _ending_at(model: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    """A copy with only these outputs. That drops ZipMap, which cannot even load in float64."""
    cut = copy.deepcopy(model)
    del cut.graph.node[:], cut.graph.output[:]
    cut.graph.node.extend(node for _, node in needed_nodes(model.graph, names))
    for name in names:
        cut.graph.output.add(name=name)
    return cut


def _run(session: Any, source: GraphInput, rows: FloatArray) -> list[npt.NDArray[Any]]:
    """Each output, with a row for each of `rows`, whatever the fixed batch."""
    batch = source.batch or len(rows)
    shape = source.shape if source.batch else (batch, *source.shape[1:])
    results = []
    for start in range(0, len(rows), batch):
        block = np.resize(rows[start : start + batch], shape).astype(source.dtype)
        outputs = session.run(None, {source.name: block})
        results.append([output.reshape(batch, -1) for output in outputs])
    return [np.concatenate(blocks)[: len(rows)] for blocks in zip(*results, strict=True)]
