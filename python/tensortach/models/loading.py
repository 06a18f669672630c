"""Turns what the user hands in into a `Model` with samples to run it on."""

import contextlib
import copy
import dataclasses
import inspect
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensortach import nn
from tensortach.base.checks import one_of
from tensortach.base.errors import InputError, one_line
from tensortach.base.files import StrPath
from tensortach.base.optional import is_instance
from tensortach.data.dataset import Dataset, Labels
from tensortach.data.sources import Data, Source, open_data
from tensortach.data.table import Table
from tensortach.graph.graph import Graph
from tensortach.graph.pooling import NOT_TOKENS, POOLINGS, add_pooling
from tensortach.mlp import MLP
from tensortach.model_file.container import is_graph_file, is_model_file
from tensortach.models import python_files
from tensortach.models.for_engine import import_mlp
from tensortach.models.generated_inputs import generate_rows, made_up_notes, with_values
from tensortach.models.graph_model import GraphModel
from tensortach.models.model import InputOptions, MlpModel, Model, OnnxModel
from tensortach.models.modules import placed
from tensortach.models.onnx_graph import input_specs
from tensortach.models.onnx_rewrite import make_constant, save_scratch
from tensortach.models.python_models import CallableModel, NnModel, TorchModel
from tensortach.models.shapes import Shapes, parse_shapes
from tensortach.models.user_data import open_for
from tensortach.onnx_io import hub
from tensortach.onnx_io.reading import read_onnx

_BUILT_IN_SIZES = (784, 128, 64, 10)


def load_model(
    source: object,
    data: Data | Source | None = None,
    shapes: Shapes | None = None,
    labels: Labels | None = None,
    values: Mapping[str, float] | None = None,
    batch_size: int | None = None,
    state: Mapping[str, str] | None = None,
    pooling: str | None = None,
    tokenizer: StrPath | None = None,
) -> Model:
    """Loads a model, and its data or else generated samples. The arguments are those of `race`."""
    for name, given in (("labels", labels), ("a tokenizer", tokenizer)):
        if given is not None and data is None:
            raise InputError(f"{name} cannot be given without data")
    if not isinstance(values or {}, Mapping):
        raise InputError(f"values must be a dict of numbers by input name, not {values!r}")
    if not isinstance(state or {}, Mapping):
        raise InputError(f"state must be a dict of input names by output name, not {state!r}")
    opened = None if data is None else open_for(source, data, tokenizer)
    pooling = None if pooling is None else one_of("pooling", pooling, POOLINGS)
    asked = options = InputOptions(
        parse_shapes(shapes), opened, labels, values or {}, batch_size, state or {}, pooling
    )
    name, is_built_in = _name_of(source), source is None
    if isinstance(source, str | os.PathLike):
        source, sample = open_source(name)
        if sample is not None and data is None and not options.shapes:
            asked = options = dataclasses.replace(options, data=open_data(sample, "its sample"))
    if isinstance(source, Path) or is_instance(source, "onnx", "ModelProto"):
        model, options = _from_onnx(source, name, options)
    else:
        model = _from_object(MLP(_BUILT_IN_SIZES) if is_built_in else source, name, options)
    if isinstance(source, Graph):
        if options.state and options.state != source.state:
            raise InputError("a Graph has its own state: give it to Graph.from_model or convert")
        asked, options = (dataclasses.replace(o, state=source.state) for o in (asked, options))
    model.options, model.is_built_in = asked, is_built_in
    model.name += f" with {pooling} pooling" if pooling else ""
    _add_samples(model, options)
    return model


def _add_samples(model: Model, options: InputOptions) -> None:
    inputs = [spec.name for spec in model.inputs]
    for output, name in options.state.items():
        if name not in inputs or [*options.state.values()].count(name) > 1:
            raise InputError(
                f"the state {output}={name} must name one of the outputs, "
                f"and then one of the inputs {inputs}, each only once"
            )
    values = dict.fromkeys(options.state.values(), 0.0) | dict(options.values)
    specs = with_values(model.inputs, values)
    if options.data is None:
        model.inputs, model.rows = specs, generate_rows(specs)
        model.notes += made_up_notes(specs, values)
    else:
        model.dataset = dataset = _dataset(model, options)
        is_whole = model.takes_only_whole_data
        model.indices = dataset.order if is_whole else dataset.chosen(bool(options.state))
        model.rows = dataset.take(model.indices)
    state = {model.output_position(output): name for output, name in options.state.items()}
    model.rows = dataclasses.replace(model.rows, state=state)
    if state:
        model.check_state()


