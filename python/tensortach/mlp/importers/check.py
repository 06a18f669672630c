"""Rounds imported layers to float32, and compares them with their source on sample inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from tensortach import backend
from tensortach.backend import Layer
from tensortach.base.arrays import FloatArray
from tensortach.graph.checking import MAX_RELATIVE_ERROR, mismatch, relative_error
from tensortach.mlp.importers.affine import MAX_DIAGONAL_WIDTH, Affine, DraftLayer
from tensortach.mlp.layers import checked_layers
from tensortach.mlp.readout import Readout

_SAMPLE_ROWS = 32


@dataclass(frozen=True)
class Draft:
    """An imported network before its check. `run_source` runs the source on flat rows."""

    network: Affine
    readout: Readout | None
    run_source: Callable[[FloatArray], npt.NDArray[Any]]
    input_dtype: npt.DTypeLike = np.float32


def verified_layers(draft: Draft) -> tuple[Layer, ...]:
    drafted = draft.network.layers()
    layers = _rounded(drafted)
    centre, spread = _input_range(draft.network, len(drafted[0].weights))
    noise = np.random.default_rng(0).standard_normal((_SAMPLE_ROWS, len(centre)))
    samples = (centre + spread * noise).astype(draft.input_dtype).astype(np.float32)
    expected = draft.run_source(samples)
    error = _error(layers, samples, expected)
    if error > MAX_RELATIVE_ERROR and centre.any() and len(centre) <= MAX_DIAGONAL_WIDTH:
        layers = _rounded(_centred_first(drafted, centre))
        error = _error(layers, samples, expected)
    if not error <= MAX_RELATIVE_ERROR:
        raise mismatch("sample inputs", error)
    return layers


def _rounded(layers: list[DraftLayer]) -> tuple[Layer, ...]:
    return checked_layers(*zip(*layers, strict=True))


def _input_range(network: Affine, width: int) -> tuple[FloatArray, FloatArray]:
    """Returns the centre and spread of the inputs that the model's scaler maps to 0 and 1."""
    scale, offset = network.input_scaling
    spread = 1 / np.where(scale == 0, 1, np.broadcast_to(scale, width))
    return (-offset * spread).astype(np.float32), spread.astype(np.float32)


def _centred_first(layers: list[DraftLayer], centre: FloatArray) -> list[DraftLayer]:
    """Subtract the centre in a layer of its own.

    Folded into the bias, a mean far above the spread (a timestamp, a latitude) cancels in float32.
    """
    first = layers[0]
    centring = DraftLayer(np.eye(len(centre)), -centre.astype(np.float64), "identity")
    return [centring, first._replace(bias=first.bias + centre @ first.weights), *layers[1:]]


def _error(layers: tuple[Layer, ...], samples: FloatArray, expected: npt.NDArray[Any]) -> float:
    actual = backend.active.mlp_engine(layers).forward(samples, "float32", None)
    return relative_error(actual, expected)
