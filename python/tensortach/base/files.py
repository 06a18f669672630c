"""Finds users' files, reads them without hanging, and writes them without loss."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tensortach.base import file_kinds
from tensortach.base.errors import InputError

StrPath = str | os.PathLike[str]


def expanded(path: StrPath) -> Path:
    """Expand ~ to the home folder. `Path.expanduser` would raise for a file named ~old.onnx."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def home_folder() -> Path:
    """Return the folder of the history and of downloaded models."""
    home = os.environ.get("TENSORTACH_HOME") or "~/.tensortach"
    try:
        return Path(home).expanduser().absolute()
    except RuntimeError as error:
        raise InputError(f"{home} names no known home folder: set TENSORTACH_HOME") from error


def open_regular(path: StrPath) -> BinaryIO:
    """Open a regular file, or raise `OSError`: a pipe would block, and a device may never end."""
    file = expanded(path)
    mode = file.stat().st_mode
    if not stat.S_ISREG(mode):
        raise OSError("it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
    return file.open("rb")


def size_of(stream: BinaryIO) -> int:
    return os.fstat(stream.fileno()).st_size


def write_atomically(path: StrPath, content: bytes) -> None:
    """Write a file in one step, so that a failure leaves the old one whole.

    Missing folders are made, and links are followed. An existing file is replaced only if it is
    of the same kind as `content`.
    """
    file = expanded(path)
    with _explained(path):
        if file.exists() and not file.is_file():
            # A device or a pipe must be written through, not replaced. A folder raises here.
            file.write_bytes(content)
            return
        target = file.resolve()
        _check_replaceable(target, file_kinds.kind_of(content))
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = _draft_in(target.parent)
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


def check_writable(
    path: StrPath, inputs: Sequence[StrPath] = (), kind: str = file_kinds.RESULT
) -> None:
    """Refuse, before long work, a path that is an input or that `write_atomically` would refuse."""
    names = [os.fspath(source) for source in inputs]
    # A Python file is named together with its attribute.
    names += [name.rpartition(":")[0] for name in names if ":" in name]
    file = expanded(path)
    with _explained(path):
        if file.is_dir():
            raise OSError("it is a folder")
        if file.exists():
            if any(source.exists() and source.samefile(file) for source in map(expanded, names)):
                raise OSError("it is an input of this run")
            if not file.is_file():
                return
        _check_replaceable(file.resolve(), kind)
        # Permission bits do not show a read-only mount, or what root may do.
        probe = _draft_in(next(parent for parent in file.resolve().parents if parent.exists()))
        probe.touch(exist_ok=False)
        probe.unlink()


def _check_replaceable(file: Path, kind: str | None) -> None:
    if not file.exists():
        return
    if not os.access(file, os.W_OK):  # Renaming over a read-only file would succeed.
        raise OSError("it is read-only")
    if kind:
        file_kinds.check_same_kind(file, kind)


def _draft_in(folder: Path) -> Path:
    return folder / f".{os.urandom(8).hex()}.tmp"


@contextmanager
def _explained(path: StrPath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # As for stdout, the reader has left, which needs no message.
        raise
    except (OSError, RuntimeError) as error:  # A loop of links raises RuntimeError.
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot write {os.fspath(path)}: {cause}") from error
