"""Declares a command's arguments and options, and reads their values."""

from collections.abc import Callable, Collection
from typing import Any

import typer

from tensortach.base.errors import InputError


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


def option(metavar: str, text: str, *names: str) -> Any:
    """Declare an option that takes a value. Without `names`, it is named after its parameter."""
    return typer.Option(*names, metavar=metavar, help=text)


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def several(name: str, metavar: str, text: str, default: str) -> Any:
    """Declare an option that may be repeated, or hold commas. `split` reads it."""
    return option(metavar, f"{text}; repeat or use commas. Default: {default}.", name, f"{name}s")


def split(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",")]


def whole_number(text: str, flag: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise InputError(f"{flag} takes whole numbers, not {text!r}") from None


def if_given(parse: Callable[[str, str], float], text: str | None, flag: str) -> float | None:
    return None if text is None else parse(text, flag)


def refuse(context: typer.Context, names: Collection[str], purpose: str) -> None:
    """Refuse the options of these parameters if they were given, since they would do nothing."""
    for each in context.command.params:
        source = context.get_parameter_source(str(each.name))
        if each.name in names and source and source.name == "COMMANDLINE":
            raise InputError(f"{each.opts[0]} is for {purpose}")
