"""Constants and shape arithmetic, which leave nothing to do in a call."""

import math

import numpy as np

from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.graph import sizes
from tensortach.graph.importers.onnx.node import Entry, Node
from tensortach.graph.importers.onnx.tensors import array_of, array_of_sparse
from tensortach.graph.ir import Value


def _constant(n: Node) -> Value:
    (name,) = n.unread
    value = n.attribute(name)
    if name in ("value", "sparse_value"):
        return n.b.constant(array_of(value) if name == "value" else array_of_sparse(value))
    if name not in ("value_float", "value_floats", "value_int", "value_ints"):
        raise UnsupportedModelError("it holds text, and a graph works on numbers only")
    return n.b.constant(value, "int64" if "int" in name else "float32")


def _constant_of_shape(n: Node) -> Value:
    tensor, shape = n.attribute("value", None), n.sizes(0, "shape")
    for size in shape:
        n.b.require(0, size, f"the size {size} must not be negative")
    fill = np.float32(0) if tensor is None else array_of(tensor).reshape(())
    return n.b.broadcast(n.b.constant(fill), shape)


def _shape(n: Node) -> Value:
    return n.b.sizes(n[0].shape[n.attribute("start", 0) : n.attribute("end", None)])


def _range(n: Node) -> Value:
    n.ignore("stash_type")
    b, dtype = n.b, n[0].dtype
    if (delta := n.constant(2, "step").item()) == 0:
        raise InputError("its step is 0")
    if dtype in ("int32", "int64"):
        (start,), (limit,) = n.sizes(0, "start"), n.sizes(1, "limit")
        return b.cast(b.range(start, b.maximum(-((start - limit) // delta), 0), delta), dtype)
    if dtype != "float32":
        raise UnsupportedModelError(f"it counts in {dtype}")
    first = n.constant(0, "start").item()
    # torch.arange(length, dtype=float) casts the length first.
    length = next(iter(b.untransposed(n[1])[0].operands_of("to_float32")), None)
    if length and length.data is not None and first.is_integer() and delta.is_integer():
        count = b.maximum(-((int(first) - length.data.item()) // int(delta)), 0)
    else:
        count = max(math.ceil((n.constant(1, "limit").item() - first) / delta), 0)
    return b.add(b.mul(b.cast(b.range(0, count), dtype), delta), first)


OPERATORS: dict[str, Entry] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": _shape,
    "Size": lambda n: n.b.sizes(sizes.product(n[0].shape)),
}
