"""Opens the user's data: arrays, a table, or separate samples. Nothing is unpickled."""

import glob
import io
import os
import re
import tarfile
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
import numpy.typing as npt

from tensortach.base import sheet
from tensortach.base.arrays import as_array, on_host
from tensortach.base.errors import InputError, one_line
from tensortach.base.files import StrPath, expanded, open_regular, size_of
from tensortach.base.optional import is_instance
from tensortach.base.text import counted
from tensortach.data.inputs import Array, Feed
from tensortach.data.table import Table

Data = StrPath | npt.ArrayLike | Mapping[str, npt.ArrayLike] | Iterable[Any]

_MAX_TABLE_BYTES = 2**30
_MAX_UNPACKED_BYTES = 2**33
_MAX_SAMPLE_FILES = 2_000_000
# A generator may never end.
_MAX_GENERATED_SAMPLES, _MAX_GENERATED_BYTES = 100_000, 2**30

_NPY, _ZIP = b"\x93NUMPY", b"PK\x03\x04"
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
_SAMPLE_SUFFIXES = (".npy", ".npz")
_NO_PICKLES = "which are never unpickled: save arrays of numbers with numpy.save or numpy.savez"


@dataclass(frozen=True)
class Arrays:
    """Arrays that each hold one sample or many. Unnamed ones are arr_0, arr_1 and so on."""

    name: str
    arrays: Feed
    from_torch: bool = False


@dataclass(frozen=True)
class SampleFiles:
    """Samples that are read one at a time: files, or with `is_list` the items of a list.

    In a compressed archive, reading them in order is much faster. `padding` has the value that
    pads an array, where that is not 0. `blank_lines` counts those left out of a text file.
    """

    name: str
    files: list[str]
    read: Callable[[int], Arrays]
    notes: list[str]
    is_list: bool = False
    from_torch: bool = False
    padding: Mapping[str, float] = field(default_factory=dict)
    blank_lines: int = 0

    def order_by_name(self) -> Array:
        """Return the files' indices, sorted by name as people sort them: 2 comes before 10."""
        names = [re.sub(r"\d+", lambda digits: digits[0].zfill(32), file) for file in self.files]
        return np.array(sorted(range(len(names)), key=names.__getitem__))


Source = Arrays | SampleFiles | Table


def open_data(data: Data, name: str = "the data", is_labels: bool = False) -> Source:
    if isinstance(data, str | os.PathLike):
        name = os.fspath(data)
        with _reading(name):
            return _open_path(expanded(data), name, is_labels)
    if isinstance(data, Iterator) or (isinstance(data, list) and _differ_or_are_named(data)):
        return _listed(data, name)
    return _arrays(data, name)


def _differ_or_are_named(items: list[Any]) -> bool:
    """Whether a list's items cannot be stacked into one array."""
    if any(isinstance(item, Mapping) for item in items[:1]):
        return True
    try:
        np.shape([on_host(item) for item in items])
    except ValueError:
        return True
    return False


def _listed(items: Iterable[Any], name: str) -> SampleFiles:
    samples: list[Arrays] = []
    notes, size, is_generator = [], 0, isinstance(items, Iterator)
    for item in items:
        if is_generator and (len(samples) == _MAX_GENERATED_SAMPLES or size > _MAX_GENERATED_BYTES):
            notes.append(f"Only the first {len(samples):,} samples of the generator are used.")
            break
        sample = _arrays(item, f"sample {len(samples)} of {name}")
        # A generator may fill the same buffer again.
        sample.arrays.update({k: a.copy() for k, a in sample.arrays.items() if is_generator})
        samples.append(sample)
        size += sum(array.nbytes for array in sample.arrays.values())
    if not samples:
        raise InputError(f"{name} has no samples: a generator gives its own only once")
    names = [sample.name for sample in samples]
    return SampleFiles(name, names, samples.__getitem__, notes, True, samples[0].from_torch)


def _arrays(data: Any, name: str) -> Arrays:
    values: dict[str, Any]
    if isinstance(data, Mapping):
        values = dict(data)
    elif isinstance(data, tuple) and data and all(getattr(part, "ndim", 0) for part in data):
        values = {f"arr_{place}": part for place, part in enumerate(data)}
    else:
        values = {"arr_0": data}
    from_torch = any(is_instance(value, "torch", "Tensor") for value in values.values())
    arrays = {key: as_array(on_host(value), name) for key, value in values.items()}
    return Arrays(name, arrays, from_torch)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A damaged file raises from zipfile, zlib, tokenize and more.
        cause = getattr(error, "strerror", None) or one_line(error)
        if "allow_pickle" in cause or "Python objects" in cause:
            cause = f"it holds Python objects, {_NO_PICKLES}"
        elif not isinstance(error, OSError | InputError):
            cause = f"it is cut off or corrupt ({cause})"
        raise InputError(f"cannot read {name}: {cause}") from error


