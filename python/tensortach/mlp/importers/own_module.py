"""One of our own `Sequential`s, read layer by layer."""

from collections.abc import Iterator
from typing import Any

from tensortach import nn
from tensortach.backend import Layer
from tensortach.base.errors import UnsupportedModelError
from tensortach.mlp.importers.affine import Affine
from tensortach.mlp.layers import checked_layers
from tensortach.nn._layers import activation_name, is_plain


def layers_from_module(source: nn.Module) -> tuple[Layer, ...]:
    """Dropout is left out, as in eval mode."""
    steps = list(_steps(source, type(source).__name__))
    widths = [step.in_features for _, step in steps if is_plain(step, nn.Linear)]
    network = Affine(widths[0] if widths else 0)
    for name, step in steps:
        if is_plain(step, nn.Linear):
            if step.in_features != network.width:
                raise UnsupportedModelError(
                    f"cannot import {name}: it takes {step.in_features} values, "
                    f"and is given {network.width}"
                )
            network = network.times(step.weight.cpu().data.T)
            if step.bias is not None:
                network = network.scaled(1.0, step.bias.cpu().data)
        elif activation := activation_name(step, ndim=2):
            network = network.activated(activation)
        elif not (is_plain(step, nn.Dropout) or is_plain(step, nn.Identity)):
            raise UnsupportedModelError(
                f"cannot import {name} ({type(step).__name__}): an MLP is a Sequential of "
                "Linear layers and activations"
            )
    if not widths:
        raise UnsupportedModelError(f"cannot import {type(source).__name__}: it has no Linear")
    return checked_layers(*zip(*network.layers(), strict=True))


def _steps(module: Any, name: str) -> Iterator[tuple[str, Any]]:
    if is_plain(module, nn.Sequential):
        for index, layer in enumerate(module):
            yield from _steps(layer, f"{name}[{index}]")
    else:
        yield name, module
