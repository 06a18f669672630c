"""The operations of an `elementwise` node's instructions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensortach.backend.numpy_activations import ACTIVATE
from tensortach.base.arrays import Array


def _divide(a: Array, b: Array) -> Any:
    """Integers round toward zero. NumPy gives 0 for an integer divisor of 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "f":
        return np.power(base, exponent)
    is_negative = exponent < 0
    # Of the integers, only 1 and -1 have a negative power that does not round to zero.
    powers = np.power(base, np.where(is_negative, exponent & 1, exponent))
    return np.where(is_negative & (np.abs(base) != 1), 0, powers)


def _to_integer(dtype: str, x: Array) -> Any:
    if x.dtype.kind != "f":
        return x.astype(dtype)
    limits, wide = np.iinfo(dtype), x.astype(np.float64)
    inside = np.where(np.abs(wide) < -float(limits.min), wide, 0).astype(dtype)
    return np.where(
        wide >= limits.max, limits.max, np.where(wide <= limits.min, limits.min, inside)
    )


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: ACTIVATE[name] for name in ACTIVATE if name not in ("identity", "softmax")},
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "erf": np.vectorize(math.erf, otypes=[np.float32]),
    "sin": np.sin,
    "cos": np.cos,
    "softplus": lambda x: np.logaddexp(x, np.float32(0)),
    "expm1": np.expm1,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "is_nan": np.isnan,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "mod": np.fmod,
    "pow": _power,
    "min": np.minimum,
    "max": np.maximum,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "where": np.where,
    "not": np.logical_not,
    "and": np.logical_and,
    "or": np.logical_or,
    "to_float32": lambda x: x.astype(np.float32),
    "to_int32": partial(_to_integer, "int32"),
    "to_int64": partial(_to_integer, "int64"),
    "to_bool": lambda x: x != 0,
}
