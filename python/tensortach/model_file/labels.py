"""A classifier's labels, as the JSON list that an MLP's file holds."""

import json
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from tensortach.base.errors import InputError

_MAX_NUMBER_LENGTH = 32
# A string array pads each label to the longest, which a small file could make enormous.
_MAX_PADDED_CHARACTERS = 1 << 24


def labels_as_json(labels: npt.NDArray[Any]) -> str:
    try:
        if labels.dtype.kind in "mM":  # tolist would turn these into numbers.
            raise TypeError(f"these are {labels.dtype}")
        values = [item.item() if isinstance(item, np.generic) else item for item in labels.tolist()]
        return json.dumps(values, separators=(",", ":"))
    except TypeError as error:
        raise InputError(f"only text, numbers and booleans can be labels: {error}") from error


def _number(spelling: str) -> int | float:
    if len(spelling) > _MAX_NUMBER_LENGTH:
        raise ValueError
    return int(spelling) if spelling.lstrip("-").isdigit() else float(spelling)


def _refuse(constant: str) -> NoReturn:
    raise ValueError


def labels_from_json(text: str, count: int) -> npt.NDArray[Any]:
    try:
        labels = json.loads(text, parse_int=_number, parse_float=_number, parse_constant=_refuse)
        if isinstance(labels, list) and len(labels) == count:
            kinds = set(map(type, labels))
            if kinds == {bool} or kinds <= {int, float}:
                # NumPy makes floats of integers that need both int64 and uint64.
                is_wide = kinds == {int} and max(labels) >= 2**63
                return np.array(labels, object if is_wide else None)
            if kinds == {str} and b"\0" not in "".join(labels).encode():
                is_long = count * max(map(len, labels)) > _MAX_PADDED_CHARACTERS
                return np.array(labels, object if is_long else None)
    except (ValueError, RecursionError):
        pass
    raise InputError(f"its labels must be a list of {count} texts, numbers or booleans")
