"""The public `count`: a model's parameters, multiply-accumulates and FLOPs."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tensortach.base.errors import InputError
from tensortach.data.inputs import Rows
from tensortach.data.sources import Data
from tensortach.models.loading import load_model
from tensortach.models.macs import Count
from tensortach.models.model import Model
from tensortach.models.onnx_rewrite import ConversionTarget
from tensortach.models.shapes import Shapes


def count(
    model: object,
    sample: Data | None = None,
    *,
    shapes: Shapes | None = None,
    values: Mapping[str, float] | None = None,
) -> Count:
    """Count one call on the whole of `sample`: `.params`, `.macs`, `.flops` and `.uncounted`.

    `model` is anything that `race` takes. Without a sample, one is generated for `shapes` and
    `values`. Only matrix products and convolutions are counted, and FLOPs are twice the MACs. A
    figure that is unknown is None.
    """
    if model is None:
        raise InputError("count needs a model")
    loaded = load_model(model, sample, shapes, values=values)
    if loaded.dataset is None:
        return count_here(loaded, loaded.rows, loaded.batch_size)
    size = len(loaded.dataset)
    return count_here(loaded, loaded.dataset.take(np.arange(size)), size)


def count_here(model: Model, rows: Rows, batch_size: int) -> Count:
    """Counts in the calling process."""
    with tempfile.TemporaryDirectory(prefix="tensortach-") as scratch:
        return model.count(ConversionTarget(rows, batch_size, Path(scratch)))
