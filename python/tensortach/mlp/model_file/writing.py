"""From layers to a model file."""

import io
import os
from collections.abc import Sequence
from typing import Any

import numpy.typing as npt

from tensortach.backend import Layer
from tensortach.backend.arguments import precision_index
from tensortach.backend.stored_weights import store
from tensortach.base.errors import InputError
from tensortach.base.files import StrPath, write_atomically
from tensortach.base.safetensors_file import encode
from tensortach.mlp.model_file.metadata import metadata_for
from tensortach.mlp.model_file.reading import read_stream
from tensortach.mlp.model_file.tensors import tensor_name
from tensortach.mlp.readout import Readout


def write_model(
    path: StrPath, layers: Sequence[Layer], readout: Readout | None, precision: str
) -> None:
    precision_index(precision)
    try:
        arrays = {
            tensor_name(index, part): array
            for index, layer in enumerate(layers)
            for part, array in _tensors(index, layer, precision).items()
        }
        content = encode(arrays, metadata_for([layer.activation for layer in layers], readout))
        # A file that would not load must not replace one that does.
        read_stream(io.BytesIO(content), len(content))
    except InputError as error:
        raise type(error)(f"cannot save the model as {os.fspath(path)}: {error}") from None
    write_atomically(path, content)


def _tensors(index: int, layer: Layer, precision: str) -> dict[str, npt.NDArray[Any]]:
    weights, scale = store(f"layer {index}", layer.weights, precision)
    return {"weights": weights, "bias": layer.bias} | ({} if scale is None else {"scale": scale})
