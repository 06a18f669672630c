"""Defines the losses. Each computes its gradient in the same pass as its value."""

import math
from typing import Any

import numpy as np

from tensortach.base.arrays import Array, FloatArray
from tensortach.base.errors import InputError
from tensortach.nn._checks import class_labels, first_not_finite
from tensortach.nn._devices import full, moved, ops_for, result_array, zeros
from tensortach.nn._functional import as_rows
from tensortach.nn._recording import is_recording, record
from tensortach.nn._tensor import Tensor, on_one_device, wrap
from tensortach.nn._variable import floats


def cross_entropy(logits: Any, target: Any, *, ignore_index: int = -100) -> Tensor:
    """Return the mean of `-log(softmax(logits)[target])`, for logits of shape (..., classes).

    `target` has a class for each row, or probabilities in the shape of `logits`. Rows whose class
    is `ignore_index` are left out.
    """
    name = "cross_entropy"
    logits, target = on_one_device(name, (logits, target))
    if not logits.ndim or target.shape not in (logits.shape, logits.shape[:-1]):
        raise InputError(
            f"{name}: logits of shape {logits.shape} have their classes last, and need a target "
            f"of shape {logits.shape[:-1]} or {logits.shape}, not {target.shape}"
        )
    targets: Array
    if target.shape == logits.shape:
        targets = as_rows(_not_empty(name, target)._data)
        if is_recording((target,)):
            loss_in_steps: Tensor = (target * logits.log_softmax()).sum() / -len(targets)
            return loss_in_steps
    else:
        is_kept = result_array(target._data != ignore_index)
        labels = class_labels(name, np.where(is_kept, target._data, 0), logits.shape[-1])
        if is_kept.all():
            targets = labels.reshape(-1)
        else:
            logits, targets = logits[wrap(is_kept)], labels[is_kept]
    rows = as_rows(_not_empty(name, logits)._data)
    loss, grad = ops_for(name, rows).cross_entropy(rows, targets, is_recording((logits,)))
    return _loss(name, loss, grad, logits, target)


def mse_loss(output: Any, target: Any) -> Tensor:
    """Return the mean of `(output - target) ** 2`. The shapes must be equal."""
    name = "mse_loss"
    output, target = on_one_device(name, (output, target))
    if output.shape != target.shape:
        raise InputError(f"{name}: the output has shape {output.shape}, the target {target.shape}")
    if is_recording((target,)):
        output, target = output - target, wrap(zeros(target.shape, target.device))
    arrays = [as_rows(np.atleast_1d(x._data)) for x in (_not_empty(name, output), target)]
    loss, grad = ops_for(name, *arrays).squared_error(arrays[0], arrays[1], is_recording((output,)))
    return _loss(name, loss, grad, output, target)


def _not_empty(name: str, x: Tensor) -> Tensor:
    if not x.numel():
        raise InputError(f"{name}: shape {x.shape} leaves no values to average")
    return x


def _loss(name: str, loss: float, grad: FloatArray | None, x: Tensor, target: Tensor) -> Tensor:
    if not math.isfinite(loss):
        if place := first_not_finite(floats(target._data)):
            raise InputError(f"{name}: the loss is {loss}: the target holds {place}")
        values = floats(moved(x._data, "cpu"))
        found = first_not_finite(values) or f"values up to {np.abs(values).max():g}"
        raise InputError(
            f"{name}: the loss is {loss}: the input holds {found}. Either the data has NaN or "
            "infinity, or training has diverged and needs a lower learning rate"
        )
    result = wrap(full((), loss, x.device))
    if grad is None:
        return result
    ops, slope = ops_for(name, grad), grad.reshape(x.shape)

    def backward(scale: FloatArray) -> list[FloatArray]:
        return [slope if scale == 1 else ops.binary("multiply", slope, scale)]

    return record(name, result, (x,), backward, ())
