"""Checks a forward call's arguments, so that both backends give the same errors."""

import numpy as np
import numpy.typing as npt

from tensortach.backend.protocol import PRECISIONS
from tensortach.base.arrays import FloatArray, as_float32
from tensortach.base.checks import one_of
from tensortach.base.errors import InputError


def precision_index(precision: object) -> int:
    return PRECISIONS.index(one_of("precision", precision, PRECISIONS))


def check_width(shape: tuple[int, ...], inputs: int) -> None:
    if not shape or shape[-1] != inputs:
        raise InputError(
            f"x has shape {shape}, but the model takes rows of {inputs} values: "
            f"({inputs},) or (rows, {inputs})"
        )


def forward_input(x: npt.ArrayLike, out: object, inputs: int, outputs: int) -> FloatArray:
    """Check both shapes, and return `x` as C-ordered float32 that shares no memory with `out`."""
    rows = as_float32(x, "x")
    check_width(rows.shape, inputs)
    if out is None:
        return rows
    check_out("out", out, "float32", (*rows.shape[:-1], outputs))
    return rows.copy() if np.may_share_memory(rows, np.asarray(out)) else rows


def check_out(label: str, out: object, dtype: str, shape: tuple[int, ...]) -> None:
    if not isinstance(out, np.ndarray):
        raise InputError(f"{label} must be a NumPy array, not {type(out).__name__}")
    if out.dtype != dtype or out.shape != shape:
        raise InputError(
            f"{label} must be {dtype} of shape {shape}, not {out.dtype} of {out.shape}"
        )
    if not (out.flags.c_contiguous and out.flags.aligned and out.flags.writeable):
        raise InputError(f"{label} must be writable, aligned and in C order")
