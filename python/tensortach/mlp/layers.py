"""Creates and checks the layers of an MLP."""

import operator
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import numpy.typing as npt

from tensortach.backend import ACTIVATIONS, Layer
from tensortach.base.arrays import FloatArray, as_float32
from tensortach.base.checks import one_of
from tensortach.base.errors import InputError

_RECTIFIERS = ("relu", "gelu", "gelu_tanh", "silu", "elu", "leaky_relu")


def random_layers(
    layer_sizes: Sequence[int], activations: Sequence[str] | None, seed: int | None
) -> tuple[Layer, ...]:
    """Draws He-normal weights before a rectifier and Glorot-normal ones elsewhere; biases are 0."""
    sizes = _checked_sizes(layer_sizes)
    names = _checked_activations(activations, len(sizes) - 1)
    generator = np.random.default_rng(seed)
    weights = []
    for (inputs, outputs), name in zip(pairwise(sizes), names, strict=True):
        variance = 2 / inputs if name in _RECTIFIERS else 2 / (inputs + outputs)
        weights.append(generator.standard_normal((inputs, outputs), np.float32) * variance**0.5)
    return checked_layers(weights, [np.zeros(size) for size in sizes[1:]], names)


def checked_layers(
    weights: Sequence[npt.ArrayLike],
    biases: Sequence[npt.ArrayLike],
    activations: Sequence[str] | None,
) -> tuple[Layer, ...]:
    """Returns read-only copies, after checking that shapes chain and values are finite."""
    weights, biases = list(weights), list(biases)
    if not weights or len(weights) != len(biases):
        raise InputError(
            "an MLP needs one weight matrix and one bias per layer, and at least one layer: "
            f"got {len(weights)} weight matrices and {len(biases)} biases"
        )
    layers: list[Layer] = []
    for index, name in enumerate(_checked_activations(activations, len(weights))):
        matrix = _frozen(weights[index], f"weights[{index}]")
        bias = _frozen(biases[index], f"biases[{index}]")
        _check_shapes(index, matrix, bias, len(layers[-1].bias) if layers else None)
        layers.append(Layer(matrix, bias.reshape(-1), name))
    return tuple(layers)


def _checked_sizes(layer_sizes: Sequence[int]) -> list[int]:
    try:
        sizes = [operator.index(size) for size in layer_sizes]
    except TypeError:
        sizes = []
    if len(sizes) < 2 or min(sizes) < 1:
        raise InputError(
            "layer_sizes must be two or more positive whole numbers, inputs first, "
            f"such as [784, 64, 10]: got {layer_sizes!r}"
        )
    return sizes


def _checked_activations(activations: Sequence[str] | None, count: int) -> list[str]:
    if activations is None:
        return ["relu"] * (count - 1) + ["softmax"]
    if isinstance(activations, str) or len(activations) != count:
        raise InputError(
            f"activations must be a list with a name for each of the {count} layers: "
            f"got {activations!r}"
        )
    return [str(one_of("activation", name, ACTIVATIONS)) for name in activations]


def _frozen(values: npt.ArrayLike, name: str) -> FloatArray:
    with np.errstate(over="ignore"):
        array = as_float32(values, name)
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN, infinity or a value beyond float32's range")
    # Backed by bytes, so that not even setflags(write=True) can make a packed copy stale.
    return np.frombuffer(array.tobytes(), np.float32).reshape(array.shape)


def _check_shapes(index: int, matrix: FloatArray, bias: FloatArray, inputs: int | None) -> None:
    if matrix.ndim != 2 or matrix.size == 0:
        raise InputError(f"weights[{index}] must have shape (inputs, outputs), not {matrix.shape}")
    if inputs is not None and len(matrix) != inputs:
        raise InputError(
            f"weights[{index}] has shape {matrix.shape}, but the layer before it gives {inputs} "
            "values; weights are (inputs, outputs), so PyTorch's need transposing"
        )
    outputs = matrix.shape[1]
    if bias.shape not in ((outputs,), (1, outputs)):
        raise InputError(
            f"biases[{index}] has shape {bias.shape}, but weights[{index}] of shape "
            f"{matrix.shape} is read as (inputs, outputs) and needs ({outputs},)"
        )
