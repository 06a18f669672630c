"""A model to measure, in each form that a runtime can load."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tensortach.base.errors import UnsupportedModelError, one_line
from tensortach.data.dataset import Labels, input_arrays
from tensortach.data.inputs import InputSpec, Rows
from tensortach.data.sources import Arrays, Source
from tensortach.mlp import MLP
from tensortach.models import eager, modules, onnx_graph, torch_module
from tensortach.models.onnx_batch import Isolate, call_here, write_for_batch
from tensortach.models.shapes import Shape, apply_shapes
from tensortach.onnx_io.reading import read_onnx

if TYPE_CHECKING:
    import onnx

Form = Literal["mlp", "onnx", "torch", "nn", "callable"]
"""An `MLP`; an ONNX file's path; or an `Eager` with torch's module, ours, or any callable."""

_NAMES = {
    "mlp": "MLPs",
    "onnx": "ONNX graphs",
    "torch": "PyTorch modules",
    "nn": "tensortach modules",
    "callable": "Python callables",
}


@dataclass(frozen=True)
class Hints:
    """What the user said of the inputs."""

    shapes: Mapping[str, Shape] = dataclasses.field(default_factory=dict)
    data: Source | None = None
    labels: Labels | None = None


@dataclass(frozen=True)
class Target:
    """The batch that a form is made for, and a folder for its files."""

    rows: Rows
    batch_size: int
    folder: Path
    isolate: Isolate = call_here

    @property
    def onnx_path(self) -> Path:
        return self.folder / "model.onnx"


class Model:
    """`classifier` and `classes` are None where the model does not tell."""

    own_form: Form

    def __init__(self, name: str) -> None:
        self.name = name
        self.inputs: list[InputSpec] = []
        self.classifier: bool | None = None
        self.classes: list[object] | None = None
        self.notes: list[str] = []

    def as_form(self, form: Form, target: Target) -> Any:
        """What runtimes of this form load, or a `UserError` that says why there is none."""
        raise UnsupportedModelError(f"it runs {_NAMES[form]}, not {_NAMES[self.own_form]}")


class MlpModel(Model):
    own_form = "mlp"

    def __init__(self, mlp: MLP, name: str, hints: Hints) -> None:
        super().__init__(name)
        self._mlp = mlp
        self.inputs = apply_shapes([InputSpec("x", "float32", (mlp.layer_sizes[0],))], hints.shapes)
        self.classifier = True if mlp.activations[-1] in ("softmax", "sigmoid") else None
        labels = getattr(mlp._readout, "labels", None)
        self.classes = None if labels is None else list(labels)

    def as_form(self, form: Form, target: Target) -> Any:
        if form == "onnx":
            path = target.onnx_path
            self._mlp.to_onnx(path)
            write_for_batch(read_onnx(path), target.rows, target.batch_size, path)
            return path
        return self._mlp if form == "mlp" else super().as_form(form, target)


class OnnxModel(Model):
    own_form = "onnx"

    def __init__(self, path: Path, name: str, hints: Hints) -> None:
        super().__init__(name)
        self._graph: onnx.ModelProto = read_onnx(path)
        self._mlp = _import_mlp(path)
        inputs = onnx_graph.input_specs(self._graph)
        self.classifier = onnx_graph.is_classifier(self._graph)
        self.classes = onnx_graph.class_labels(self._graph)
        if onnx_graph.drop_label_tail(self._graph):
            self.notes.append("Every runtime stops at the class scores: labels are not timed.")
        if isinstance(self._mlp, MLP) and inputs[0].row_shape == (None,):
            inputs[0] = dataclasses.replace(inputs[0], row_shape=(self._mlp.layer_sizes[0],))
        self.inputs = apply_shapes(inputs, hints.shapes)

    def as_form(self, form: Form, target: Target) -> Any:
        rows, batch_size = target.rows, target.batch_size
        if batch_size > 1 and len(rows.unbatched) == len(self.inputs):
            raise UnsupportedModelError("the model has no batch axis: use --batch-size 1")
        if form == "onnx":
            write_for_batch(self._graph, rows, batch_size, target.onnx_path, target.isolate)
            return target.onnx_path
        return _checked(self._mlp) if form == "mlp" else super().as_form(form, target)


class EagerModel(Model):
    """Its inputs come from the shapes that were given, or else from the data."""

    own_form: Form = "callable"

    def __init__(self, function: Any, name: str, hints: Hints) -> None:
        super().__init__(name)
        entry = function if self.own_form == "callable" else function.forward
        data, required = hints.data, eager.Signature(entry, []).required
        arrays = {} if data is None else input_arrays(data, hints.labels, required)
        signature = eager.Signature(entry, list(arrays or hints.shapes))
        takes_torch = isinstance(data, Arrays) and data.from_torch
        self._eager = eager.Eager(function, signature.keywords, takes_torch)
        readings = []
        if hints.shapes:
            readings = [eager.specs_from_shapes(signature.inputs, hints.shapes)]
        elif data is not None:
            order = (True, False) if max(a.ndim for a in arrays.values()) > 1 else (False, True)
            readings = [
                eager.specs_from_data(signature.inputs, arrays, data.name, r) for r in order
            ]
        self.inputs = self._choose(readings, signature.inputs)
        if data is not None and not hints.shapes:
            shapes = ", ".join(str(spec.row_shape) for spec in self.inputs)
            self.notes.append(f"One sample is taken to have the shape {shapes}: --shape overrides.")

    def as_form(self, form: Form, target: Target) -> Any:
        return self._eager if form == self.own_form else super().as_form(form, target)

    def _choose(self, readings: list[list[InputSpec]], inputs: list[str]) -> list[InputSpec]:
        if not readings:
            raise eager.needs_inputs(self.name)
        return readings[0]

    def _guess(self, inputs: list[str]) -> list[InputSpec]:
        guessed = modules.guessed_specs(self._eager.function, inputs)
        if not guessed:
            raise eager.needs_inputs(self.name)
        if None in guessed[0].row_shape:
            self.notes.append("The input's shape is a guess: give --shape.")
        return guessed


class NnModel(EagerModel):
    own_form = "nn"

    def as_form(self, form: Form, target: Target) -> Any:
        if form not in ("mlp", "onnx"):
            return super().as_form(form, target)
        mlp = _import_mlp(self._eager.function)
        if isinstance(mlp, str) or len(self.inputs[0].row_shape) != 1:
            raise UnsupportedModelError("of tensortach's modules, only MLPs run on other runtimes")
        return MlpModel(mlp, self.name, Hints()).as_form(form, target)

    def _choose(self, readings: list[list[InputSpec]], inputs: list[str]) -> list[InputSpec]:
        specs = eager.as_float32(readings[0] if readings else self._guess(inputs))
        first, module = specs[0], self._eager.function
        for guess in modules.guessed_specs(module, inputs)[:1]:
            first = dataclasses.replace(first, dtype=guess.dtype, id_limit=guess.id_limit)
            if guess.id_limit and hasattr(module, "max_seq_len") and not readings:
                first = dataclasses.replace(first, row_shape=(module.max_seq_len,))
        if len(specs) == 1 and first.id_limit is None:
            # As in an MLP's graph, which the other runtimes get.
            first = dataclasses.replace(first, name="x")
        return [first, *specs[1:]]


class TorchModel(EagerModel):
    own_form = "torch"

    def as_form(self, form: Form, target: Target) -> Any:
        if form == "onnx":
            torch_module.export(self._eager, target.rows.batch(target.batch_size), target.onnx_path)
            return target.onnx_path
        if form == "mlp":
            with modules.evaluating(self._eager.function):
                return _checked(_import_mlp(self._eager.function))
        return super().as_form(form, target)

    def _choose(self, readings: list[list[InputSpec]], inputs: list[str]) -> list[InputSpec]:
        readings = readings or [self._guess(inputs)]
        # Pixels may come as integers, and the ids in a CSV come as floats.
        typed = [
            variant
            for specs in readings
            for variant in (
                eager.as_float32(specs),
                eager.as_float32(specs, "fiu"),
                [dataclasses.replace(specs[0], dtype="int64"), *eager.as_float32(specs[1:])],
            )
        ]
        return torch_module.first_accepted(self._eager, typed, self.name)


def _import_mlp(source: object) -> MLP | str:
    """The MLP in the model, or why there is none."""
    try:
        return MLP.from_model(source)
    except Exception as error:  # Whatever stops our importer must not stop the other runtimes.
        return one_line(error)


def _checked(mlp: MLP | str) -> MLP:
    if isinstance(mlp, str):
        raise UnsupportedModelError(mlp)
    return mlp
