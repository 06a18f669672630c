"""Parses a safetensors header as strictly as our C reader does; the package's own is laxer."""

import json
from typing import Any, BinaryIO, NamedTuple

from tensortach.base.errors import InputError

# A file starts with its header's length, which is never this large in one that is safetensors.
LENGTH_BYTES = 8
_IMPLAUSIBLE_LENGTH = 4 << 30
_MAX_HEADER_BYTES = 16 << 20
_MAX_SIZE_DIGITS = 18


class Entry(NamedTuple):
    """`begin` and `end` count from the header's end."""

    dtype: str
    shape: tuple[int, ...]
    begin: int
    end: int


class Header(NamedTuple):
    """Lists of pairs, since a name may come twice."""

    metadata: list[tuple[str, str]]
    tensors: list[tuple[str, Entry]]
    data_start: int


def stated_length(stream: BinaryIO) -> int | None:
    """The header's length, if the stream starts as a safetensors file does."""
    start = stream.read(LENGTH_BYTES + 1)
    length = int.from_bytes(start[:LENGTH_BYTES], "little")
    return length if start[LENGTH_BYTES:] == b"{" and length <= _IMPLAUSIBLE_LENGTH else None


def read_header(stream: BinaryIO, size: int) -> Header:
    if size <= LENGTH_BYTES:
        raise InputError("it is empty or cut off")
    length = stated_length(stream)
    if length is None:
        stream.seek(0)
        if stream.read(LENGTH_BYTES + 1) == b"version h":
            raise InputError("it is a Git LFS pointer, not the model: run git lfs pull")
        raise InputError("it is not a model file: make one with tensortach convert or MLP.save")
    if length > _MAX_HEADER_BYTES:
        raise InputError("its header is beyond the limit of 16 MiB")
    if LENGTH_BYTES + length > size:
        raise InputError("it is cut off, within its header")
    stream.seek(LENGTH_BYTES)
    try:
        # Objects arrive as tuples of pairs, and arrays as lists.
        members = json.loads(stream.read(length).decode(), object_pairs_hook=tuple, parse_int=_size)
        metadata = [_of(tuple, value) for name, value in members if name == "__metadata__"]
        (pairs,) = metadata or [()]
        return Header(
            [(_text(key), _text(value)) for key, value in pairs],
            [(_text(name), _entry(value)) for name, value in members if name != "__metadata__"],
            LENGTH_BYTES + length,
        )
    except (ValueError, RecursionError):
        raise InputError("its header is not the JSON of a safetensors file") from None


def _size(digits: str) -> int:
    if digits.startswith("-") or len(digits) > _MAX_SIZE_DIGITS:
        raise ValueError
    return int(digits)


def _of(kind: type, value: object) -> Any:
    if type(value) is not kind:
        raise ValueError
    return value


def _text(value: object) -> str:
    text: str = _of(str, value)
    text.encode()  # Refuses a lone surrogate.
    return text


def _entry(pairs: object) -> Entry:
    if sorted(key for key, _ in _of(tuple, pairs)) != ["data_offsets", "dtype", "shape"]:
        raise ValueError
    fields = dict(_of(tuple, pairs))
    shape = tuple(_of(int, length) for length in _of(list, fields["shape"]))
    begin, end = (_of(int, offset) for offset in _of(list, fields["data_offsets"]))
    return Entry(_text(fields["dtype"]), shape, begin, end)
