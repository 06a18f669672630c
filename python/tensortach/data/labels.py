"""Converts the user's labels to indices into a model's scores."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from tensortach.base.errors import InputError
from tensortach.data.inputs import Array

# A label from a one-hot CSV: the index of its column, the number of columns, and the header.
NAMED_PLACE = np.dtype([("place", np.int64), ("of", np.int64), ("header", object)])


def class_indices(labels: Array, classes: Sequence[object] | None, scores: int) -> Array:
    """Labels are the model's own `classes`, or else numbers from 0; or they are one-hot rows."""
    known = [*map(_text, classes or range(max(scores, 2)))]
    if labels.dtype == NAMED_PLACE:
        return _one_hot_indices(labels, known)
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] == scores > 1 and labels.dtype.kind in "biuf":
        if ((labels == labels.max(axis=1, keepdims=True)).sum(axis=1) != 1).any():
            raise InputError("a one-hot label marks no class, or several")
        return np.asarray(labels.argmax(axis=1))
    if labels.shape[1] != 1:
        raise InputError(f"each row has {labels.shape[1]} labels, and the model {scores} scores")
    distinct, inverse = np.unique(labels[:, 0], return_inverse=True)
    # A class that is spelled the same wins over one that is only the same number.
    places = {spell(name): at for spell in (comparable, str) for at, name in enumerate(known)}
    found = [places.get(_text(label), places.get(comparable(label))) for label in distinct]
    if None in found:
        label = _text(distinct[found.index(None)])
        shown = ", ".join(known[:10]) + ", ..." * (len(known) > 10)
        hint = "" if label.isascii() else ": if it is garbled, save the file as UTF-8"
        raise InputError(
            f"the label {label[:60]} is not one of the model's classes ({shown}){hint}"
        )
    return np.array(found)[inverse]


def comparable(value: object) -> str:
    """Spell a label or an id so that 007, 7.0 and 7 are equal, and so are TRUE and 1."""
    text = _text(value)
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    return re.sub(r"^0*(\d+)(\.0*)?$", r"\1", text)


def _text(value: object) -> str:
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text)


def _one_hot_indices(labels: Array, known: list[str]) -> Array:
    """Match the columns by name where they name classes, as in cat or label_cat; else by order."""
    places, (_, count, names) = {name: at for at, name in enumerate(known)}, labels[0].item()
    for prefix_words in range(4):
        found = [places.get(name.split("_", prefix_words)[-1]) for name in names]
        if names and None not in found:
            return np.asarray(np.array(found)[labels["place"]])
    if count != len(known):
        raise InputError(f"the labels have {count} classes, and the model {len(known)}")
    return np.asarray(labels["place"])
