"""The user's data, read and fitted to a model's inputs."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt

from tensortach.base.errors import InputError, one_line
from tensortach.base.files import StrPath
from tensortach.models.inputs import MAX_BYTES, MAX_ROWS, Array, Feed, InputSpec, Rows, rows_of

Data = StrPath | npt.ArrayLike | Mapping[str, npt.ArrayLike]

_NPY, _ZIP = b"\x93NUMPY", b"PK\x03\x04"
_USUAL_NAMES = ("x", "X")


def data_name(data: Data) -> str:
    return os.fspath(data) if isinstance(data, str | os.PathLike) else "the data"


def read_rows(data: Data, specs: Sequence[InputSpec]) -> tuple[Rows, int]:
    """A bounded, shuffled sample of the data's rows, and how many rows the data has."""
    name = data_name(data)
    content = _read_file(Path(data)) if isinstance(data, str | os.PathLike) else data
    given = _by_input(content, specs, name)
    arrays = {spec.name: _as_rows(given[spec.name], spec, name) for spec in specs}
    # An input without a batch axis may give one value for all rows.
    counts = {s.name: len(arrays[s.name]) for s in specs if s.batched or len(arrays[s.name]) > 1}
    if len(set(counts.values())) > 1:
        raise InputError(f"the arrays of {name} differ in their numbers of rows: {counts}")
    total = max(counts.values(), default=1)
    row_bytes = sum(arrays[s.name][:1].size * np.dtype(s.dtype).itemsize for s in specs)
    # Shuffled, since data is often sorted by class, and a slow model sees only the first rows.
    chosen = np.random.default_rng(0).permutation(total)
    chosen = chosen[: max(1, min(MAX_ROWS, MAX_BYTES // row_bytes))]
    sample = {
        spec.name: _converted(arrays[spec.name][chosen % len(arrays[spec.name])], spec, name)
        for spec in specs
    }
    return rows_of(specs, sample), total


def _read_file(path: Path) -> Array | Feed:
    try:
        return _load(path.expanduser())
    except Exception as error:  # A damaged file raises from zipfile, zlib, tokenize and more.
        cause = getattr(error, "strerror", None) or one_line(error)
        if "allow_pickle" in cause or "Python objects" in cause:
            cause = "it holds Python objects, which are never unpickled: save an array of numbers"
        elif not isinstance(error, OSError | InputError):
            cause = f"it is cut off or corrupt ({cause})"
        raise InputError(f"cannot read {path}: {cause}") from error


def _load(path: Path) -> Array | Feed:
    if path.exists() and not path.is_file():
        raise InputError("it is not a regular file")
    with path.open("rb") as stream:
        start = stream.read(len(_NPY))
        if start.startswith(_ZIP):
            stream.seek(0)
            return dict(np.load(stream, allow_pickle=False))
    if start == _NPY:
        array: Array = np.load(path, mmap_mode="r", allow_pickle=False)
        return array
    if not start:
        raise InputError("the file is empty")
    raise InputError(
        "it is not a .npy or .npz file: save the model's input columns, "
        "of a CSV for instance, with numpy.save"
    )


def _by_input(content: object, specs: Sequence[InputSpec], name: str) -> Feed:
    inputs = [spec.name for spec in specs]
    if not isinstance(content, Mapping):
        if len(inputs) > 1:
            raise InputError(
                f"{name} is one array, but the model has the inputs {inputs}: "
                "give a .npz file or a dict with an array for each"
            )
        return {inputs[0]: _as_array(content, name)}
    if all(key in content for key in inputs):
        return {key: _as_array(content[key], name) for key in inputs}
    candidates = [key for key in content if len(content) == 1 or key in _USUAL_NAMES]
    if len(inputs) == len(candidates) == 1:
        return {inputs[0]: _as_array(content[candidates[0]], name)}
    raise InputError(f"{name} has the arrays {list(content)}, but the model's inputs are {inputs}")


def _as_array(values: object, name: str) -> Array:
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = np.array(array.tolist())
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers: {one_line(error)}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype.name}")
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}")
    return array


def _as_rows(array: Array, spec: InputSpec, name: str) -> Array:
    """The array is many rows where it can be, else one sample."""
    for rows in (array, array[np.newaxis]) if array.ndim else (array[np.newaxis],):
        shape = _fitted(rows.shape[1:], spec.row_shape)
        if shape is not None:
            return rows.reshape(len(rows), *shape)
    wanted = ", ".join(["rows", *("any" if size is None else str(size) for size in spec.row_shape)])
    raise InputError(
        f"{name} has shape {array.shape}, but the model's input {spec.name!r} takes ({wanted})"
    )


def _fitted(given: tuple[int, ...], wanted: tuple[int | None, ...]) -> tuple[int, ...] | None:
    if len(given) == len(wanted) and all(
        w in (None, g) for g, w in zip(given, wanted, strict=True)
    ):
        return given
    fixed = tuple(size for size in wanted if size is not None)
    if len(fixed) < len(wanted) or math.prod(fixed) != math.prod(given):
        return None
    # Flattening and axes of length 1 keep the order of values; channels-last for -first does not.
    ours, theirs = [size for size in given if size > 1], [size for size in fixed if size > 1]
    return fixed if ours == theirs or min(len(ours), len(theirs)) <= 1 else None


def _converted(array: Array, spec: InputSpec, name: str) -> Array:
    with np.errstate(all="ignore"):
        converted = np.ascontiguousarray(array, spec.dtype)
    if not (np.isfinite(array).all() and np.isfinite(converted).all()):
        raise InputError(f"{name} holds NaN, infinity or a value beyond {spec.dtype}'s range")
    if converted.dtype.kind != "f" and not np.array_equal(converted, array):
        raise InputError(f"{name} holds values that are not {spec.dtype}, as {spec.name!r} needs")
    if spec.id_limit and converted.max() >= spec.id_limit:
        raise InputError(
            f"{name} holds the id {converted.max()}, but the table that {spec.name!r} "
            f"indexes has {spec.id_limit} entries"
        )
    return converted
