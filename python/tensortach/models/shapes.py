"""Parses the shapes that the user gives, such as input_ids=1x128, and applies them to inputs."""

import dataclasses
import operator
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensortach.base.errors import InputError
from tensortach.data.inputs import InputSpec

Shapes = Mapping[str, str | Sequence[int]] | Sequence[str] | Sequence[int] | str


class Shape(NamedTuple):
    sizes: tuple[int, ...]
    dtype: str | None = None


def parse_shapes(shapes: Shapes | None) -> dict[str, Shape]:
    """Returns the shapes by input name. A shape that was given no name has the key ""."""
    if shapes is None:
        return {}
    if isinstance(shapes, Mapping):
        return {name: _parse(value) for name, value in shapes.items()}
    texts = [shapes] if isinstance(shapes, str) else list(shapes)
    if not all(isinstance(text, str) for text in texts):
        return {"": _parse(texts)}
    parsed = {}
    for text in texts:
        name, _, value = str(text).rpartition("=")
        if name.strip() in parsed:
            raise InputError(f"two shapes were given for {name or 'the first input'}")
        parsed[name.strip()] = _parse(value)
    return parsed


def named(shapes: Mapping[str, Shape], inputs: Sequence[str]) -> dict[str, Shape]:
    """Returns the shapes under the names in `inputs`. One without a name is the first input's."""
    for name in shapes:
        if name and name not in inputs:
            raise InputError(f"a shape was given for {name!r}, but the inputs are {list(inputs)}")
    return {name or inputs[0]: shape for name, shape in shapes.items()}


def apply_shapes(specs: Sequence[InputSpec], shapes: Mapping[str, Shape]) -> list[InputSpec]:
    """Sets the inputs' dynamic axes. An input without a given shape follows those that have one."""
    given = named(shapes, [spec.name for spec in specs])
    lengths: dict[object, int] = {}
    rows: dict[str, tuple[int | None, ...]] = {}
    for spec in (spec for spec in specs if spec.name in given):
        rows[spec.name] = row_shape = _checked_row_shape(spec, given[spec.name])
        for key, size in zip(spec.axis_keys(), row_shape, strict=True):
            if lengths.setdefault(key, size) != size and isinstance(key, str):
                raise InputError(f"the axis {key!r} was given as {lengths[key]} and as {size}")
    for spec in (spec for spec in specs if spec.name not in given):
        axes = zip(spec.axis_keys(), spec.row_shape, strict=True)
        rows[spec.name] = tuple(lengths.get(key) if size is None else size for key, size in axes)
    return [dataclasses.replace(spec, row_shape=rows[spec.name]) for spec in specs]


def batch_size_of(specs: Sequence[InputSpec], shapes: Mapping[str, Shape]) -> int:
    """Returns the length that the shapes give the batch axis, or 1."""
    given = named(shapes, [spec.name for spec in specs])
    sizes = {given[s.name].sizes[s.batch_axis] for s in specs if s.batched and s.name in given}
    if len(sizes) > 1:
        raise InputError(f"the shapes differ in their batch axis: {sorted(sizes)}")
    return max(sizes, default=1)


def _checked_row_shape(spec: InputSpec, shape: Shape) -> tuple[int, ...]:
    row_shape = shape.sizes[: spec.batch_axis] + shape.sizes[spec.batch_axis + spec.batched :]
    if (
        len(shape.sizes) != len(spec.row_shape) + spec.batched
        or any(own not in (None, size) for own, size in zip(spec.row_shape, row_shape, strict=True))
        or shape.dtype not in (None, spec.dtype)
    ):
        own = spec.with_batch([str(size or "any") for size in spec.row_shape], "batch")
        raise InputError(
            f"the shape {'x'.join(map(str, shape.sizes))} does not fit the input {spec.name!r}, "
            f"which takes {spec.dtype} of shape ({', '.join(own)})"
        )
    return row_shape


def _parse(value: object) -> Shape:
    try:
        if isinstance(value, str):
            text, _, dtype = value.partition(":")
            sizes = tuple(int(size) for size in re.split("[xX,\u00d7]", text.strip(" ()[]")))
        else:
            sizes, dtype = tuple(map(operator.index, value)), ""  # type: ignore[call-overload]
        if min(sizes) >= 1 and np.dtype(dtype or "float32").kind in "biuf":
            return Shape(sizes, np.dtype(dtype).name if dtype else None)
    except (TypeError, ValueError, SyntaxError):
        pass
    raise InputError(f"{value!r} is not a shape: write one as 1x3x224x224 or ids=1x128:int64")
