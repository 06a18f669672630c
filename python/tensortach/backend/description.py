"""Writes a program's description as the JSON that files store and the C library reads."""

import dataclasses
import json

from tensortach.backend.program import Program

# The last of them is left out where it is None.
KEYS = tuple(field.name for field in dataclasses.fields(Program) if field.name != "constants")


def describe(program: Program) -> str:
    """Every part of a program is a named tuple, so each becomes the list that the file defines."""
    parts = {key: getattr(program, key) for key in KEYS if getattr(program, key) is not None}
    return json.dumps(parts, ensure_ascii=False, separators=(",", ":"), default=int)
