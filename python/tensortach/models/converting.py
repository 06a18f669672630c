"""Imports the model that `tensortach convert` names: as an MLP if it is one, or as a graph."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensortach.base.errors import InputError
from tensortach.graph.graph import Graph
from tensortach.mlp import MLP
from tensortach.models.eager import Signature, usual_dtype
from tensortach.models.for_engine import import_mlp, state_notes
from tensortach.models.loading import open_source
from tensortach.models.shapes import Shape, Shapes, named, parse_shapes
from tensortach.onnx_io.reading import graph_inputs, read_onnx


def import_for_file(
    name: str,
    shapes: Shapes | None,
    constants: Mapping[str, float],
    state: Mapping[str, str],
    pooling: str | None,
) -> tuple[MLP | Graph, list[str]]:
    """Returns the model, and notes for the user. An MLP takes any batch, whatever `shapes` says."""
    given = parse_shapes(shapes)
    source, sample = open_source(name)
    if not (constants or state or pooling or isinstance(source, Graph)):
        mlp = source if isinstance(source, MLP) else import_mlp(source)
        if isinstance(mlp, MLP):
            return mlp, []
    notes = []
    if isinstance(source, Path):
        model = read_onnx(source, external_data=False)
        given = named(given, [value.name for value in graph_inputs(model)])
        notes = [] if state else state_notes(model)
    elif given and hasattr(source, "forward") and not isinstance(source, MLP):
        given = named(given, Signature(source.forward, [key for key in given if key]).inputs)
        sample = _sample_for(given) if sample is None else sample
    fixed = {key: shape.sizes for key, shape in given.items()}
    options: Any = {"shapes": fixed, "constants": constants, "state": state, "pooling": pooling}
    try:
        return Graph.from_model(source, sample, **options), notes
    except InputError as error:
        raise type(error)(_with_flags(str(error))) from error


def _sample_for(shapes: Mapping[str, Shape]) -> Any:
    arrays = {
        name: np.full(sizes, "mask" in name, dtype or usual_dtype(name))
        for name, (sizes, dtype) in shapes.items()
    }
    return arrays if len(arrays) > 1 else next(iter(arrays.values()))


def _with_flags(message: str) -> str:
    """Names the command's flags, where a message names the arguments of `Graph.from_model`."""
    message = re.sub(r"constants=\{(.*?: \.\.\.)\}", _constant_flags, message)
    message = re.sub(r"shapes=\{'(.*?)': \((.*?),?\)\}", _shape_flag, message)
    for argument, flag in (("shapes", "shape"), ("constants", "constant"), ("state", "state")):
        message = message.replace(f" {argument}=", f" --{flag} ")
    return " ".join(message.replace("sample= or ", "").replace("sample=", "--shape").split())


def _constant_flags(found: re.Match[str]) -> str:
    return " ".join(f"--constant {name}=NUMBER" for name in re.findall(r"'(.*?)': ", found[1]))


def _shape_flag(found: re.Match[str]) -> str:
    return f"--shape {found[1]}={found[2].replace(', ', 'x')}"
