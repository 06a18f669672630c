"""Where a model of ours computes."""

import copy
from typing import TypeVar

from tensortach import nn
from tensortach.mlp import MLP

_Ours = TypeVar("_Ours", MLP, nn.Module)


def own_device(model: MLP | nn.Module) -> str:
    if isinstance(model, MLP):
        return model.device
    return next((parameter.device for parameter in model.parameters()), "cpu")


def placed(model: _Ours, device: str) -> _Ours:
    """The model itself if it is there, or else a copy: the caller's own never moves."""
    return model if own_device(model) == device else copy.deepcopy(model).to(device)
