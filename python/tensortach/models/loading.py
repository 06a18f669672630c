"""From what the user hands in to a model and rows for it."""

import contextlib
import dataclasses
import inspect
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensortach import nn
from tensortach.base.errors import InputError, one_line
from tensortach.base.optional import is_instance
from tensortach.data.dataset import Dataset, Labels
from tensortach.data.inputs import Rows, generate_rows
from tensortach.data.sources import Data, open_data
from tensortach.mlp import MLP
from tensortach.model_file.container import is_model_file
from tensortach.models import parcel
from tensortach.models.model import (
    EagerModel,
    Hints,
    MlpModel,
    Model,
    NnModel,
    OnnxModel,
    TorchModel,
)
from tensortach.models.placing import placed
from tensortach.models.shapes import Shapes, batch_size_of, parse_shapes
from tensortach.onnx_io import hub

_BUILT_IN_SIZES = (784, 128, 64, 10)


@dataclass(frozen=True)
class Subject:
    """`rows` are a sample of `dataset`, or generated. `batch_size` is what the shapes ask for."""

    model: Model
    rows: Rows
    dataset: Dataset | None
    batch_size: int
    is_built_in: bool


def load_subject(
    source: object,
    data: Data | None = None,
    shapes: Shapes | None = None,
    labels: Labels | None = None,
) -> Subject:
    if labels is not None and data is None:
        raise InputError("labels were given without data")
    hints = Hints(parse_shapes(shapes), None if data is None else open_data(data), labels)
    model = _load_model(source, hints)
    given = hints.shapes
    if len(given) == len(model.inputs) == 1:
        given = {"": next(iter(given.values()))}
    batch_size = batch_size_of(model.inputs, given)
    if hints.data is None:
        return Subject(model, generate_rows(model.inputs), None, batch_size, source is None)
    dataset = Dataset(hints.data, model.inputs, labels)
    return Subject(model, dataset.sample(), dataset, batch_size, source is None)


def _load_model(source: object, hints: Hints = Hints()) -> Model:  # noqa: B008
    if source is None:
        mlp = MLP(_BUILT_IN_SIZES)
        return MlpModel(mlp, f"built-in {_name_of(mlp)}", hints)
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, _name_of(source), hints)
    name = os.fspath(source)
    if name.startswith(hub.PREFIX):
        return OnnxModel(hub.download(name), name, hints)
    if name.startswith("zoo:"):
        raise InputError(
            f"{name}: the zoo behind zoo: stubs was deprecated in June 2025; "
            "give an ONNX file, or hf:OWNER/NAME[/FILE] for one on the Hugging Face hub"
        )
    if parcel.names_attribute(name):
        return _from_attribute(name, hints)
    if _names_model_file(name):
        return MlpModel(MLP.load(name), name, hints)
    return OnnxModel(Path(name), name, hints)


def load_mlp(name: str) -> MLP:
    """The model that a command line names, on our engine."""
    source: object = name
    if name.startswith(hub.PREFIX):
        source = hub.download(name)
    elif parcel.names_attribute(name):
        source, _ = _attribute(name)
    elif _names_model_file(name):
        source = MLP.load(name)
    return source if isinstance(source, MLP) else MLP.from_model(source)


def _names_model_file(name: str) -> bool:
    return name.endswith(".safetensors") or is_model_file(name)


def _from_object(source: Any, name: str, hints: Hints) -> Model:
    if is_instance(source, "sklearn.base", "BaseEstimator"):
        source = MLP.from_model(source)
    if isinstance(source, MLP):
        return MlpModel(placed(source, "cpu"), name, hints)
    if is_instance(source, "torch.nn", "Module"):
        return TorchModel(source, name, hints)
    if isinstance(source, nn.Module):
        return NnModel(placed(source, "cpu"), name, hints)
    if callable(source):
        return EagerModel(source, name, hints)
    raise InputError(
        "a model is an ONNX file, hf:OWNER/NAME, file.py:attribute, a PyTorch or tensortach "
        f"model, or a callable, not {type(source).__name__}"
    )


def _from_attribute(name: str, hints: Hints) -> Model:
    source, sample = _attribute(name)
    if sample is not None and hints.data is None and not hints.shapes:
        hints = dataclasses.replace(hints, data=open_data(sample, "its sample"))
    return _from_object(source, name, hints)


def _attribute(name: str) -> tuple[Any, Any]:
    """The attribute is the model, or makes it. Either may come as a pair with a sample batch."""
    source = parcel.load_attribute(name)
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
