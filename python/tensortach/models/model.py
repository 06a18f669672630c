"""The `Model` interface, and its classes for MLPs and ONNX files."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.base.files import expanded
from tensortach.data.dataset import Dataset, Labels
from tensortach.data.inputs import Array, Feed, InputSpec, Rows
from tensortach.data.sources import Source
from tensortach.data.texts import Texts
from tensortach.graph.graph import Graph
from tensortach.mlp import MLP
from tensortach.models import modules, onnx_graph, onnx_rewrite
from tensortach.models.for_engine import checked_mlp, import_for_batch, import_mlp, state_notes
from tensortach.models.macs import Count
from tensortach.models.onnx_count import count_onnx
from tensortach.models.onnx_rewrite import ConversionTarget
from tensortach.models.shapes import Shape, apply_shapes, batch_size_of
from tensortach.onnx_io.reading import checking_session, graph_inputs, read_onnx

ModelFormat = Literal["mlp", "graph", "engine", "onnx", "torch", "nn", "callable"]
"""What a runtime loads: an `MLP`, a `Graph`, or an ONNX file's path; for Python objects, a
`ModelFunction`. "engine" is an `MLP` where the model is one, and otherwise a `Graph`."""

_NAMES = {
    "mlp": "MLPs",
    "graph": "tensortach graphs",
    "engine": "models that it can import",
    "onnx": "ONNX graphs",
    "torch": "PyTorch modules",
    "nn": "tensortach modules",
    "callable": "Python callables",
}


@dataclass(frozen=True)
class InputOptions:
    """What the user said about the inputs. `batch_size` is the first that will be run, if known."""

    shapes: Mapping[str, Shape] = dataclasses.field(default_factory=dict)
    data: Source | Texts | None = None
    labels: Labels | None = None
    values: Mapping[str, float] = dataclasses.field(default_factory=dict)
    batch_size: int | None = None
    state: Mapping[str, str] = dataclasses.field(default_factory=dict)
    pooling: str | None = None

    def dataset(self, specs: list[InputSpec]) -> Dataset:
        assert self.data is not None
        return Dataset(self.data, specs, self.labels, self.values, self.state.values())


class Model:
    """A user's model, with samples to run it on. `load_model` makes one.

    `rows` are the samples of `dataset` at `indices`, or are generated if that is None. `batch_size`
    is the default one. `classifier` and `classes` are None where the model does not tell. `options`
    is what the user asked for, and `notes` collects what was assumed or changed, for the result.
    `keeps_free_axes` is set once a file was written whose shapes are not all static.
    """

    native_format: ModelFormat
    output_names: list[str]
    rows: Rows
    indices: Array
    options: InputOptions

    def __init__(self, name: str) -> None:
        self.name = name
        self.inputs: list[InputSpec] = []
        self.dataset: Dataset | None = None
        self.batch_size = 1
        self.keeps_free_axes = False
        self.takes_only_whole_data = self.is_built_in = self.ends_in_sigmoid = False
        self.classifier: bool | None = None
        self.classes: list[object] | None = None
        self.notes: list[str] = []

    def as_format(self, model_format: ModelFormat, target: ConversionTarget) -> Any:
        """Returns what runtimes of this format load, or raises a `UserError` that says why not."""
        raise UnsupportedModelError(
            f"it runs {_NAMES[model_format]}, not {_NAMES[self.native_format]}"
        )

    def count(self, target: ConversionTarget) -> Count:
        """Counts the parameters, and the MACs of one call on the target's batch."""
        raise NotImplementedError

    def output_position(self, name: str | int) -> int:
        """Returns the position of an output that the user gave by name, or by position from 0."""
        names = self.output_names
        if name in names:
            return names.index(str(name))
        if str(name).isdecimal() and int(name) < len(names):
            return int(name)
        raise InputError(f"{self.name} has no output {name!r}: its outputs are {names}")

    def check_state(self) -> None:
        """Refuses an output that differs in shape or type from the input that it would feed."""
        feed, outputs = self._first_step()
        # Python code promotes and casts its numbers, so there only their kind must agree.
        form = attrgetter("shape", "dtype.name" if self.native_format == "onnx" else "dtype.kind")
        for position, name in self.rows.state.items() if outputs else ():
            before, after = feed[name], outputs[position]
            if form(after) != form(before):
                raise InputError(
                    f"the output {self.output_names[position]!r} is {after.dtype} {after.shape}, "
                    f"so it cannot feed the state {name!r}, which is {before.dtype} {before.shape}"
                )

    def _first_step(self) -> tuple[Feed, list[Array]]:
        """Returns a batch and its outputs. There are none where the runtimes must find out."""
        return {}, []

    def samples_in_order(self, positions: Array) -> Rows:
        """Reads samples from the whole of the data, by their positions in the user's order."""
        assert self.dataset is not None
        rows = self.dataset.take(self.dataset.order[positions])
        for name in rows.arrays.keys() - self.rows.free_axes.keys():
            if name in rows.free_axes or rows.largest_shape(name) != self.rows.largest_shape(name):
                raise InputError(
                    f"nearly all samples of {self.dataset.name} have one shape, so the model was "
                    f"fixed at it, but {name!r} differs in a few: pad those, or leave them out"
                )
        return dataclasses.replace(rows, free_axes=self.rows.free_axes)

    def _set_inputs(self, specs: list[InputSpec], options: InputOptions) -> None:
        self.inputs = apply_shapes(specs, options.shapes)
        self.batch_size = batch_size_of(self.inputs, options.shapes)

    def _set_last_operator(self, name: str | None) -> None:
        name = (name or "").lower()
        self.ends_in_sigmoid = name == "sigmoid"
        if name in ("softmax", "logsoftmax") or self.classes:
            self.classifier = True

    def _as_graph(self, target: ConversionTarget) -> Graph:
        """Imports the ONNX file that the other runtimes load."""
        graph, notes = import_for_batch(self.as_format("onnx", target), target)
        self._note(*notes)
        return graph

    def _note(self, *notes: str) -> None:
        self.notes += [note for note in notes if note not in self.notes]


