"""Implements reshaping and indexing on plain arrays, with their derivatives."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tensortach.backend.cuda.array import mixed_devices
from tensortach.backend.cuda.device import Device
from tensortach.base.arrays import Array, FloatArray
from tensortach.base.errors import InputError, one_line
from tensortach.nn._arithmetic import Derivative, Rule, summed_to
from tensortach.nn._checks import axis_of
from tensortach.nn._devices import ARRAY_TYPES, device_of, moved, on_gpu, zeros
from tensortach.nn._variable import as_array, floats


class TensorIndexError(InputError, IndexError):
    """An index does not fit the tensor."""


def reshape(x: Array, shape: tuple[int, ...]) -> Rule:
    before = x.shape
    try:
        return x.reshape(shape), [(lambda grad: grad.reshape(before), ())]
    except ValueError:
        raise InputError(f"reshape: shape {before} cannot become {shape}") from None


def permute(x: Array, dims: Sequence[int]) -> Rule:
    axes = [axis_of("permute", dim, x.shape) for dim in dims]
    if sorted(axes) != list(range(x.ndim)):
        raise InputError(f"permute: dims {tuple(dims)} must name each axis of {x.shape} once")
    return x.transpose(axes), [(lambda grad: grad.transpose(np.argsort(axes).tolist()), ())]


def expand(x: Array, shape: tuple[int, ...]) -> Rule:
    before = x.shape
    padded = (-1,) * (len(shape) - x.ndim) + before
    try:
        sizes = [old if new == -1 else new for old, new in zip(padded, shape, strict=True)]
        return np.broadcast_to(x, sizes), [(lambda grad: summed_to(before, grad), ())]
    except ValueError:
        raise InputError(f"expand: shape {before} does not broadcast to {shape}") from None


def copy(x: Array) -> Rule:
    return x.copy(), [(lambda grad: grad, ())]


def transfer(x: Array, device: Device) -> Rule:
    origin = device_of(x)
    return moved(x, device), [(lambda grad: moved(grad, origin), ())]


def numpy_key(key: Any) -> tuple[Any, ...]:
    """Convert an index for NumPy, copying its arrays. It then selects an array, never a scalar."""
    parts = tuple(map(_key_part, key if isinstance(key, tuple) else (key,)))
    return parts if any(part is ... for part in parts) else (*parts, ...)


def _key_part(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, int | float | np.integer | slice):
        return part
    array = as_array(part, "index")
    if array.ndim == 0 and array.dtype.kind == "i":
        return array.item()
    is_whole = array.dtype.kind == "f" and np.isfinite(array).all() and not (array % 1).any()
    return array.astype(np.int64) if is_whole else array.copy()


def narrowed(x: Array, key: tuple[Any, ...]) -> tuple[Array, tuple[Any, ...]]:
    """Apply the key's integers to `x`, and return that view with the rest of the key.

    PyTorch applies integers first. NumPy treats them as index arrays, and so would transpose `x[0,
    :, ids]`.
    """
    if not any(isinstance(part, ARRAY_TYPES) for part in key):
        return x, key
    if not on_gpu(x) and any(map(on_gpu, key)):
        raise mixed_devices("index")
    first: list[Any] = []
    rest = []
    for part in key:
        if isinstance(part, int | np.integer) and not isinstance(part, bool):
            first.append(part)
            continue
        rest.append(part)
        if part is ...:
            first.append(...)
        elif part is not None:
            array = part if on_gpu(part) else np.asarray(part)
            first += [slice(None)] * (array.ndim if array.dtype == bool else 1)
    return x[tuple(first)], tuple(rest)


def index(x: Array, key: tuple[Any, ...]) -> Rule:
    shape = x.shape

    def derivative(grad: FloatArray) -> FloatArray:
        whole = zeros(shape, device_of(grad))
        if any(isinstance(part, ARRAY_TYPES) for part in key):
            view, rest = narrowed(whole, key)
            np.add.at(view, rest, grad)  # An index array may repeat a position.
        else:
            whole[key] = grad
        return whole

    try:
        view, rest = narrowed(x, key)
        return view[rest], [(derivative, ())]
    except (IndexError, TypeError) as error:
        raise TensorIndexError(f"index into shape {shape}: {one_line(error)}") from None


def concatenate(arrays: Sequence[Array], dim: int) -> Rule:
    if not arrays:
        raise InputError("cat: there are no tensors to join")
    axis = axis_of("cat", dim, arrays[0].shape)
    if any(array.dtype.kind == "f" for array in arrays):
        arrays = [floats(array) for array in arrays]
    try:
        y = np.concatenate(arrays, axis)
    except ValueError:
        shapes = [array.shape for array in arrays]
        raise InputError(f"cat: shapes {shapes} differ outside dim {dim}") from None

    def piece(start: int, size: int) -> Derivative:
        return lambda grad: grad[(slice(None),) * axis + (slice(start, start + size),)], ()

    sizes = [array.shape[axis] for array in arrays]
    return y, list(map(piece, accumulate(sizes, initial=0), sizes))
