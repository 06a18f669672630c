"""Holding parsed JSON to a TypedDict. pydantic cannot do so for `typing`'s before Python 3.12."""

import reprlib
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from tensortach.base.errors import InputError

_T = TypeVar("_T")

# Far above any time or count, and low enough that no product of two overflows.
_LARGEST = 1e30
_NOUNS = {float: "a number of 0 or more", int: "a whole number", str: "text", bool: "true or false"}

_fields = cache(get_type_hints)


def conformed(value: Any, kind: type[_T], place: str = "") -> _T:
    """A copy with just the known keys. Of those left out, a number with a fraction is an error.

    The others become None where they may be, or else empty, 0 or false.
    """
    return cast(_T, _conformed(value, kind, place))


def _conformed(value: Any, kind: Any, place: str) -> Any:
    if kind in (float, int):
        is_fit = type(value) in (float, int) and 0 <= value <= _LARGEST
        if is_fit and (kind is float or value % 1 == 0):
            return kind(value)
        raise _wrong(value, _NOUNS[kind], place)
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any or (value is None and NoneType in parts):
        return value
    if origin in (Union, UnionType):
        return _conformed(value, parts[0], place)
    if origin is Literal:
        if value not in parts:
            raise _wrong(value, f"one of {', '.join(parts)}", place)
        return value
    plain = origin or (kind if kind in _NOUNS else dict)
    if value is None:
        value = plain()
    if type(value) is not plain:
        raise _wrong(value, _NOUNS.get(plain, "a list" if plain is list else "an object"), place)
    if origin is list:
        return [_conformed(item, parts[0], f"{place}[{at}]") for at, item in enumerate(value)]
    if origin is dict:
        return {k: _conformed(v, parts[1], f"{place}[{reprlib.repr(k)}]") for k, v in value.items()}
    if plain is not dict:
        return value
    return {
        key: _conformed(value.get(key, 0 if hint is int else None), hint, f"{place}.{key}")
        for key, hint in _fields(kind).items()
    }


def _wrong(value: Any, wanted: str, place: str) -> InputError:
    found = "missing" if value is None else reprlib.repr(value)
    return InputError(f"{place.lstrip('.')} is {found}, where {wanted} belongs")
