"""Named arrays as the bytes of a safetensors file."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

LENGTH_BYTES = 8
"""A file starts with its header's length."""


def encode(arrays: Mapping[str, npt.NDArray[Any]], metadata: dict[str, str]) -> bytes:
    """The same arrays and metadata always give the same bytes."""
    from safetensors.numpy import save

    # safetensors writes memory as it lies, whatever the strides say.
    content = save({name: np.asarray(array, order="C") for name, array in arrays.items()}, metadata)
    # It also writes the metadata in a random order. Sorting keeps the header's length.
    length, fields = _header(content)
    header = json.dumps(fields, ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode()
    data = memoryview(content)[LENGTH_BYTES + length :]
    return b"".join([content[:LENGTH_BYTES], header.ljust(length), data])


def metadata_of(content: bytes) -> dict[str, str]:
    """Of a file that is known to be whole."""
    return _header(content)[1].get("__metadata__") or {}


def _header(content: bytes) -> tuple[int, dict[str, Any]]:
    length = int.from_bytes(content[:LENGTH_BYTES], "little")
    return length, json.loads(content[LENGTH_BYTES : LENGTH_BYTES + length])
