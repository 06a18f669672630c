"""Users' files: finding them, reading without hanging, and writing without loss."""

import os
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from tensortach.base.errors import InputError

StrPath = str | os.PathLike[str]


def expanded(path: StrPath) -> Path:
    """With ~ as the home folder. Path's own method raises for a file named like ~old.onnx."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def home_folder() -> Path:
    """Where tensortach keeps what outlives a run."""
    home = os.environ.get("TENSORTACH_HOME") or "~/.tensortach"
    try:
        return Path(home).expanduser().absolute()
    except RuntimeError as error:
        raise InputError(f"{home} names no known home folder: set TENSORTACH_HOME") from error


def open_regular(path: StrPath) -> BinaryIO:
    """An `OSError` for anything else: a pipe would block, and a device may never end."""
    file = expanded(path)
    mode = file.stat().st_mode
    if not stat.S_ISREG(mode):
        raise OSError("it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
    return file.open("rb")


def size_of(stream: BinaryIO) -> int:
    return os.fstat(stream.fileno()).st_size


def write_atomically(path: StrPath, content: bytes) -> None:
    """Replace `path` with `content` in one step, making its folders. Links are followed."""
    try:
        _write(expanded(path), content)
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error


def _write(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():
        # A device or a pipe must be written through, not replaced; a folder raises here.
        path.write_bytes(content)
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: StrPath, inputs: Sequence[StrPath] = ()) -> None:
    """Refuse now a path that could not be written after the long work, or that is an input."""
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