class MlpModel(Model):
    native_format = "mlp"

    def __init__(self, mlp: MLP, name: str, options: InputOptions) -> None:
        super().__init__(name)
        self._mlp, self.output_names = mlp, ["y"]
        self._set_inputs([InputSpec("x", "float32", (mlp.layer_sizes[0],))], options)
        labels = getattr(mlp._readout, "labels", None)
        self.classes = None if labels is None else list(labels)
        self._set_last_operator(mlp.activations[-1])

    def as_format(self, model_format: ModelFormat, target: ConversionTarget) -> Any:
        if model_format == "onnx":
            self._mlp.to_onnx(path := target.onnx_path)
            graph = read_onnx(path)
            onnx_graph.set_input_shapes(graph, target.batch(), target.free_axes())
            onnx_rewrite.save_scratch(graph, path)
            return path
        return self._mlp if model_format == "mlp" else super().as_format(model_format, target)

    def count(self, target: ConversionTarget) -> Count:
        return modules.count_mlp(self._mlp, target.batch_size * self._mlp.layer_sizes[0])

    def _first_step(self) -> tuple[Feed, list[Array]]:
        return (feed := self.rows.batch(1)), [self._mlp.forward(feed["x"])]


class OnnxModel(Model):
    native_format = "onnx"

    def __init__(self, path: Path, name: str, options: InputOptions) -> None:
        super().__init__(name)
        graph = read_onnx(path)
        self.path = expanded(path).absolute()
        specs, plain = onnx_graph.input_specs(graph), onnx_graph.input_specs(graph, False)
        if len(specs) == 1 and specs[0].row_shape == (None,) and isinstance(self._mlp, MLP):
            specs = plain = [dataclasses.replace(specs[0], row_shape=(self._mlp.layer_sizes[0],))]
        try:
            self._set_inputs(specs, options)
            if specs != plain and options.data is not None:
                options.dataset(self.inputs)
        except InputError:  # The shapes or the data contradict the guess.
            self._set_inputs(specs := plain, options)
        for spec in (spec for spec in specs if spec not in plain):
            self._note(f"Axis {spec.batch_axis} of {spec.name!r} is taken to be its batch axis.")
        scores = onnx_rewrite.scores_before_labels(graph)
        self.output_names = scores or [value.name for value in graph.graph.output]
        self.classifier = True if scores else False if graph.producer_name == "skl2onnx" else None
        self.classes = onnx_graph.class_labels(graph) if scores else None
        self._set_last_operator(onnx_graph.last_operator(graph))
        self._note(*([] if options.state else state_notes(graph)))

    def as_format(self, model_format: ModelFormat, target: ConversionTarget) -> Any:
        self._check_batch_size(target)
        if model_format == "onnx":
            return target.onnx_path if target.onnx_path.exists() else self._write(target, True)
        if model_format == "engine":
            is_mlp = not target.rows.state and isinstance(self._mlp, MLP)
            return self._mlp if is_mlp else self._as_graph(target)
        if model_format == "mlp":
            return checked_mlp(self._mlp)
        return super().as_format(model_format, target)

    def count(self, target: ConversionTarget) -> Count:
        self._check_batch_size(target)
        path = target.onnx_path if target.onnx_path.exists() else self._write(target, False)
        count: Count = target.isolate(count_onnx, path, target.batch())
        return count

    def _first_step(self) -> tuple[Feed, list[Array]]:
        """Runs the graph, since the shapes that outputs declare are often missing."""
        feed = self.rows.batch(self.batch_size)
        try:
            outputs = checking_session(self.path, threads=1).run(self.output_names, feed)
        except Exception:  # ONNX Runtime's errors share no base class. The race will report this.
            return feed, []
        return feed, [np.asarray(output) for output in outputs]

    @functools.cached_property
    def _mlp(self) -> MLP | str:
        return import_mlp(self.path)

    def _check_batch_size(self, target: ConversionTarget) -> None:
        if target.batch_size > 1 and not any(spec.batched for spec in self.inputs):
            raise UnsupportedModelError("the model has no batch axis: use --batch-size 1")

    def _write(self, target: ConversionTarget, optimize: bool) -> Path:
        graph = read_onnx(self.path, external_data=False)
        self._note(*onnx_rewrite.write_for_batch(graph, self.path.parent, target, optimize))
        if optimize:
            inputs = graph_inputs(read_onnx(target.onnx_path, external_data=False))
            dims = (dim for value in inputs for dim in value.type.tensor_type.shape.dim)
            self.keeps_free_axes |= any(dim.dim_value < 1 for dim in dims)
        return target.onnx_path
