"""Moves an MLP's layers and readout to and from its file."""

from typing import cast

from tensortach.backend import Layer
from tensortach.base.files import StrPath
from tensortach.mlp.layers import checked_layers
from tensortach.mlp.readout import Readout, Task
from tensortach.model_file.mlp import MlpContents, read_mlp, write_mlp


def read_model(path: StrPath) -> tuple[tuple[Layer, ...], Readout | None]:
    layers, task, labels = read_mlp(path)
    readout = None if task is None else Readout(cast(Task, task), labels)
    return checked_layers(*zip(*layers, strict=True)), readout


def write_model(
    path: StrPath, layers: tuple[Layer, ...], readout: Readout | None, precision: str
) -> None:
    stated = () if readout is None else (readout.task, readout.labels)
    write_mlp(path, MlpContents(layers, *stated), precision)
