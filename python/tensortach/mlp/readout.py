"""Turns a model's outputs into the labels, flags or values that `predict` returns."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import numpy.typing as npt

from tensortach.backend import Layer
from tensortach.base.arrays import FloatArray
from tensortach.base.errors import InputError, one_line

Task = Literal["classification", "multilabel", "regression"]


def _refuse_nan(outputs: FloatArray) -> None:
    """Raise for the first row with NaN, which would otherwise be predicted as class 0."""
    if np.isnan(outputs).any():
        rows = np.argwhere(np.isnan(np.atleast_2d(outputs)).any(-1))
        others = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
        raise InputError(
            f"predict: the outputs are NaN for row {', '.join(map(str, rows[0]))}{others}: "
            "x holds NaN, infinity or a value that overflows there"
        )


@dataclass(frozen=True, eq=False)
class Readout:
    """A model's task and, for a classifier, the label of each class."""

    task: Task
    labels: npt.NDArray[Any] | None = None

    @classmethod
    def assumed(cls, last_layer: Layer) -> Readout:
        """Guesses the task: regression for one output without a sigmoid, else classification."""
        is_value = len(last_layer.bias) == 1 and last_layer.activation != "sigmoid"
        return cls("regression" if is_value else "classification")

    def answers(self, outputs: FloatArray) -> npt.NDArray[Any]:
        _refuse_nan(outputs)
        is_single = outputs.shape[-1] == 1
        if self.task == "regression":
            return outputs[..., 0] if is_single else outputs
        if self.task == "multilabel":
            return (outputs > 0.5).astype(np.int64)
        index = np.asarray(outputs[..., 0] > 0.5 if is_single else outputs.argmax(-1), np.int64)
        return index if self.labels is None else self.labels[index]

    def to_json(self) -> str:
        if self.labels is None:
            return json.dumps({"task": self.task})
        labels, dtype = self.labels.tolist(), self.labels.dtype.str
        try:
            return json.dumps({"task": self.task, "labels": labels, "dtype": dtype})
        except TypeError as error:
            raise InputError(f"only numbers and text can be saved as labels: {error}") from error

    @classmethod
    def from_json(cls, text: str, outputs: int) -> Readout:
        """Parses the result of `to_json`, and checks it against the number of outputs."""
        try:
            fields = json.loads(text)
            task = fields["task"]
            labels = np.array(fields["labels"], fields["dtype"]) if "labels" in fields else None
        except (ValueError, TypeError, KeyError, OverflowError, SyntaxError) as error:
            raise InputError(f"the stored labels are corrupt: {one_line(error)}") from error
        if task not in get_args(Task) or (
            labels is not None and labels.shape != (max(outputs, 2),)
        ):
            raise InputError(f"the stored task and labels do not fit a model of {outputs} outputs")
        return cls(task, labels)
