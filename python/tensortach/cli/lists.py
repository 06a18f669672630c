"""Options that take several values. Each may be repeated, or hold commas."""

from typing import Any

import typer

from tensortach.base.errors import InputError


def several(name: str, metavar: str, text: str, default: str) -> Any:
    return typer.Option(
        name, f"{name}s", metavar=metavar, help=f"{text}; repeat or use commas. Default: {default}."
    )


def split(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",")]


def whole_number(text: str, flag: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise InputError(f"{flag} takes whole numbers, not {text!r}") from None
