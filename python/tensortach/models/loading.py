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
from tensortach.base.errors import InputError, one_line
from tensortach.base.optional import is_instance
from tensortach.data.dataset import Dataset, Labels
from tensortach.data.sources import Data, open_data
from tensortach.graph.graph import Graph
from tensortach.graph.pooling import add_pooling
from tensortach.mlp import MLP
from tensortach.model_file.container import is_graph_file, is_model_file
from tensortach.models import python_files
from tensortach.models.for_engine import import_mlp
from tensortach.models.generated_inputs import generate_rows, made_up_notes, with_values
from tensortach.models.graph_model import GraphModel
from tensortach.models.model import InputOptions, MlpModel, Model, OnnxModel
from tensortach.models.modules import placed
from tensortach.models.onnx_rewrite import save_scratch
from tensortach.models.python_models import CallableModel, NnModel, TorchModel
from tensortach.models.shapes import Shapes, parse_shapes
from tensortach.onnx_io import hub
from tensortach.onnx_io.reading import read_onnx

_BUILT_IN_SIZES = (784, 128, 64, 10)


def load_model(
    source: object,
    data: Data | None = None,
    shapes: Shapes | None = None,
    labels: Labels | None = None,
    values: Mapping[str, float] | None = None,
    batch_size: int | None = None,
    state: Mapping[str, str] | None = None,
    pooling: str | None = None,
) -> Model:
    """Loads a model, and its data or else generated samples. The arguments are those of `race`."""
    if labels is not None and data is None:
        raise InputError("labels were given without data")
    if not isinstance(values or {}, Mapping):
        raise InputError(f"values must be a dict of numbers by input name, not {values!r}")
    if not isinstance(state or {}, Mapping):
        raise InputError(f"state must be a dict of input names by output name, not {state!r}")
    opened = None if data is None else open_data(data)
    options = InputOptions(
        parse_shapes(shapes), opened, labels, values or {}, batch_size, state or {}
    )
    if pooling is not None:
        model = _with_pooling(source, pooling, options)
    elif isinstance(source, str | os.PathLike) and python_files.names_attribute(os.fspath(source)):
        value, sample = _attribute(name := os.fspath(source))
        if sample is not None and data is None and not options.shapes:
            options = dataclasses.replace(options, data=open_data(sample, "its sample"))
        model = _from_object(value, name, options)
    else:
        model = _open(source, options)
    if state and not isinstance(model, OnnxModel):
        raise InputError("state is for ONNX models: give it to Graph.from_model or convert first")
    model.is_built_in = source is None
    if options.data is None:
        model.inputs = with_values(model.inputs, options.values)
        model.rows = generate_rows(model.inputs)
        model.notes += made_up_notes(model.inputs, options.values)
    elif options.values:
        raise InputError("values are for generated inputs: with data, put them in the data")
    else:
        model.dataset = dataset = Dataset(options.data, model.inputs, labels)
        is_whole = model.takes_only_whole_data
        model.rows = dataset.take(np.arange(len(dataset))) if is_whole else dataset.sample()
    return model


def _open(source: object, options: InputOptions) -> Model:
    if source is None:
        mlp = MLP(_BUILT_IN_SIZES)
        return MlpModel(mlp, f"built-in {_name_of(mlp)}", options)
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, _name_of(source), options)
    name = os.fspath(source)
    if name.startswith(hub.PREFIX):
        return OnnxModel(hub.download(name), name, options)
    if name.startswith("zoo:"):
        raise InputError(
            f"{name}: the zoo behind zoo: stubs was deprecated in June 2025; "
            "give an ONNX file, or hf:OWNER/NAME[/FILE] for one on the Hugging Face hub"
        )
    if _names_model_file(name):
        return _from_object(_load_model_file(name), name, options)
    return OnnxModel(Path(name), name, options)


def _with_pooling(source: Any, pooling: str, options: InputOptions) -> Model:
    """Returns an ONNX encoder with pooling added, so that every runtime does that work."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if is_instance(source, "onnx", "ModelProto"):
        proto = copy.deepcopy(source)
    elif name and not (python_files.names_attribute(name) or _names_model_file(name)):
        proto = read_onnx(hub.download(name) if name.startswith(hub.PREFIX) else name)
    else:
        raise InputError("pooling is for ONNX models: give it to Graph.from_model or convert first")
    add_pooling(proto, pooling)
    model = _from_onnx_proto(proto, options)
    model.name = f"{name or model.name} with {pooling} pooling"
    return model


def open_source(name: str) -> tuple[Any, Any]:
    """Returns what a command line names, as `from_model` takes it, and its sample, if any."""
    if name.startswith(hub.PREFIX):
        return hub.download(name), None
    if python_files.names_attribute(name):
        return _attribute(name)
    return _load_model_file(name) if _names_model_file(name) else Path(name), None


def _load_model_file(name: str) -> MLP | Graph:
    return Graph.load(name) if is_graph_file(name) else MLP.load(name)


def _names_model_file(name: str) -> bool:
    return name.endswith(".safetensors") or is_model_file(name)


def _from_object(source: Any, name: str, options: InputOptions) -> Model:
    if is_instance(source, "onnx", "ModelProto"):
        return _from_onnx_proto(source, options)
    if is_instance(source, "sklearn.base", "BaseEstimator"):
        source = Graph.from_model(source) if isinstance(mlp := import_mlp(source), str) else mlp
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


def _from_onnx_proto(proto: Any, options: InputOptions) -> Model:
    """Saves the graph in a temporary folder, which lasts as long as the model."""
    folder = Path(tempfile.mkdtemp(prefix="tensortach-"))
    try:
        save_scratch(copy.deepcopy(proto), folder / "model.onnx")  # It may take the weights out.
        model = OnnxModel(folder / "model.onnx", proto.graph.name or "the graph", options)
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(model, shutil.rmtree, folder, ignore_errors=True)
    return model


def _attribute(name: str) -> tuple[Any, Any]:
    """Returns the model that `file.py:attribute` is or makes, and its sample batch, if any."""
    source = python_files.load_attribute(name)
    if isinstance(source, type) or (inspect.isfunction(source) and _needs_nothing(source)):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                source = source()
        except Exception as error:  # It is the user's code.
            raise InputError(
                f"{name}() raises {type(error).__name__}: {one_line(error)}"
            ) from error
    return source if isinstance(source, tuple) and len(source) == 2 else (source, None)


def _needs_nothing(function: Any) -> bool:
    return all(
        parameter.default is not parameter.empty or parameter.kind == parameter.VAR_KEYWORD
        for parameter in inspect.signature(function).parameters.values()
    )


def _name_of(source: object) -> str:
    if isinstance(source, MLP):
        return f"{'x'.join(map(str, source.layer_sizes))} MLP"
    return str(getattr(source, "__name__", type(source).__name__))
