"""ONNX's element types and tensors as NumPy's."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tensortach.base.arrays import Array
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.base.optional import require

if TYPE_CHECKING:
    import onnx

_MAX_SPARSE_VALUES = 2**28


def type_name(element_type: int) -> str:
    """NumPy's name of an ONNX type. The engine computes float64 in float32."""
    name: str = np.dtype(require("onnx.helper").tensor_dtype_to_np_dtype(element_type)).name
    return {"float64": "float32", "object": "string"}.get(name, name)


def element_type(dtype: str) -> int:
    return int(require("onnx.helper").np_dtype_to_tensor_dtype(np.dtype(dtype)))


def array_of(tensor: onnx.TensorProto) -> Array:
    if tensor.data_location == tensor.EXTERNAL:
        raise InputError(f"tensor {tensor.name!r} is in an external file: pass the model's path")
    if tensor.data_type == tensor.STRING:
        raise UnsupportedModelError(
            f"tensor {tensor.name!r} holds text, and a graph works on numbers only"
        )
    return np.asarray(require("onnx.numpy_helper").to_array(tensor))


def array_of_sparse(tensor: onnx.SparseTensorProto) -> Array:
    values, places = array_of(tensor.values), array_of(tensor.indices)
    if np.prod(tensor.dims, dtype=float) > _MAX_SPARSE_VALUES:
        raise UnsupportedModelError(f"a sparse tensor has more than {_MAX_SPARSE_VALUES} values")
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    dense.flat[places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape)] = values
    return dense
