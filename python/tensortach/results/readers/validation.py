"""Validates parsed JSON with pydantic, and reports the first error in one line."""

import reprlib
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator

from tensortach.base.errors import InputError
from tensortach.results.record import Count

_T = TypeVar("_T")

_adapter = cache(TypeAdapter)


class FileModel(BaseModel):
    """The part of another tool's file that we read. A null counts as a missing key."""

    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


def validated(value: Any, kind: type[_T], place: str = "") -> _T:
    """Return `value` as a `kind`, without unknown keys. `place` is where it lies in its file."""
    try:
        result: _T = _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        place += "".join(f"[{k}]" if isinstance(k, int) else f".{k[:100]}" for k in first["loc"])
        if first["type"] == "missing" or first["input"] is None:
            raise InputError(f"{place.lstrip('.')} is missing") from error
        problem = "it must be an object" if first["type"] == "model_type" else first["msg"]
        if first["type"] in ("less_than_equal", "greater_than_equal"):
            problem = "it must be a number from 0 to 1e30"
        problem = problem.replace("Input should", "it must")
        raise InputError(
            f"{place.lstrip('.')} is {reprlib.repr(first['input'])}: {problem}"
        ) from error
    return result


def check_version(version: Any, newest: int) -> None:
    if validated(version or 0, Count, "version") > newest:
        raise InputError(
            f"it has version {version}, and this tensortach knows up to {newest}: upgrade it"
        )
