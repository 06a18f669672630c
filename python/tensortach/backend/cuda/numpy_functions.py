"""Implements some of NumPy's functions for CudaArray. The others raise TypeError."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensortach.backend.cuda import elementwise, indexing, reductions
from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.elementwise import apply

_IN_THE_KERNEL = """add subtract multiply floor_divide remainder power maximum less less_equal equal
not_equal bitwise_and bitwise_or bitwise_xor absolute sign floor trunc log isfinite"""

_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, name) for name in _IN_THE_KERNEL.split()},
    "greater": lambda a, b: apply("less", b, a),
    "greater_equal": lambda a, b: apply("less_equal", b, a),
    "negative": lambda x: apply("multiply", x, -1),
    "invert": lambda x: apply("bitwise_xor", x, True if x.dtype == bool else -1),
    "divmod": lambda a, b: (apply("floor_divide", a, b), apply("remainder", a, b)),
    "matmul": reductions.integer_matmul,
}


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    if ufunc is np.add and method == "at":
        return indexing.assign(*inputs, adds=True)
    if method != "__call__" or ufunc.__name__ not in _UFUNCS or options.keys() - {"out"}:
        return NotImplemented
    result = _UFUNCS[ufunc.__name__](*inputs)
    if not options:
        return result
    (out,) = options["out"]
    out[...] = result
    return out


def _concatenate(arrays: Sequence[CudaArray], axis: int) -> CudaArray:
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in arrays}) > 1:
        raise ValueError(f"the shapes differ outside axis {axis}")
    shape = list(arrays[0].shape)
    shape[axis] = sum(array.shape[axis] for array in arrays)
    y, start = CudaArray.empty(shape, np.result_type(*(array.dtype for array in arrays))), 0
    for array in arrays:
        y[(slice(None),) * axis + (slice(start, start + array.shape[axis]),)] = array
        start += array.shape[axis]
    return y


def _may_share_memory(a: Any, b: Any) -> bool:
    return isinstance(a, CudaArray) and isinstance(b, CudaArray) and a.overlaps(b)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(reductions.reduce, name) for name in ("sum", "argmax", "argmin")},
    # NumPy 1 knows max and min as amax and amin.
    **{name: partial(reductions.reduce, name[-3:]) for name in ("max", "min", "amax", "amin")},
    **{name: partial(reductions.truth, name) for name in ("all", "any")},
    "atleast_1d": lambda x: x if x.ndim else x.reshape(1),
    "broadcast_to": elementwise.broadcast_to,
    "concatenate": _concatenate,
    "may_share_memory": _may_share_memory,
    "where": elementwise.where,
}
