"""A model to measure, in each form that a runtime can load."""

from __future__ import annotations

import dataclasses
import os
import pickle
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from tensortach.base.errors import InputError, UnsupportedModelError, one_line
from tensortach.base.files import StrPath
from tensortach.base.onnx_file import read_onnx
from tensortach.mlp import MLP
from tensortach.models import onnx_graph
from tensortach.models.inputs import InputSpec, Rows
from tensortach.models.onnx_batch import write_for_batch

if TYPE_CHECKING:
    import onnx

Form = Literal["mlp", "onnx"]

BUILT_IN_SIZES = (784, 128, 64, 10)


class Model(Protocol):
    """`classifier` is None where the model does not tell. `notes` are for the reader."""

    name: str
    own_form: Form
    inputs: list[InputSpec]
    classifier: bool | None
    notes: list[str]

    def write(self, form: Form, rows: Rows, batch_size: int, path: Path) -> None:
        """Write the file that runtimes of this form load, or raise a `UserError` with why not."""


def load_model(source: StrPath | MLP | None) -> Model:
    if source is None:
        mlp = MLP(BUILT_IN_SIZES)
        return MlpModel(mlp, f"built-in {_shape_of(mlp)} MLP")
    if isinstance(source, MLP):
        return MlpModel(source, f"{_shape_of(source)} MLP")
    if isinstance(source, str | os.PathLike):
        return OnnxModel(source)
    raise InputError(
        f"model must be the path of an ONNX file or a tensortach.MLP, "
        f"not {type(source).__name__}: export it to ONNX"
    )


def write_pickle(value: object, path: Path) -> None:
    """For our own workers only: no file of the user's is ever unpickled."""
    try:
        path.write_bytes(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    except OSError as error:
        raise InputError(f"cannot write the scratch file {path}: {error.strerror}") from error


class MlpModel:
    own_form: Form = "mlp"

    def __init__(self, mlp: MLP, name: str) -> None:
        self._mlp = mlp
        self.name = name
        self.inputs = [InputSpec("x", "float32", (mlp.layer_sizes[0],))]
        self.classifier = True if mlp.activations[-1] in ("softmax", "sigmoid") else None
        self.notes: list[str] = []

    def write(self, form: Form, rows: Rows, batch_size: int, path: Path) -> None:
        if form == "mlp":
            write_pickle(self._mlp, path)
        else:
            self._mlp.to_onnx(path)
            write_for_batch(read_onnx(path), rows, batch_size, path)


class OnnxModel:
    own_form: Form = "onnx"

    def __init__(self, path: StrPath) -> None:
        self._graph: onnx.ModelProto = read_onnx(path)
        self.name = os.fspath(path)
        onnx_graph.check_names(self._graph, self.name)
        self._mlp = _import_mlp(path)
        self.inputs = onnx_graph.input_specs(self._graph)
        self.classifier = onnx_graph.is_classifier(self._graph)
        self.notes: list[str] = []
        if onnx_graph.drop_label_tail(self._graph):
            self.notes.append("Every runtime stops at the class scores: labels are not timed.")
        if isinstance(self._mlp, MLP) and self.inputs[0].row_shape == (None,):
            width = self._mlp.layer_sizes[0]
            self.inputs[0] = dataclasses.replace(self.inputs[0], row_shape=(width,))

    def write(self, form: Form, rows: Rows, batch_size: int, path: Path) -> None:
        if batch_size > 1 and len(rows.unbatched) == len(self.inputs):
            raise UnsupportedModelError("the model has no batch axis: use --batch-size 1")
        if form == "onnx":
            write_for_batch(self._graph, rows, batch_size, path)
        elif isinstance(self._mlp, MLP):
            write_pickle(self._mlp, path)
        else:
            raise UnsupportedModelError(self._mlp)


def _import_mlp(path: StrPath) -> MLP | str:
    """The MLP in the file, or why there is none."""
    try:
        return MLP.from_model(path)
    except Exception as error:  # Whatever stops our importer must not stop the other runtimes.
        return one_line(error)


def _shape_of(mlp: MLP) -> str:
    return "x".join(map(str, mlp.layer_sizes))
