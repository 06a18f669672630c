"""The weights of an `nn.Module`, in a file that PyTorch reads and writes too."""

import math
from collections.abc import Mapping

import numpy as np

from tensortach.base.arrays import Array
from tensortach.base.errors import InputError
from tensortach.base.files import StrPath, open_regular, size_of, write_atomically
from tensortach.model_file.container import DTYPES, PREFIX, VERSION, Container, encode
from tensortach.model_file.header import Entry

# A bfloat16 is the upper half of a float32.
_DTYPES = {name: DTYPES[name] for name in ("F64", "F32", "F16", "I64", "I32", "BOOL")} | {
    "BF16": "<u2"
}


def write_weights(path: StrPath, arrays: Mapping[str, Array]) -> None:
    write_atomically(path, encode(arrays, {"format": "pt", f"{PREFIX}version": VERSION}))


def read_weights(path: StrPath) -> dict[str, Array]:
    try:
        with open_regular(path) as stream:
            try:
                file = Container(stream, size_of(stream))
                file.check_cover()
            except InputError as error:
                raise InputError(f"{path} is not a whole safetensors file: {error}") from None
            # PyTorch's files have no version.
            if (version := file.fields.get("version", VERSION)) != VERSION:
                raise InputError(
                    f"{path} has format version {version[:40]!r}, "
                    f"and this tensortach reads {VERSION}: upgrade it"
                )
            return {name: _array(file, f"{path}: {name!r}", entry) for name, entry in file.tensors}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def _array(file: Container, label: str, entry: Entry) -> Array:
    if entry.dtype not in _DTYPES:
        raise InputError(f"{label} is {entry.dtype}; save it as float32")
    dtype = _DTYPES[entry.dtype]
    if entry.end - entry.begin != math.prod(entry.shape) * np.dtype(dtype).itemsize:
        raise InputError(f"{label} has offsets that do not fit its shape")
    values = file.values(entry, dtype)
    if entry.dtype == "BF16":
        return (values.ravel().astype(np.uint32) << 16).view(np.float32).reshape(entry.shape)
    return values