def _dataset(model: Model, options: InputOptions) -> Dataset:
    try:
        dataset = options.dataset(model.inputs)
    except InputError as error:
        if isinstance(options.data, Table) and any(s.name == "input_ids" for s in model.inputs):
            hint = f"If it is sentences, one a line, give --tokenizer for {model.name}"
            raise InputError(f"{error}. {hint}") from error
        raise
    if options.state and len(dataset) == 1:
        model.notes.append(
            f"All of {dataset.name} is taken as one step of the sequence, so outputs are checked "
            "without state fed back. For a recording, give one row for each step."
        )
    return dataset


def _from_onnx(source: Any, name: str, options: InputOptions) -> tuple[Model, InputOptions]:
    """Returns the model, and the options that are left to apply.

    Pooling, and constants for inputs without a batch axis, become part of the graph. So every
    runtime does the same work, and can fold the constants.
    """
    is_file = isinstance(source, Path)
    if is_file and not (options.pooling or options.values):
        return OnnxModel(source, name, options), options
    graph = read_onnx(source) if is_file else copy.deepcopy(source)
    specs, values = with_values(input_specs(graph), options.values), dict(options.values)
    for spec in specs:
        is_setting = not spec.batched and None not in spec.row_shape
        is_kept = spec.name in options.state.values() or len(options.values) == len(specs)
        if spec.name in values and is_setting and not is_kept:
            shape: Any = spec.row_shape
            make_constant(graph, spec.name, np.full(shape, values.pop(spec.name), spec.dtype))
    if options.pooling:
        add_pooling(graph, options.pooling)
    folder = Path(tempfile.mkdtemp(prefix="tensortach-"))
    try:
        save_scratch(graph, folder / "model.onnx")
        model = OnnxModel(folder / "model.onnx", name, dataclasses.replace(options, values=values))
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(model, shutil.rmtree, folder, ignore_errors=True)
    return model, dataclasses.replace(options, values=values)


def open_source(name: str) -> tuple[Any, Any]:
    """Returns what a command line names, as `from_model` takes it, and its sample, if any."""
    if name.startswith(hub.PREFIX):
        return hub.download(name), None
    if name.startswith("zoo:"):
        raise InputError(
            f"{name}: the zoo behind zoo: stubs was deprecated in June 2025; "
            "give an ONNX file, or hf:OWNER/NAME[/FILE] for one on the Hugging Face hub"
        )
    if python_files.names_attribute(name):
        return _attribute(name)
    if name.endswith(".safetensors") or is_model_file(name):
        return (Graph if is_graph_file(name) else MLP).load(name), None
    return Path(name), None


def _from_object(source: Any, name: str, options: InputOptions) -> Model:
    if is_instance(source, "sklearn.base", "BaseEstimator"):
        source = Graph.from_model(source) if isinstance(mlp := import_mlp(source), str) else mlp
    if options.pooling and isinstance(source, MLP):
        raise InputError(f"{NOT_TOKENS}, and an MLP's has two axes")
    if isinstance(source, Graph):
        return GraphModel(source, name, options)
    if isinstance(source, MLP):
        return MlpModel(placed(source, "cpu"), name, options)
    if is_instance(source, "torch.nn", "Module"):
        return TorchModel(source, name, options)
    if isinstance(source, nn.Module):
        return NnModel(placed(source, "cpu"), name, options)
    if callable(source):
        return CallableModel(source, name, options)
    raise InputError(
        "a model is an ONNX file, hf:OWNER/NAME, file.py:attribute, a PyTorch or tensortach "
        f"model, or a callable, not {type(source).__name__}"
    )


def _attribute(name: str) -> tuple[Any, Any]:
    """Returns the model that `file.py:attribute` is or makes, and its sample batch, if any."""
    source = python_files.load_attribute(name)
    if isinstance(source, type) or (inspect.isfunction(source) and _needs_nothing(source)):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                source = source()
        except Exception as error:  # It is the user's code.
            cause = f"{type(error).__name__}: {one_line(error)}"
            raise InputError(f"{name}() raises {cause}") from error
    return source if isinstance(source, tuple) and len(source) == 2 else (source, None)


def _needs_nothing(function: Any) -> bool:
    return all(
        parameter.default is not parameter.empty or parameter.kind == parameter.VAR_KEYWORD
        for parameter in inspect.signature(function).parameters.values()
    )


def _name_of(source: Any) -> str:
    if source is None:
        return f"built-in {'x'.join(map(str, _BUILT_IN_SIZES))} MLP"
    if isinstance(source, str | os.PathLike):
        return str(os.fspath(source))
    if isinstance(source, MLP):
        return f"{'x'.join(map(str, source.layer_sizes))} MLP"
    if is_instance(source, "onnx", "ModelProto"):
        return str(source.graph.name or "the graph")
    return str(getattr(source, "__name__", type(source).__name__))
