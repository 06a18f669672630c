"""Checks region names and times against the limits of a profile."""

from numbers import Real

from tensortach.backend.recording.protocol import MAX_NAME_BYTES
from tensortach.base.errors import InputError

_MAX_SECONDS = 1e8


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a region's name is a string, not {type(name).__name__}")
    try:
        encoded = name.encode()
    except UnicodeEncodeError:
        raise InputError(f"the region name {name[:60]!r} is not valid Unicode") from None
    if len(encoded) > MAX_NAME_BYTES:
        raise InputError(
            f"a region's name has {len(encoded)} bytes, but the limit is {MAX_NAME_BYTES}"
        )
    if b"\0" in encoded:
        raise InputError(f"the region name {name[:60]!r} holds a NUL character")
    return encoded.decode()


def checked_ns(seconds: object, most_seconds: float = _MAX_SECONDS) -> int:
    if not isinstance(seconds, Real):
        raise TypeError(f"a region's time is a number of seconds, not {type(seconds).__name__}")
    if seconds < 0 or not seconds <= most_seconds:
        raise InputError(f"a region's time is 0 to {most_seconds:g} seconds, not {seconds}")
    return int(float(seconds) * 1e9 + 0.5)
