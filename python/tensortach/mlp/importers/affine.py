"""Folds consecutive products, scales and shifts into the layers of an MLP."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tensortach.base.errors import UnsupportedModelError

# Folding is done in float64, so that each weight is rounded to float32 once.
Doubles = npt.NDArray[np.float64]

MAX_DIAGONAL_WIDTH = 4096


class DraftLayer(NamedTuple):
    weights: Doubles
    bias: Doubles
    activation: str


@dataclass(frozen=True, eq=False)
class Affine:
    """`(h @ matrix) * scale + offset`, where h is the last finished layer's output, or the input.

    `finished` links back to the map and the activation of that layer. `input_scaling` is the
    scale and offset that the model applied to its input before anything else.
    """

    width: int
    matrix: Doubles | None = None
    scale: Doubles | float = 1.0
    offset: Doubles | float = 0.0
    finished: tuple[Affine, str] | None = field(default=None, repr=False)
    input_scaling: tuple[Doubles | float, Doubles | float] = (1.0, 0.0)

    def scaled(self, scale: Doubles | float, offset: Doubles | float) -> Affine:
        scale, offset = self.scale * scale, self.offset * scale + offset
        is_input = self.finished is None and self.matrix is None
        scaling = (scale, offset) if is_input else self.input_scaling
        return replace(self, scale=scale, offset=offset, input_scaling=scaling)

    def times(self, matrix: npt.NDArray[Any]) -> Affine:
        if self.matrix is not None:
            # Multiplied out, a bottleneck would cost more than its two layers.
            return self.activated("identity").times(matrix)
        matrix = matrix.astype(np.float64)
        offset = np.broadcast_to(self.offset, self.width) @ matrix
        matrix *= np.reshape(self.scale, (-1, 1))
        return replace(self, width=matrix.shape[1], matrix=matrix, scale=1.0, offset=offset)

    def activated(self, activation: str) -> Affine:
        return Affine(self.width, finished=(self, activation), input_scaling=self.input_scaling)

    def two_classes(self) -> Affine:
        """`[1 - sigmoid(z), sigmoid(z)]` for this lone output z, as a softmax of `[0, z]`."""
        weights, bias, _ = self._layer("identity")
        weights, bias = np.pad(weights, ((0, 0), (1, 0))), np.pad(bias, (1, 0))
        return replace(self, width=2, matrix=weights, scale=1.0, offset=bias).activated("softmax")

    def layers(self) -> list[DraftLayer]:
        is_open = self.matrix is not None or np.any(self.scale != 1) or np.any(self.offset != 0)
        link = (self, "identity") if is_open else self.finished
        layers = []
        while link is not None:
            affine, activation = link
            layers.append(affine._layer(activation))
            link = affine.finished
        if not layers:
            raise UnsupportedModelError("the model has no layers: it returns its input")
        return layers[::-1]

    def _layer(self, activation: str) -> DraftLayer:
        if self.matrix is None and self.width > MAX_DIAGONAL_WIDTH:
            raise UnsupportedModelError(
                f"a step on {self.width} values has no matrix product to fold into, "
                f"and can become a layer of its own only up to {MAX_DIAGONAL_WIDTH}"
            )
        matrix = np.eye(self.width) if self.matrix is None else self.matrix
        return DraftLayer(matrix * self.scale, np.zeros(self.width) + self.offset, activation)
