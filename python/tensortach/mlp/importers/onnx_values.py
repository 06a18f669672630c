"""What a value in an ONNX graph can be, as the graph is followed from its input."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from tensortach.base.errors import UnsupportedModelError
from tensortach.mlp.importers.affine import Affine, Doubles
from tensortach.mlp.importers.elementwise import Expression
from tensortach.mlp.readout import Readout

Constant = npt.NDArray[Any]


@dataclass(frozen=True, eq=False)
class Rows:
    """A function of the input. Its elements lie row after row, whatever `shape` says."""

    expression: Expression
    shape: tuple[int, ...]
    name: str
    origin: str

    @property
    def width(self) -> int:
        return self.expression.z.width

    def affine(self) -> Affine:
        affine = self.expression.as_affine()
        if affine is None:
            raise self.not_an_activation()
        return affine

    def not_an_activation(self) -> UnsupportedModelError:
        return UnsupportedModelError(
            f"cannot import {self.origin}: its result is none of the engine's activations"
        )


@dataclass(frozen=True, eq=False)
class Answers:
    """The classes or flags that a classifier's tail reads from `scores`."""

    scores: Rows
    readout: Readout


Value = Constant | Rows | Answers


@dataclass(frozen=True)
class Node:
    """An ONNX node with the values of its inputs; None stands for one that is left out."""

    op: str
    description: str
    inputs: list[Value | None]
    output: str
    attributes: dict[str, Any]
    opset: int

    def refusal(self, reason: str) -> UnsupportedModelError:
        return UnsupportedModelError(f"cannot import {self.description}: {reason}")

    def rows(self, index: int = 0) -> Rows:
        value = self.inputs[index]
        if not isinstance(value, Rows):
            raise self.refusal(f"its input {index} is not the previous layer's output")
        return value

    def constant(self, index: int) -> Constant:
        value = self.optional(index)
        if value is None:
            raise self.refusal(f"its input {index} is missing")
        return value

    def optional(self, index: int) -> Constant | None:
        value = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(value, Rows | Answers):
            raise self.refusal(f"its input {index} depends on the data, and must be a constant")
        return value

    def result(self, value: Expression | Affine, shape: tuple[int, ...]) -> Rows:
        expression = value if isinstance(value, Expression) else Expression(value)
        return Rows(expression, shape, self.output, self.description)

    def require_whole_rows(self, rows: Rows, axis: int = -1) -> None:
        """Refuse to work along any axis but the last, or along one that is not a whole row."""
        if axis not in (-1, len(rows.shape) - 1):
            raise self.refusal(f"it works along axis {axis}, not along each row's features")
        if rows.shape[-1:] != (rows.width,):
            raise self.refusal(f"its input's last axis is not a whole row of {rows.width} values")

    def per_feature(self, rows: Rows, constant: Constant) -> Doubles:
        """`constant`, broadcast against `rows`, as one value for each feature."""
        for start in range(len(rows.shape) + 1):
            row_shape = (1,) * start + rows.shape[start:]
            if math.prod(row_shape) == rows.width:
                try:
                    return np.broadcast_to(constant, row_shape).astype(np.float64).ravel()
                except ValueError:
                    break
        raise self.refusal(f"its constant of shape {constant.shape} is not one value per feature")
