"""Implements arithmetic on plain arrays. Each function returns its result and its derivatives."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from tensortach.backend.ops_protocol import BinaryOp, UnaryOp
from tensortach.backend.protocol import SAVES_INPUT
from tensortach.base.arrays import Array, FloatArray
from tensortach.base.errors import InputError
from tensortach.nn._checks import axis_of, broadcast_shape, integers
from tensortach.nn._devices import device_of, on_gpu, ops_for, result_array, zeros
from tensortach.nn._variable import floats

Derivative = tuple[Callable[[FloatArray], Any], tuple[Array, ...]]
"""A function that maps the result's gradient to one input's, and the arrays that it reads."""

Rule = tuple[Array, Sequence[Derivative]]
"""An operation's result, and a derivative for each of its inputs."""

Dims = int | Sequence[int] | None

_MINUS_ONE = np.array(-1, np.float32)


def summed_to(shape: tuple[int, ...], grad: FloatArray) -> FloatArray:
    """Sum a gradient over the axes along which an input of `shape` was broadcast."""
    if grad.shape == shape:
        return grad
    padded = (1,) * (grad.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != grad.shape[axis])
    return (ops_for("sum", grad).reduce("sum", grad, axes) if axes else grad).reshape(shape)


def _times(a: FloatArray, b: Any) -> FloatArray:
    return ops_for("multiply", a, b).binary("multiply", a, floats(result_array(b)))


def _over(a: FloatArray, b: Any) -> FloatArray:
    return ops_for("divide", a, b).binary("divide", a, floats(result_array(b)))


def _are_integers(*arrays: Array) -> bool:
    """Say whether all are integer arrays, which must stay so because float32 would round them."""
    return all(array.dtype.kind == "i" for array in arrays)


def binary(op: BinaryOp, a: Array, b: Array) -> Rule:
    first, second, ops = a.shape, b.shape, ops_for(op, a, b)
    if first != second:
        broadcast_shape(op, first, second)
    if op != "divide" and a.dtype.kind != "f" and b.dtype.kind != "f":
        if op == "subtract":
            a = a.astype(np.int64)
        return result_array(getattr(np, op)(a, b)), ()
    a, b = floats(a), floats(b)
    y = ops.binary(op, a, b)
    if op == "multiply":
        return y, [
            (lambda grad: summed_to(first, _times(grad, b)), (b,)),
            (lambda grad: summed_to(second, _times(grad, a)), (a,)),
        ]
    if op == "divide":
        return y, [
            (lambda grad: summed_to(first, _over(grad, b)), (b,)),
            (lambda grad: _over(summed_to(second, _times(grad, y)), -b), (b, y)),
        ]
    to_first: Derivative = (lambda grad: summed_to(first, grad), ())
    if op == "add":
        return y, [to_first, (lambda grad: summed_to(second, grad), ())]
    return y, [to_first, (lambda grad: _times(summed_to(second, grad), _MINUS_ONE), ())]


def floor_division(name: str, a: Array, b: Array) -> Rule:
    """Compute `a // b` or `a % b`, as `name` says: floor_divide or remainder."""
    first, second = a.shape, b.shape
    broadcast_shape(name, first, second)
    if not _are_integers(a, b):
        a, b = floats(a), floats(b)
    elif not b.all():
        raise InputError(f"{name}: an integer cannot be divided by 0")
    with np.errstate(all="ignore"):
        quotient, remainder = map(result_array, np.divmod(a, b))
    if name == "floor_divide":
        return quotient, [
            (lambda grad: zeros(first, device_of(grad)), ()),
            (lambda grad: zeros(second, device_of(grad)), ()),
        ]
    return remainder, [
        (lambda grad: summed_to(first, grad), ()),
        (lambda grad: summed_to(second, _times(grad, -quotient)), ()),
    ]


def unary(op: UnaryOp, x: Array) -> Rule:
    if op == "abs" and _are_integers(x):
        return result_array(np.abs(x)), ()
    x = floats(x)
    y = ops_for(op, x).unary(op, x)
    derivatives: dict[str, Derivative] = {
        "abs": (lambda grad: _times(grad, np.sign(x)), (x,)),
        "exp": (lambda grad: _times(grad, y), (y,)),
        "log": (lambda grad: _over(grad, x), (x,)),
        "sqrt": (lambda grad: _over(grad, _times(y, 2)), (y,)),
    }
    return y, [derivatives[op]]


