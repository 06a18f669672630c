"""Parameters, multiply-accumulates and FLOPs."""

import tempfile
from pathlib import Path

import numpy as np

from tensortach.base.errors import InputError
from tensortach.models.loading import load_subject
from tensortach.models.macs import Count
from tensortach.models.model import Target
from tensortach.models.shapes import Shapes
from tensortach.models.sources import Data
from tensortach.runtimes.counting import count_form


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
    form = subject.model.own_form
    with tempfile.TemporaryDirectory(prefix="tensortach-") as scratch:
        loaded = subject.model.as_form(form, Target(rows, size, Path(scratch)))
        return count_form(form, loaded, rows.batch(size))
