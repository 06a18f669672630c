"""Elementwise operations on GPU arrays. Any operand may be a scalar on the host."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensortach.backend.cuda import layout
from tensortach.backend.cuda.array import CudaArray, mixed_devices
from tensortach.backend.cuda.layout import Shape

Operand = CudaArray | bool | int | float

_GIVE_BOOL = ("less", "less_equal", "equal", "not_equal", "isfinite")
_DTYPE_OF_KIND = {"f": np.float32, "i": np.int64, "b": np.bool_}


def operand(value: Any, name: str) -> Operand:
    if isinstance(value, np.ndarray | np.generic):
        if value.ndim:
            raise mixed_devices(name)
        value = value.item()
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return float(value)
    result: Operand = value
    return result


def kind_of(*operands: Operand) -> str:
    """Return the widest NumPy kind among the operands: f, i or b."""
    kinds = [(x.dtype if isinstance(x, CudaArray) else np.dtype(type(x))).kind for x in operands]
    return "f" if "f" in kinds else "i" if "i" in kinds else "b"


def common_shape(*operands: Operand) -> Shape:
    shapes = {x.shape for x in operands if isinstance(x, CudaArray)}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def apply(op: str, *inputs: Any) -> CudaArray:
    operands = [operand(value, op) for value in inputs]
    kind = kind_of(*operands)
    if kind == "f" and op.startswith("bitwise"):
        raise TypeError(f"{op} takes integers and bools, not floats")
    dtype = np.bool_ if op in _GIVE_BOOL else _DTYPE_OF_KIND[kind]
    return CudaArray.empty(common_shape(*operands), dtype).compute(op, kind == "f", *operands)


def where(condition: Any, first: Any, second: Any) -> CudaArray:
    chosen, a, b = (operand(value, "where") for value in (condition, first, second))
    chosen = chosen.astype(bool, copy=False) if isinstance(chosen, CudaArray) else bool(chosen)
    kind = kind_of(a, b)
    y = CudaArray.empty(common_shape(chosen, a, b), _DTYPE_OF_KIND[kind])
    return y.compute("where", kind == "f", a, b, chosen)


def broadcast_to(x: CudaArray, shape: Sequence[int]) -> CudaArray:
    view = x.view(tuple(shape), layout.broadcast(x.shape, x.strides, tuple(shape)))
    view.writeable = False
    return view


def arange(count: int) -> CudaArray:
    return CudaArray.empty((count,), np.int64).compute("place", False)


def uniform(shape: Shape, seed: int) -> CudaArray:
    return CudaArray.empty(shape).compute("uniform", True, c=seed)


def all_finite(arrays: Sequence[CudaArray]) -> bool:
    """Return whether all the arrays are finite, with a single wait for the GPU."""
    flag = CudaArray.full((), False, np.bool_)
    for array in arrays:
        broadcast_to(flag, array.shape).compute("flag_not_finite", True, array)
    return not flag
