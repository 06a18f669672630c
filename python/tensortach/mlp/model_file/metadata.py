"""What a model file says besides its tensors."""

import json
from collections.abc import Sequence
from typing import Any, NoReturn, cast, get_args

import numpy as np
import numpy.typing as npt

from tensortach.backend import ACTIVATIONS
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.mlp.readout import Readout, Task

_PREFIX = "tensortach."
_KEYS = ("format", "version", "activations", "task", "labels")
_VERSION = "1"
_MAX_LAYERS = 1024
_MAX_NUMBER_LENGTH = 32
# A string array pads each label to the longest, which a small file could make enormous.
_MAX_PADDED_CHARACTERS = 1 << 24


def metadata_for(activations: Sequence[str], readout: Readout | None) -> dict[str, str]:
    fields = {"format": "mlp", "version": _VERSION, "activations": ",".join(activations)}
    if readout is not None:
        fields["task"] = readout.task
        if readout.labels is not None:
            fields["labels"] = _labels_as_json(readout.labels)
    return {_PREFIX + key: value for key, value in fields.items()}


class Metadata:
    """Refuses what is not a model file's, of a version that this package reads."""

    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        self._fields: dict[str, str] = {}
        for key, value in pairs:
            name = key.removeprefix(_PREFIX)
            if key.startswith(_PREFIX) and name in _KEYS:
                if name in self._fields:
                    raise InputError(f"its metadata has {key} twice")
                self._fields[name] = value
        self._check_format()
        self._task = self._fields.get("task")
        if self._task not in (None, *get_args(Task)):
            raise InputError(f"unknown task {self._fields['task'][:40]!r}")
        if "labels" in self._fields and self._task != "classification":
            raise InputError("it has labels, but its task is not classification")
        self.activations = self._needed("activations").split(",", _MAX_LAYERS)
        if len(self.activations) > _MAX_LAYERS:
            raise InputError("it has more than the limit of 1,024 layers")
        for activation in self.activations:
            if activation not in ACTIVATIONS:
                raise InputError(f"unknown activation {activation[:40]!r}")

    def readout(self, outputs: int) -> Readout | None:
        if self._task is None:
            return None
        text = self._fields.get("labels")
        labels = None if text is None else _labels_from_json(text, max(2, outputs))
        return Readout(cast(Task, self._task), labels)

    def _needed(self, name: str) -> str:
        if name not in self._fields:
            raise InputError(f"its metadata has no {_PREFIX}{name}")
        return self._fields[name]

    def _check_format(self) -> None:
        if "format" not in self._fields and "version" in self._fields:
            raise InputError(
                "it holds the weights of an nn.Module, with no activations: load them into the "
                "module, then save MLP.from_model(module)"
            )
        if self._fields.get("format") != "mlp":
            raise InputError(
                "it is a safetensors file, but its metadata does not describe an MLP: "
                "make one with tensortach convert or MLP.save"
            )
        if (version := self._needed("version")) != _VERSION:
            raise UnsupportedModelError(
                f"it has format version {' '.join(version[:40].split())}, "
                f"and this tensortach reads {_VERSION}: upgrade it"
            )


def _labels_as_json(labels: npt.NDArray[Any]) -> str:
    try:
        if labels.dtype.kind in "mM":  # tolist would turn these into numbers.
            raise TypeError(f"these are {labels.dtype}")
        values = [item.item() if isinstance(item, np.generic) else item for item in labels.tolist()]
        return json.dumps(values, separators=(",", ":"))
    except TypeError as error:
        raise InputError(f"only text, numbers and booleans can be labels: {error}") from error


def _number(spelling: str) -> int | float:
    if len(spelling) > _MAX_NUMBER_LENGTH:
        raise ValueError
    return int(spelling) if spelling.lstrip("-").isdigit() else float(spelling)


def _refuse(constant: str) -> NoReturn:
    raise ValueError


def _labels_from_json(text: str, count: int) -> npt.NDArray[Any]:
    try:
        labels = json.loads(text, parse_int=_number, parse_float=_number, parse_constant=_refuse)
        if isinstance(labels, list) and len(labels) == count:
            kinds = set(map(type, labels))
            if kinds == {bool} or kinds <= {int, float}:
                # NumPy makes floats of integers that need both int64 and uint64.
                is_wide = kinds == {int} and max(labels) >= 2**63
                return np.array(labels, object if is_wide else None)
            if kinds == {str} and b"\0" not in "".join(labels).encode():
                is_long = count * max(map(len, labels)) > _MAX_PADDED_CHARACTERS
                return np.array(labels, object if is_long else None)
    except (ValueError, RecursionError):
        pass
    raise InputError(f"its labels must be a list of {count} texts, numbers or booleans")
