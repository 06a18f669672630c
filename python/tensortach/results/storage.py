"""The record as JSON, on stdout or in a file."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensortach.base.errors import InputError
from tensortach.base.files import StrPath, expanded, write_atomically


def to_json(record: Mapping[str, object]) -> str:
    """Strict JSON, indented, with each list of numbers on one line."""
    text = json.dumps(record, indent=2, allow_nan=False)
    # JSON strings hold no raw newline, so this matches nothing inside one.
    return re.sub(r"\[\n[-+\d\s.,e]+\]", lambda numbers: "".join(numbers[0].split()), text) + "\n"


def save(record: Mapping[str, object], path: StrPath) -> None:
    write_atomically(path, to_json(record).encode())


def check_writable(path: StrPath, inputs: Sequence[StrPath] = ()) -> None:
    """Refuse now a path that `save` would refuse after the long work, or that is an input."""
    names = [os.fspath(source) for source in inputs]
    # A Python file is named together with its attribute.
    names += [name.rpartition(":")[0] for name in names if ":" in name]
    try:
        _probe(expanded(path), [expanded(name) for name in names])
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error


def _probe(target: Path, inputs: Sequence[Path]) -> None:
    if target.is_dir():
        raise OSError("it is a folder")
    if target.exists():
        if any(source.exists() and source.samefile(target) for source in inputs):
            raise OSError("it is an input of this run")
        if not target.is_file():
            return
    folder = next(parent for parent in target.resolve().parents if parent.exists())
    # Permission bits do not tell of read-only mounts, or of what root may do.
    probe = folder / f".{os.urandom(8).hex()}.tmp"
    probe.touch(exist_ok=False)
    probe.unlink()
