"""Implements the layers' fused operations. Each is one forward kernel and one autograd node."""

import math
from typing import Any

import numpy as np

from tensortach.backend.ops_protocol import Attention, PackedLinear
from tensortach.backend.protocol import SAVES_INPUT
from tensortach.base.arrays import Array, FloatArray
from tensortach.base.errors import InputError
from tensortach.nn._checks import first_where
from tensortach.nn._devices import device_of, empty, moved, on_gpu, ops_for, result_array
from tensortach.nn._recording import is_recording, record
from tensortach.nn._tensor import Tensor, trace_of, wrap
from tensortach.nn._variable import as_array, floats, is_tensor, on_device_of


def as_rows(array: Array) -> FloatArray:
    """Reshape (..., width) to float32 of shape (rows, width)."""
    return floats(array).reshape(math.prod(array.shape[:-1]), array.shape[-1])


def _check_width(name: str, x: Tensor, width: int) -> None:
    if x.shape[-1:] != (width,):
        raise InputError(f"{name}: the input has shape {x.shape}, but must be (..., {width})")


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str = "identity",
    residual: Tensor | None = None,
    packed: PackedLinear | None = None,
) -> Tensor:
    """Compute `activation(x @ weight.T + bias) + residual`. The residual has the result's shape."""
    if x._trace:
        return x._trace.linear(x, weight, bias, activation, residual)
    inputs, matrix, x_shape = (x, weight, bias, residual), weight._data, x.shape
    _check_width("linear", x, matrix.shape[1])
    y_shape = (*x_shape[:-1], len(matrix))
    for extra, shape in ((bias, y_shape[-1:]), (residual, y_shape)):
        if extra is not None and extra.shape != shape:
            raise InputError(f"linear: cannot add shape {extra.shape} to the product, {y_shape}")
    recording = is_recording(inputs)
    if (
        recording
        and activation != "identity"
        and (activation in SAVES_INPUT or residual is not None)
    ):
        # Backward needs a value that the fused kernel would not keep.
        y = linear(x, weight, bias, packed=packed)._activated(activation)
        return y if residual is None else y + residual
    rows, offsets = as_rows(x._data), None if bias is None else floats(bias._data)
    added = None if residual is None else as_rows(residual._data)
    ops = ops_for("linear", rows, matrix, offsets, added)
    if packed is None:
        output = ops.linear(rows, matrix, offsets, activation, added)
    else:
        output = packed.forward(rows, activation, added)
    y = wrap(output.reshape(y_shape))
    if not recording:
        return y
    wants_x, wants_bias = x._requires_grad, bias is not None and bias._requires_grad
    kept_rows = rows if weight._requires_grad else None
    kept_output = None if activation == "identity" else output

    def backward(grad: FloatArray) -> list[FloatArray | None]:
        inner = as_rows(grad)
        if kept_output is not None:
            inner = ops.activation_backward(activation, kept_output, inner)
        return [
            ops.matmul(inner, matrix).reshape(x_shape) if wants_x else None,
            None if kept_rows is None else ops.matmul(inner.T, kept_rows),
            ops.reduce("sum", inner, (0,))[0] if wants_bias else None,
            grad,
        ]

    saved = [weight] * wants_x + [x] * (kept_rows is not None) + [y] * (kept_output is not None)
    return record("linear", y, inputs, backward, saved)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    if x._trace:
        return x._trace.layer_norm(x, weight, bias, eps)
    _check_width("layer_norm", x, len(weight))
    values, scale = floats(x._data), weight._data
    ops = ops_for("layer_norm", values, scale, bias._data)
    y = wrap(ops.layer_norm(values, scale, bias._data, eps))
    if not is_recording((x, weight, bias)):
        return y

    def backward(grad: FloatArray) -> tuple[FloatArray, ...]:
        return ops.layer_norm_backward(values, scale, eps, grad)

    return record("layer_norm", y, (x, weight, bias), backward, (x, weight))


def embedding(table: Tensor, ids: Any) -> Tensor:
    """Look up rows of `table`. Float ids are truncated, and negative ones count from the end."""
    if trace := trace_of([ids]):
        return trace.embedding(table, ids)
    given, (count, width) = as_array(ids, "embedding"), table.shape
    # Lists and NumPy arrays are checked on the host, which avoids waiting for the GPU.
    if is_tensor(ids) or on_gpu(given):
        given = on_device_of(table._data, ids, "embedding")
    ops = ops_for("embedding", table._data)
    whole = np.trunc(given) if given.dtype.kind == "f" else given
    is_valid = (whole >= -count) & (whole < count)
    if not is_valid.all():
        raise InputError(
            f"embedding: id {first_where(given, ~is_valid)} is outside the table of {count} rows"
        )
    rows = moved(result_array(whole).reshape(-1).astype(np.int64) % count, table.device)
    y = wrap(ops.embedding(table._data, rows).reshape(*given.shape, width))
    if not is_recording((table,)):
        return y

    def backward(grad: FloatArray) -> list[FloatArray]:
        return [ops.embedding_backward(rows, as_rows(grad), count)]

    return record("embedding", y, (table,), backward, ())


def attention(sources: list[Tensor], heads: int, causal: bool, padding_mask: Any) -> Tensor:
    """Compute attention from query, key and value, or from one tensor that concatenates them."""
    if trace := trace_of(sources):
        return trace.attention(sources, heads, causal, padding_mask)
    arrays = [source._data for source in sources]
    ops, (query, key, value) = ops_for("attention", *arrays), _query_key_value(arrays)
    inputs = Attention(query, key, value, heads, causal, checked_padding(padding_mask, key))
    output, log_sum_exp = ops.attention(inputs)
    if not is_recording(sources):
        return wrap(output)

    def backward(grad: FloatArray) -> list[FloatArray]:
        grads = [empty(array.shape, device_of(grad)) for array in arrays]
        ops.attention_backward(inputs, log_sum_exp, grad, _query_key_value(grads))
        return grads

    return record("attention", wrap(output), sources, backward, sources)


def _query_key_value(arrays: list[FloatArray]) -> tuple[FloatArray, FloatArray, FloatArray]:
    if len(arrays) == 3:
        return arrays[0], arrays[1], arrays[2]
    joint, width = arrays[0], arrays[0].shape[2] // 3
    return joint[..., :width], joint[..., width : 2 * width], joint[..., 2 * width :]


def checked_padding(mask: Any, key: Array) -> Array | None:
    if mask is None:
        return None
    padding, shape = on_device_of(key, mask, "attention"), key.shape[:2]
    # Integer masks are refused, because a tokenizer's mask has 1 at the keys to keep.
    if padding.dtype != bool or padding.shape != shape:
        raise InputError(
            f"attention: the padding mask must be bool of shape {shape}, true at the keys to "
            f"ignore, not {padding.dtype} of shape {padding.shape}"
        )
    return padding.copy()
