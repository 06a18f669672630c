"""Checks of users' plain arguments."""

import math
import numbers
from collections.abc import Collection
from typing import Any

from tensortach.base.errors import InputError


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def number_below(name: str, value: Any, limit: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < limit:
        bound = "finite" if limit == math.inf else f"below {limit:g}"
        raise InputError(f"{name} must be a number that is at least 0 and {bound}, not {value!r}")
    return float(value)


def one_of(kind: str, value: object, choices: Collection[str], prefix: str = "") -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{prefix}unknown {kind} {value!r}: choose from {', '.join(choices)}")
    return value
