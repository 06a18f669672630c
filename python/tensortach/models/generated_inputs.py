"""Random inputs that a model accepts, for when the user gives no data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensortach.base.errors import InputError
from tensortach.data.inputs import Array, InputSpec, Rows, rows_of

_MAX_SAMPLES = 1024
_MAX_TOTAL_BYTES = 32 * 2**20
_MAX_SAMPLE_BYTES = 2**32
_IMAGE_CHANNELS, _IMAGE_SIDE, _SEQUENCE_LENGTH = 3, 224, 32


def generate_rows(specs: Sequence[InputSpec], most: int = _MAX_SAMPLES) -> Rows:
    """Returns `most` seeded random samples, or fewer if they are large."""
    shapes = _sample_shapes(specs)
    sample_bytes = sum(8 * math.prod(shape) for shape in shapes)
    if sample_bytes > _MAX_SAMPLE_BYTES:
        raise InputError(f"one sample of the model's inputs, of shapes {shapes}, is too large")
    count = max(2, min(most, _MAX_TOTAL_BYTES // max(sample_bytes, 1)))
    generator = np.random.default_rng(0)
    arrays = {}
    for spec, shape in zip(specs, shapes, strict=True):
        full_shape = (count if spec.value is None else 1, *shape)
        arrays[spec.name] = _values(spec, full_shape, generator).astype(spec.dtype, order="C")
    return rows_of(specs, arrays)


def with_values(specs: Sequence[InputSpec], values: Mapping[str, float]) -> list[InputSpec]:
    """Returns the specs with the constants that the user chose for some inputs."""
    dtypes = {spec.name: np.dtype(spec.dtype) for spec in specs}
    for name, value in values.items():
        if name not in dtypes:
            raise InputError(f"a value was given for {name!r}, but the inputs are {list(dtypes)}")
        given = np.asarray(value)
        with np.errstate(all="ignore"):
            is_number = given.shape == () and given.dtype.kind in "biuf"
            fits = is_number and np.isfinite(stored := given.astype(dtypes[name]))
        if not fits or (dtypes[name].kind != "f" and stored != given):
            raise InputError(f"the input {name!r} takes {dtypes[name]} values, not {value!r}")
    return [replace(spec, value=values.get(spec.name, spec.value)) for spec in specs]


def made_up_notes(specs: Sequence[InputSpec], given: Mapping[str, float]) -> list[str]:
    """Returns notes on the generated shapes and values that can change how much work is done."""
    shapes, values = [], []
    for spec, shape in zip(specs, _sample_shapes(specs), strict=True):
        if None in spec.row_shape:
            shapes.append(f"{spec.name}={'x'.join(map(str, spec.with_batch(shape, 1)))}")
        if spec.name in given:
            continue
        if (constant := _constant(spec, shape)) is not None:
            values.append(f"{spec.name}={constant:g}")
        elif np.dtype(spec.dtype).kind in "iu" and not _integer_range(spec):
            values.append(f"{spec.name}={'0, 1, 2...' if _is_positions(spec, shape) else '0 or 1'}")
        elif not spec.batched and len(shape) == 1:
            values.append(f"{spec.name}=random")
    notes = []
    if shapes:
        notes.append(f"These shapes are made up: {', '.join(shapes)}. Set them with --shape.")
    if values:
        notes.append(
            f"These values are made up: {'; '.join(values)}. Set them with --constant NAME=NUMBER."
        )
    return notes


def _sample_shapes(specs: Sequence[InputSpec]) -> list[tuple[int, ...]]:
    """Gives each dynamic axis a length. Axes with the same name get the same length."""
    defaults = [_default_shape(spec) for spec in specs]
    lengths: dict[object, int] = {}
    for spec, shape in zip(specs, defaults, strict=True):
        for name, size in zip(spec.axes, shape, strict=False):
            if name:
                # A name that also appears outside an image is a sequence length: the smaller one.
                lengths[name] = min(size, lengths.get(name, size))
    shapes = []
    for spec, shape in zip(specs, defaults, strict=True):
        axes = zip(spec.row_shape, spec.axis_keys(), shape, strict=True)
        shapes.append(tuple(own or lengths.get(key, default) for own, key, default in axes))
    return shapes


def _default_shape(spec: InputSpec) -> tuple[int, ...]:
    rank = len(spec.row_shape)
    usual = (_SEQUENCE_LENGTH,) * rank
    if rank == 3 and (spec.dtype == "uint8" or np.dtype(spec.dtype).kind == "f"):
        channels = _IMAGE_SIDE if spec.row_shape[-1] in (1, 3) else _IMAGE_CHANNELS
        usual = (channels, _IMAGE_SIDE, _IMAGE_SIDE)
    return tuple(size or default for size, default in zip(spec.row_shape, usual, strict=True))


def _constant(spec: InputSpec, shape: tuple[int, ...]) -> float | None:
    """Returns the one value that fills an input, or None for an input of varying values."""
    name, kind = spec.name.lower(), np.dtype(spec.dtype).kind
    if spec.value is not None:
        return spec.value
    if kind == "b" or ("mask" in name and (kind != "f" or "attention" in name)):
        return 1
    if kind != "f" and ("token_type" in name or "segment" in name):
        return 0
    is_setting = math.prod(shape) == 1 and not spec.batched and not spec.id_limit
    return 1 if is_setting else None


def _is_positions(spec: InputSpec, shape: tuple[int, ...]) -> bool:
    return "position" in spec.name.lower() and len(shape) > 0


def _values(spec: InputSpec, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    if (constant := _constant(spec, shape[1:])) is not None:
        return np.full(shape, constant)
    if np.dtype(spec.dtype).kind == "f":
        return generator.standard_normal(shape, np.float32)
    if _is_positions(spec, shape[1:]):
        return np.broadcast_to(np.arange(shape[-1]) % (spec.id_limit or shape[-1]), shape)
    # Where no table bounds the values, 0 and 1 are the likeliest to be valid.
    return generator.integers(0, _integer_range(spec) or 2, shape)


def _integer_range(spec: InputSpec) -> int | None:
    return spec.id_limit or spec.one_hot_length or (256 if spec.dtype == "uint8" else None)
