"""The MLP's file, which docs/model-file.md defines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensortach.backend import ACTIVATIONS, Layer
from tensortach.backend.arguments import precision_index
from tensortach.backend.stored_weights import StoredWeights, store
from tensortach.base.arrays import Array
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.base.files import StrPath
from tensortach.model_file import container
from tensortach.model_file.container import DTYPES, Container
from tensortach.model_file.header import Entry
from tensortach.model_file.labels import labels_as_json, labels_from_json

_TASKS = ("classification", "multilabel", "regression")
_MAX_LAYERS = 1024
_MAX_WIDTH = 1 << 28


class MlpContents(NamedTuple):
    """`task` and `labels` say what `predict` returns."""

    layers: Sequence[Layer]
    task: str | None = None
    labels: Array | None = None


class _StoredLayer(NamedTuple):
    weights: Entry
    bias: Entry
    scale: Entry | None


def read_mlp(path: StrPath) -> MlpContents:
    return container.load(path, read_contents)


def write_mlp(path: StrPath, mlp: MlpContents, precision: str) -> None:
    precision_index(precision)

    def contents() -> tuple[dict[str, Array], dict[str, str]]:
        arrays: dict[str, Array] = {}
        for index, layer in enumerate(mlp.layers):
            weights, scale = store(f"layer {index}", layer.weights, precision)
            parts = {"weights": weights, "bias": layer.bias, "scale": scale}
            arrays |= {_name(index, part): a for part, a in parts.items() if a is not None}
        fields = {"format": "mlp", "activations": ",".join(name for _, _, name in mlp.layers)}
        if mlp.task is not None:
            fields["task"] = mlp.task
        if mlp.labels is not None:
            fields["labels"] = labels_as_json(mlp.labels)
        return arrays, fields

    container.save(path, contents, read_contents)


def read_contents(file: Container) -> MlpContents:
    _check_format(file)
    task, labels = file.fields.get("task"), file.fields.get("labels")
    if task not in (None, *_TASKS):
        raise InputError(f"unknown task {file.fields['task'][:40]!r}")
    if labels is not None and task != "classification":
        raise InputError("it has labels, but its task is not classification")
    activations = _activations(file)
    layers = []
    for index, stored in enumerate(_find_tensors(file, len(activations))):
        # Quantizing these again gives back the same integers and scales, to the bit: a scale is
        # some float over 127, rounded, and 127 times it rounds to a float at least as near.
        scale = None if stored.scale is None else file.values(stored.scale)
        with np.errstate(all="ignore"):
            weights = StoredWeights(file.values(stored.weights), scale).widened()
        layers.append(Layer(weights, file.values(stored.bias), activations[index]))
        for name, values in (("weights", weights), ("biases", layers[-1].bias)):
            if not np.isfinite(values).all():
                raise InputError(
                    f"{name}[{index}] holds NaN, infinity or a value beyond float32's range"
                )
    classes = max(2, len(layers[-1].bias))
    return MlpContents(layers, task, None if labels is None else labels_from_json(labels, classes))


def _check_format(file: Container) -> None:
    if "format" not in file.fields and "version" in file.fields:
        raise InputError(
            "it holds the weights of an nn.Module, with no activations: load them into the "
            "module, then save MLP.from_model(module)"
        )
    if file.fields.get("format") == "graph":
        raise UnsupportedModelError("it holds a graph, not an MLP: open it with Graph.load")
    if file.fields.get("format") != "mlp":
        raise InputError(
            "it is a safetensors file, but its metadata does not describe an MLP: "
            "make one with tensortach convert or MLP.save"
        )
    file.check_version()


def _activations(file: Container) -> list[str]:
    names = file.field("activations").split(",", _MAX_LAYERS)
    if len(names) > _MAX_LAYERS:
        raise InputError("it has more than the limit of 1,024 layers")
    for name in names:
        if name not in ACTIVATIONS:
            raise InputError(f"unknown activation {name[:40]!r}")
    return names


def _name(index: int, part: str) -> str:
    return f"layers.{index}.{part}"


def _find_tensors(file: Container, count: int) -> list[_StoredLayer]:
    """`count` layers whose shapes chain, and whose tensors fill the file exactly."""
    known = {_name(index, part) for index in range(count) for part in _StoredLayer._fields}
    entries: dict[str, Entry] = {}
    for name, entry in file.tensors:
        if name not in known:
            raise InputError(f"the tensor {name[:40]!r} belongs to none of its layers")
        if name in entries:
            raise InputError(f"it has the tensor {name!r} twice")
        entries[name] = entry
    layers: list[_StoredLayer] = []
    for index in range(count):
        layers.append(_layer(entries, index, layers[-1].bias.shape[0] if layers else None))
    file.check_cover()
    return layers


def _layer(entries: dict[str, Entry], index: int, given: int | None) -> _StoredLayer:
    weights = _weights(entries, _name(index, "weights"))
    inputs, outputs = weights.shape
    if given not in (None, inputs):
        raise InputError(
            f"layer {index} takes {inputs} inputs, but the layer before it gives {given}"
        )
    bias = _row(entries, _name(index, "bias"), outputs)
    scale_name = _name(index, "scale")
    if weights.dtype == "I8":
        return _StoredLayer(weights, bias, _row(entries, scale_name, outputs))
    if scale_name in entries:
        raise InputError(f"{scale_name} is only for weights of I8")
    return _StoredLayer(weights, bias, None)


def _weights(entries: dict[str, Entry], name: str) -> Entry:
    if name not in entries:
        raise InputError(f"{name} is missing")
    dtype, shape, begin, end = entries[name]
    if dtype not in ("F32", "F16", "I8"):
        raise InputError(f"{name} is {' '.join(dtype[:40].split())}, not F32, F16 or I8")
    if len(shape) != 2 or not all(1 <= length <= _MAX_WIDTH for length in shape):
        raise InputError(f"{name} must have two axes, of 1 to 2^28")
    if end - begin != shape[0] * shape[1] * np.dtype(DTYPES[dtype]).itemsize:
        raise InputError(f"the offsets of {name} do not fit its shape")
    return entries[name]


def _row(entries: dict[str, Entry], name: str, outputs: int) -> Entry:
    entry = entries.get(name)
    if entry is None or entry != Entry("F32", (outputs,), entry.begin, entry.begin + 4 * outputs):
        raise InputError(f"{name} must be {outputs} values of F32")
    return entry
