"""The model's inputs, with the caller's `shapes=` and `constants=` applied."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensortach.base.arrays import Array, as_array
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.graph import sizes
from tensortach.graph.builder import Builder
from tensortach.graph.builder.arithmetic import STORED_TYPES
from tensortach.graph.importers.onnx.tensors import type_name
from tensortach.graph.ir import Value
from tensortach.graph.sizes import Dim
from tensortach.onnx_io.reading import graph_inputs

if TYPE_CHECKING:
    import onnx


def declare_inputs(
    b: Builder,
    model: onnx.ModelProto,
    shapes: Mapping[str, Sequence[int | str | None]],
    constants: Mapping[str, Any],
    bound: Mapping[str, Dim],
) -> dict[str, Value]:
    """The value of each input. `bound` has sizes for axes, in the order that they were found."""
    infos = {info.name: info for info in graph_inputs(model)}
    for argument, names in (("shapes", shapes.keys()), ("constants", constants.keys())):
        for name in names - infos.keys():
            raise InputError(f"{argument}= names {name!r}; the model's inputs are {list(infos)}")
    values = {
        name: b.constant(constant_array(infos[name], given)) for name, given in constants.items()
    }
    fixed: dict[str, Dim] = {}
    for name, given in shapes.items():
        _fix_axes(infos[name], given, fixed)
    for name, value in values.items():
        _fix_axes(infos[name], sizes.static(value.shape) or (), fixed)
    for name, info in infos.items():
        if name in values:
            continue
        declared = declared_shape(info)
        if declared is None and name not in shapes:
            raise UnsupportedModelError(f"input {name!r} has no shape: give it one with shapes=")
        axes = _unnamed_axes(name, len(shapes[name])) if declared is None else declared
        shape = [_size(axis, fixed, bound) for axis in axes]
        if (dtype := _dtype(info)) not in STORED_TYPES:
            raise UnsupportedModelError(f"input {name!r} is {dtype}: export the model as float32")
        values[name] = b.input(name, dtype, shape)
    return values


def declared_shape(info: onnx.ValueInfoProto) -> list[int | str] | None:
    """The shape that the model states, with a name for every free axis."""
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        dim.dim_value
        if dim.dim_value > 0
        else name
        if _is_unnamed(dim.dim_param)
        else dim.dim_param
        for dim, name in zip(
            tensor.shape.dim, _unnamed_axes(info.name, len(tensor.shape.dim)), strict=True
        )
    ]


def _is_unnamed(name: str) -> bool:
    return name in ("", "?", "None", "-1")


def _unnamed_axes(name: str, rank: int) -> list[str]:
    return [f"{name}_axis{axis}" for axis in range(rank)]


def _dtype(info: onnx.ValueInfoProto) -> str:
    try:
        return type_name(info.type.tensor_type.elem_type)
    except KeyError:
        raise UnsupportedModelError(f"input {info.name!r} is not a tensor of numbers") from None


def _size(axis: int | str, fixed: Mapping[str, Dim], bound: Mapping[str, Dim]) -> Dim:
    size = axis if isinstance(axis, int) else fixed.get(axis, sizes.free_axis(axis))
    while (name := sizes.axis_name(size)) and name in bound:
        size = bound[name]
    return size


def _fix_axes(
    info: onnx.ValueInfoProto, given: Sequence[int | str | None], fixed: dict[str, Dim]
) -> None:
    """Notes the sizes that `given` sets. None or -1 leaves an axis free, and a string names it."""
    try:
        wanted = [size if isinstance(size, str | None) else operator.index(size) for size in given]
    except TypeError:
        raise InputError(f"the shape of {info.name!r} must hold integers, not {given!r}") from None
    declared = declared_shape(info)
    axes = _unnamed_axes(info.name, len(wanted)) if declared is None else declared
    misfit = f"input {info.name!r} has the shape {axes}, which {wanted} does not fit"
    if len(axes) != len(wanted) or any(isinstance(size, int) and size < -1 for size in wanted):
        raise InputError(misfit)
    for axis, size in zip(axes, wanted, strict=True):
        if size is None or size in (-1, axis):
            continue
        if isinstance(axis, int):
            raise InputError(misfit)
        dim = sizes.free_axis(size) if isinstance(size, str) else size
        if fixed.setdefault(axis, dim) != dim:
            raise InputError(f"the axis {axis!r} is given two sizes, {fixed[axis]} and {size}")


def constant_array(info: onnx.ValueInfoProto, given: Any) -> Array:
    """The value that `constants=` gives an input, in the input's type. A number fills its shape."""
    what = f"the constant {info.name!r}"
    array, dtype, declared = as_array(given, what), _dtype(info), declared_shape(info)
    if array.dtype.kind not in "biuf" or dtype == "string":
        raise InputError(f"{what} must hold numbers, not {given!r}")
    with np.errstate(all="ignore"):
        data = array.astype(dtype)
    if data.dtype.kind != "f" and (data != array).any():
        raise InputError(f"{what} is {dtype}, so it cannot hold {array[data != array][0]}")
    if data.ndim == 0 and declared:
        data = np.broadcast_to(data, [size if isinstance(size, int) else 1 for size in declared])
    return data
