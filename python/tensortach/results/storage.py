"""Writes a record as JSON."""

import json
import re
from collections.abc import Mapping

from tensortach.base.files import StrPath, write_atomically


def to_json(record: Mapping[str, object]) -> str:
    """Return strict, indented JSON, with each list of numbers on one line."""
    text = json.dumps(record, indent=2, allow_nan=False)
    # JSON strings hold no raw newline, so this matches nothing inside one.
    return re.sub(r"\[\n[-+\d\s.,e]+\]", lambda numbers: "".join(numbers[0].split()), text) + "\n"


def save(record: Mapping[str, object], path: StrPath) -> None:
    write_atomically(path, to_json(record).encode())
