"""The user's labels, as places among a model's scores."""

from collections.abc import Sequence

import numpy as np

from tensortach.base.errors import InputError
from tensortach.data.inputs import Array


def class_indices(labels: Array, classes: Sequence[object] | None, scores: int) -> Array:
    """Labels are the model's own `classes`, else numbers from 0; or they are one-hot rows."""
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] == scores > 1 and labels.dtype.kind in "biuf":
        return np.asarray(labels.argmax(axis=1))
    if labels.shape[1] != 1:
        raise InputError(f"each row has {labels.shape[1]} labels, and the model {scores} scores")
    known = list(classes or range(max(scores, 2)))
    places = {_plain(label): place for place, label in enumerate(known)}
    distinct, inverse = np.unique(labels[:, 0], return_inverse=True)
    for label in map(_plain, distinct):
        if label not in places:
            shown = ", ".join(list(places)[:10]) + ", ..." * (len(places) > 10)
            raise InputError(f"the label {label} is not one of the model's classes ({shown})")
    return np.array([places[_plain(label)] for label in distinct])[inverse]


def _plain(label: object) -> str:
    """A CSV gives 3.0 for what the model calls 3, or "3"."""
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    return {"True": "1", "False": "0"}.get(text, text.removesuffix(".0"))
