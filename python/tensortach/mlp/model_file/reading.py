"""From a model file to layers."""

import os
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt

from tensortach.backend import Layer
from tensortach.base.errors import InputError
from tensortach.base.files import StrPath, open_regular, size_of
from tensortach.mlp.layers import checked_layers
from tensortach.mlp.model_file.header import Entry, read_header, stated_length
from tensortach.mlp.model_file.metadata import Metadata
from tensortach.mlp.model_file.tensors import DTYPES, StoredLayer, find_tensors
from tensortach.mlp.readout import Readout

Contents = tuple[tuple[Layer, ...], Readout | None]


def is_model_file(path: StrPath) -> bool:
    """Whether it is safetensors, by its first bytes, whatever its name."""
    try:
        with open_regular(path) as stream:
            return stated_length(stream) is not None
    except (OSError, ValueError):
        return False


def read_model(path: StrPath) -> Contents:
    try:
        with open_regular(path) as stream:
            return read_stream(stream, size_of(stream))
    except OSError as error:
        raise InputError(f"cannot load {os.fspath(path)}: {error.strerror or error}") from error
    except InputError as error:
        raise type(error)(f"cannot load {os.fspath(path)}: {error}") from None


def read_stream(stream: BinaryIO, size: int) -> Contents:
    header = read_header(stream, size)
    metadata = Metadata(header.metadata)
    stored = find_tensors(header.tensors, size - header.data_start, len(metadata.activations))

    def values(entry: Entry) -> npt.NDArray[Any]:
        stream.seek(header.data_start + entry.begin)
        content = stream.read(entry.end - entry.begin)
        if len(content) < entry.end - entry.begin:
            raise InputError("it shrank while it was being read")
        return np.frombuffer(content, DTYPES[entry.dtype]).reshape(entry.shape)

    def weights(layer: StoredLayer) -> npt.NDArray[Any]:
        # Quantizing these again gives back the same integers and scales, to the bit: a scale is
        # some float over 127, rounded, and 127 times it rounds to a float at least as near.
        matrix = values(layer.weights)
        return matrix if layer.scale is None else matrix * values(layer.scale)

    with np.errstate(all="ignore"):
        layers = checked_layers(
            [weights(layer) for layer in stored],
            [values(layer.bias) for layer in stored],
            metadata.activations,
        )
    return layers, metadata.readout(len(layers[-1].bias))