def _open_path(path: Path, name: str, is_labels: bool) -> Source:
    if path.is_dir():
        return _loose_files(list(path.iterdir()), name)
    if not path.exists() and {*"*?["} & {*name}:
        matches = glob.glob(os.fspath(path), recursive=True)  # noqa: PTH207
        return _loose_files([Path(match) for match in matches], name)
    with open_regular(path) as stream:
        start = stream.read(512)
        if not start:
            raise InputError("the file is empty")
        if start.startswith(_NPY):
            return Arrays(name, {"arr_0": np.load(path, mmap_mode="r", allow_pickle=False)})
        if start.startswith((_ZIP, b"\x80")):
            return Arrays(name, _load(stream))
    if start.startswith(_COMPRESSED) or start[257:262] == b"ustar":
        return _archive(path, name)
    return Table(_text_of(path), name, is_labels)


def read_text(path: StrPath) -> str:
    with _reading(os.fspath(path)):
        return _text_of(expanded(path))


def _text_of(path: Path) -> str:
    with open_regular(path) as stream:
        if size_of(stream) > _MAX_TABLE_BYTES:
            raise InputError(f"text may have {_MAX_TABLE_BYTES >> 30} GiB: save it with numpy.save")
        text = sheet.decode(stream.read())
    if text is None or "\0" in text:
        raise InputError("it is not a .npy, .npz or tar file; if it is text, save it as UTF-8")
    return text


def _load(stream: IO[bytes]) -> Feed:
    stream.seek(0)
    start = stream.read(len(_NPY))
    stream.seek(0)
    if start == _NPY:
        return {"arr_0": np.load(stream, allow_pickle=False)}
    is_pickle = start.startswith(b"\x80")
    members = [] if is_pickle else zipfile.ZipFile(stream).infolist()
    if is_pickle or any(member.filename.endswith(".pkl") for member in members):
        raise InputError(f"it holds Python objects, {_NO_PICKLES}")
    if not members or not all(member.filename.endswith(".npy") for member in members):
        raise InputError(
            "it is a zip archive or a workbook, not a .npz file: unpack it, or save a CSV"
        )
    _check_size(sum(member.file_size for member in members))
    stream.seek(0)
    return dict(np.load(stream, allow_pickle=False))


def _loose_files(paths: list[Path], name: str) -> SampleFiles:
    files = sorted(str(path) for path in paths if _is_sample(path.name) and path.is_file())

    def read(index: int) -> Arrays:
        with _reading(files[index]), Path(files[index]).open("rb") as stream:
            return Arrays(files[index], _load(stream))

    return _sample_files(name, files, read, len(paths) - len(files))


def _archive(path: Path, name: str) -> SampleFiles:
    """Open a tar archive. Members are never extracted, so their paths and links are harmless."""
    try:
        archive = tarfile.open(path)  # noqa: SIM115
    except tarfile.ReadError:
        raise InputError("it is cut off, or compressed but not a tar archive: unpack it") from None
    members, others = [], 0
    for member in archive:
        _check_size(member.size)
        if member.isfile() and _is_sample(PurePosixPath(member.name).name):
            members.append(member)
        elif not member.isdir():
            others += 1
        if len(members) > _MAX_SAMPLE_FILES:
            break
    files = [f"{member.name} in {name}" for member in members]

    def read(index: int) -> Arrays:
        with _reading(files[index]):
            stream = archive.extractfile(members[index])
            assert stream is not None
            return Arrays(files[index], _load(io.BytesIO(stream.read())))

    weakref.finalize(read, archive.close)
    return _sample_files(name, files, read, others)


def _sample_files(
    name: str, files: list[str], read: Callable[[int], Arrays], others: int
) -> SampleFiles:
    if not files:
        raise InputError("it has no .npy or .npz file (folders within a folder are not searched)")
    if len(files) > _MAX_SAMPLE_FILES:
        raise InputError(f"it has more than {_MAX_SAMPLE_FILES:,} files")
    note = f"{counted(others, 'item')} of {name} left out, as hidden or no .npy or .npz file."
    return SampleFiles(name, files, read, [note] if others else [])


def _is_sample(file_name: str) -> bool:
    return file_name.lower().endswith(_SAMPLE_SUFFIXES) and not file_name.startswith(".")


def _check_size(size: int) -> None:
    if size > _MAX_UNPACKED_BYTES:
        raise InputError(
            f"it unpacks to more than {_MAX_UNPACKED_BYTES >> 30} GiB: use one .npy file, "
            "or a file for each sample, which are read only as far as they are needed"
        )
