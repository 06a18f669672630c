"""Converts the `y` of `fit` to the class indices or rows that a trainer takes."""

from typing import Any

import numpy as np
import numpy.typing as npt

from tensortach.backend import Layer
from tensortach.backend.ops_protocol import IndexArray
from tensortach.base.arrays import Array, FloatArray, as_float32, refuse_masked
from tensortach.base.errors import InputError, one_line
from tensortach.mlp.readout import Readout
from tensortach.nn._checks import class_labels, first_not_finite, first_where

_PROBABILITY_SLACK = 1e-2


def finite_float32(values: npt.ArrayLike, name: str) -> FloatArray:
    with np.errstate(over="ignore"):
        array = as_float32(values, f"fit: {name}")
    if place := first_not_finite(array):
        raise InputError(f"fit: {name} holds {place}, as float32")
    return array


def target_array(y: npt.ArrayLike, name: str, rows: int, outputs: int) -> Array:
    """Returns `y` with shape (rows,), or (rows, outputs) for more than one output."""
    refuse_masked(y, f"fit: {name}")
    try:
        array = np.asarray(y)
        # NumPy turns a NaN in a list of text into the text "nan".
        if array.dtype.kind == "O" or (array.dtype.kind == "U" and isinstance(y, list | tuple)):
            items = np.asarray(y, object).ravel().tolist()
            if any(item is None or item != item for item in items):
                raise ValueError("some of its values are missing")
            array = np.array(array.tolist())
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"fit: {name} is not labels or numbers: {one_line(error)}") from error
    if array.shape not in ((rows,), (rows, 1), (rows, outputs)):
        raise InputError(
            f"fit: {name} has shape {array.shape}, but {rows} rows and a model of {outputs} "
            f"outputs need ({rows},) or ({rows}, {outputs})"
        )
    return array.reshape(rows) if array.size == rows else array


def readout_for(y: Array, last: Layer, known: Readout | None, is_entropy: bool) -> Readout | None:
    """Returns the task and labels that training on `y` implies, or None if it implies none."""
    outputs = len(last.bias)
    if known is not None and (known.labels is not None or known.task != "classification"):
        return known
    if y.dtype.kind in "US" and y.ndim == 1:
        labels = np.unique(y)
        if len(labels) != max(outputs, 2):
            raise InputError(
                f"fit: y has {len(labels)} different labels, but the model has {max(outputs, 2)} "
                f"classes: {labels[:12].tolist()}"
            )
        return Readout("classification", labels)
    if is_entropy or y.dtype.kind not in "biuf" or (y.ndim == 1 and outputs > 1):
        return known
    are_flags = ((y == 0) | (y == 1)).all()
    if outputs == 1:
        is_fraction = last.activation == "sigmoid" and y.dtype.kind == "f" and (y % 1).any()
        return Readout("regression") if is_fraction else known
    if last.activation == "softmax" or (are_flags and (y.sum(axis=1) == 1).all()):
        return known
    return Readout("multilabel" if are_flags else "regression")


def encoded(
    y: Array, name: str, outputs: int, readout: Readout, is_entropy: bool
) -> IndexArray | FloatArray:
    if y.ndim == 1 and readout.task == "classification":
        classes = _classes(y, name, max(outputs, 2), readout.labels)
        return classes if outputs > 1 else classes.astype(np.float32)[:, None]
    if y.ndim == 1 and outputs > 1:
        raise InputError(f"fit: {name} must have a value for each of the model's {outputs} outputs")
    values = finite_float32(y, name).reshape(len(y), outputs)
    if is_entropy:
        is_bad = (values.min(axis=1) < 0) | (np.abs(values.sum(axis=1) - 1) > _PROBABILITY_SLACK)
        if is_bad.any():
            raise InputError(
                f"fit: cross-entropy needs labels, or rows of probabilities that sum to 1, and row "
                f"{is_bad.argmax()} of {name} is neither; for regression, make the last activation "
                "identity"
            )
    return values


def _classes(y: Array, name: str, count: int, labels: npt.NDArray[Any] | None) -> IndexArray:
    if labels is None:
        if y.dtype.kind not in "biuf":
            raise InputError(f"fit: {name} holds {y.dtype.name}, but the classes are numbers")
        return class_labels(f"fit: {name}", y, count)
    places = {label: place for place, label in enumerate(labels.tolist())}
    classes = np.array([places.get(label, -1) for label in y.tolist()], np.int64)
    if (classes < 0).any():
        raise InputError(
            f"fit: {name}: label {first_where(y, classes < 0)} is not one of the model's: "
            f"{labels[:12].tolist()}{' and more' * (len(labels) > 12)}"
        )
    return classes
