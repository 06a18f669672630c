"""NumPy's reductions, for every type of array on the GPU."""

import math

import numpy as np

from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.device import require_gpu

Axes = int | tuple[int, ...] | None

_OPS = ("sum", "max", "min")  # in the order of the C enum
_MOST_TERMS = 2**24


def reduce(name: str, x: CudaArray, axis: Axes = None, keepdims: bool = False) -> CudaArray:
    """Apply the reduction `name`: sum, max, min, argmax or argmin."""
    given = range(x.ndim) if axis is None else (axis,) if isinstance(axis, int) else axis
    axes = sorted(each % x.ndim for each in given)
    kept = [1 if each in axes else length for each, length in enumerate(x.shape)]
    length = math.prod(x.shape[each] for each in axes)
    if not length and name != "sum":
        raise ValueError(f"{name}: shape {x.shape} has no values along axes {axes}")
    # The reduced axes are gathered at the last of them.
    split = axes[-1] + 1 if axes else 0
    order = [*(each for each in range(split) if each not in axes), *axes, *range(split, x.ndim)]
    y = CudaArray.empty(kept, np.int64 if name == "sum" and x.dtype == bool else x.dtype)
    places = CudaArray.empty(kept, np.int64) if name.startswith("arg") else None
    sizes = math.prod(kept[:split]), length, math.prod(kept[split:])
    op = _OPS.index(name.removeprefix("arg"))
    require_gpu().cuda_arrays.fold(op, x.transpose(order).contiguous(), *sizes, y, places)
    result = y if places is None else places
    return result if keepdims else result.squeeze(axes)


def truth(name: str, x: CudaArray, axis: Axes = None, keepdims: bool = False) -> CudaArray:
    """Apply the reduction `name`: all or any."""
    if not x.size:
        shape = np.empty(x.shape, bool).any(axis, keepdims=keepdims).shape
        return CudaArray.full(shape, name == "all", np.bool_)
    return reduce("min" if name == "all" else "max", x.astype(bool, copy=False), axis, keepdims)


def integer_matmul(a: CudaArray, b: CudaArray) -> CudaArray:
    """Multiply integer matrices as sums of products, over a part of the inner axis at a time."""
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    leading = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    y = CudaArray.full((*leading, left.shape[-2], right.shape[-1]), 0, np.int64)
    step = max(_MOST_TERMS // max(y.size, 1), 1)
    for start in range(0, a.shape[-1], step):
        part = slice(start, start + step)
        y += reduce("sum", left[..., part, None] * right[..., None, part, :], -2)
    return y.reshape(leading + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ()))
