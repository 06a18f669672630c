"""Reading trained models. Each importer drafts the layers, and `check` holds them to the source."""

import os

import numpy as np

from tensortach.backend import Layer
from tensortach.base.errors import InputError
from tensortach.base.optional import is_instance
from tensortach.mlp.files import read_model
from tensortach.mlp.importers.check import Draft, verified_layers
from tensortach.mlp.importers.onnx_model import draft_from_onnx
from tensortach.mlp.importers.own_module import layers_from_module
from tensortach.mlp.importers.sklearn_estimator import draft_from_sklearn
from tensortach.mlp.importers.torch_module import draft_from_torch
from tensortach.mlp.readout import Readout
from tensortach.model_file.container import is_model_file
from tensortach.nn import Module
from tensortach.onnx_io.reading import read_onnx


def import_model(source: object) -> tuple[tuple[Layer, ...], Readout | None]:
    # A NaN or an overflow on the way ends in an error that names the layer.
    with np.errstate(all="ignore"):
        if isinstance(source, Module):
            return layers_from_module(source), None
        if isinstance(source, str | os.PathLike) and is_model_file(source):
            return read_model(source)
        draft = _draft(source)
        return verified_layers(draft), draft.readout


def _draft(source: object) -> Draft:
    if isinstance(source, str | os.PathLike):
        return draft_from_onnx(read_onnx(source))
    if is_instance(source, "onnx", "ModelProto"):
        return draft_from_onnx(source)  # type: ignore[arg-type]
    if is_instance(source, "torch.nn", "Module"):
        return draft_from_torch(source)
    if is_instance(source, "sklearn.base", "BaseEstimator"):
        return draft_from_sklearn(source)
    raise InputError(
        "from_model takes an ONNX path or ModelProto, a torch module, an nn.Sequential or a "
        f"scikit-learn MLP, not {type(source).__name__}"
    )
