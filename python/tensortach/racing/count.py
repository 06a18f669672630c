"""Parameters, multiply-accumulates and FLOPs."""

import numpy as np

from tensortach.base.errors import InputError
from tensortach.data.sources import Data
from tensortach.models.loading import load_subject
from tensortach.models.macs import Count
from tensortach.models.shapes import Shapes
from tensortach.racing.in_process import count_here


def count(model: object, sample: Data | None = None, *, shapes: Shapes | None = None) -> Count:
    """The work of one call on `sample`, all its rows: `.params`, `.macs`, `.flops`, `.uncounted`.

    `model` is anything that `race` takes. Without a sample, one is generated for `shapes`. Only
    matrix products and convolutions are counted, and FLOPs are twice the MACs.
    """
    if model is None:
        raise InputError("count needs a model")
    subject = load_subject(model, sample, shapes)
    rows, size = subject.rows, subject.batch_size
    if subject.dataset is not None:
        size = len(subject.dataset)
        rows = subject.dataset.take(np.arange(size))
    return count_here(subject.model, rows, size)