def power(x: Array, exponent: Array) -> Rule:
    broadcast_shape("power", x.shape, exponent.shape)
    if _are_integers(x, exponent) and (exponent >= 0).all():
        return result_array(np.power(x, exponent)), ()
    x, exponent = floats(x), floats(exponent)

    def raised_to(level: Array) -> FloatArray:
        if level.ndim == 0 and not on_gpu(level):
            return x if level == 1 else ops_for("power", x).power(x, float(level))
        with np.errstate(all="ignore"):
            return result_array(np.power(x, level))

    def to_base(grad: FloatArray) -> FloatArray:
        # x ** 0 is flat even at 0, where x ** -1 is infinite.
        slope = _times(raised_to(np.where(exponent == 0, exponent, exponent - 1)), exponent)
        return summed_to(x.shape, _times(grad, slope))

    def to_exponent(grad: FloatArray) -> FloatArray:
        slope = np.where(x == 0, 0, raised_to(exponent) * np.log(x))
        return summed_to(exponent.shape, _times(grad, slope))

    y = raised_to(exponent)
    return y.copy() if y is x else y, [(to_base, (x, exponent)), (to_exponent, (x, exponent))]


def matmul(a: Array, b: Array) -> Rule:
    first, second = a.shape, b.shape
    if not first or not second or first[-1] != second[-min(len(second), 2)]:
        raise InputError(
            f"matmul: shapes {first} and {second} do not fit (..., m, k) @ (..., k, n)"
        )
    leading = broadcast_shape(f"matmul of {first} and {second}", first[:-2], second[:-2])
    ops = ops_for("matmul", a, b)
    if a.dtype.kind == b.dtype.kind == "i":
        return result_array(a @ b), ()
    right = floats(b[:, None] if b.ndim == 1 else b)
    left = floats(a[None] if a.ndim == 1 else a)
    if right.ndim == 2 and a.size:
        # Fold the batch into the rows, so the gradient of `right` needs no sum over the batch.
        left = left.reshape(-1, first[-1])
    y = ops.matmul(left, right)
    y_shape, left_shape, right_shape = y.shape, left.shape, right.shape

    def to_left(grad: FloatArray) -> FloatArray:
        product = ops.matmul(grad.reshape(y_shape), right.swapaxes(-1, -2))
        return summed_to(left_shape, product).reshape(first)

    def to_right(grad: FloatArray) -> FloatArray:
        product = ops.matmul(left.swapaxes(-1, -2), grad.reshape(y_shape))
        return summed_to(right_shape, product).reshape(second)

    shape = leading + first[-2:-1] + (second[-1:] if b.ndim > 1 else ())
    return y.reshape(shape), [(to_left, (b,)), (to_right, (a,))]


def reduction(name: str, x: Array, dim: Dims, keepdim: bool) -> Rule:
    """Compute the sum, mean, max or min. Tied maxima or minima share the gradient equally."""
    shape, ops = x.shape, ops_for(name, x)
    # As in PyTorch, an empty list of dims means all of them.
    dims = (() if dim is None else integers(name, (dim,))) or range(x.ndim)
    axes = tuple(sorted({axis_of(name, each, shape) for each in dims}))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    count = float(np.prod([shape[axis] for axis in axes]))
    if name in ("max", "min") and not count:
        raise InputError(f"{name}: shape {shape} has no values along dims {axes}")
    if name == "min" or (name != "mean" and x.dtype.kind != "f"):
        y = result_array(getattr(np, name)(x, axes, keepdims=True))
    else:
        y = ops.reduce("max" if name == "max" else "sum", floats(x), axes)
    y = _over(y, count) if name == "mean" else y
    if not keepdim:
        y = y.squeeze(axes)

    def spread(grad: FloatArray) -> FloatArray:
        return np.broadcast_to(
            (_over(grad, count) if name == "mean" else grad).reshape(kept), shape
        )

    def to_extremes(grad: FloatArray) -> FloatArray:
        is_extreme = floats(result_array(x == y.reshape(kept)))
        return _times(is_extreme, _over(grad.reshape(kept), ops.reduce("sum", is_extreme, axes)))

    return y, [(to_extremes, (x, y)) if name in ("max", "min") else (spread, ())]


def activation(name: str, x: Array) -> Rule:
    if name == "relu" and _are_integers(x):
        return result_array(np.maximum(x, 0)), ()
    x, ops = floats(x), ops_for(name, x)
    y = ops.activation(name, np.atleast_1d(x)).reshape(x.shape)
    saved = x if name in SAVES_INPUT else y

    def derivative(grad: FloatArray) -> FloatArray:
        result = ops.activation_backward(name, np.atleast_1d(saved), np.atleast_1d(grad))
        return result.reshape(grad.shape)

    return y, [(derivative, (saved,))]


def where(condition: Array, a: Array, b: Array) -> Rule:
    first, second = a.shape, b.shape
    broadcast_shape("where", condition.shape, first, second)
    if "f" in (a.dtype.kind, b.dtype.kind):
        a, b = floats(a), floats(b)
    chosen, zero = condition.astype(bool), np.float32(0)
    return np.where(chosen, a, b), [
        (lambda grad: summed_to(first, cast(FloatArray, np.where(chosen, grad, zero))), ()),
        (lambda grad: summed_to(second, cast(FloatArray, np.where(chosen, zero, grad))), ()),
    ]
