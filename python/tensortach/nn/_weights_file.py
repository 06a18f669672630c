"""Named arrays in a safetensors file."""

from collections.abc import Mapping

import numpy as np

from tensortach.base.arrays import Array
from tensortach.base.errors import InputError, one_line
from tensortach.base.files import StrPath, open_regular, write_atomically
from tensortach.base.safetensors_file import encode, metadata_of

_VERSION_KEY, _VERSION = "tensortach.version", "1"
_METADATA = {"format": "pt", _VERSION_KEY: _VERSION}
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "BOOL": "?"}


def write_weights(path: StrPath, arrays: Mapping[str, Array]) -> None:
    write_atomically(path, encode(arrays, _METADATA))


def read_weights(path: StrPath) -> dict[str, Array]:
    import safetensors

    try:
        with open_regular(path) as stream:
            content = stream.read()
        # Not safetensors.numpy.load, which cannot read bfloat16.
        entries = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is not a whole safetensors file: {one_line(error)}") from error
    # PyTorch's files have no version.
    if (version := metadata_of(content).get(_VERSION_KEY, _VERSION)) != _VERSION:
        raise InputError(
            f"{path} has format version {version[:40]!r}, and this tensortach reads {_VERSION}: "
            "upgrade it"
        )
    arrays = {}
    for name, entry in entries:
        if entry["dtype"] == "BF16":  # The upper half of a float32.
            values = (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        elif entry["dtype"] in _DTYPES:
            values = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]])
        else:
            raise InputError(f"{path}: {name!r} is {entry['dtype']}; save it as float32")
        arrays[name] = values.reshape(entry["shape"])
    return arrays
