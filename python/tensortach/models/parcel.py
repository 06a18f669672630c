"""Objects on their way to a worker, and the users' Python files that they come from."""

import contextlib
import functools
import hashlib
import importlib.util
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import IO, Any

from tensortach.base.errors import InputError, one_line
from tensortach.base.files import expanded

_USER_MODULE = "_tensortach_file_"


@dataclass(frozen=True)
class Held:
    """The object itself. With a `reason`, it cannot leave this process."""

    value: Any
    reason: str | None = None

    def prepare(self) -> None:
        pass

    def open(self) -> Any:
        return self.value


@dataclass(frozen=True)
class Pickled:
    """A scratch file of our own making: no file of the user's is ever unpickled."""

    path: Path
    source_files: tuple[str, ...] = ()
    reason: None = None

    def prepare(self) -> None:
        for file in self.source_files:
            _import_file(Path(file))

    def open(self) -> Any:
        self.prepare()
        with self.path.open("rb") as stream:
            return pickle.load(stream)


Parcel = Held | Pickled


def pack(value: object, path: Path) -> Parcel:
    """`value` in the file `path`, or held here if another process could not rebuild it."""
    try:
        with path.open("wb") as stream:
            pickler = _Pickler(stream)
            pickler.dump(value)
    except OSError as error:
        raise InputError(f"cannot write the scratch file {path}: {error.strerror}") from error
    except Exception as error:  # An object's own __reduce__ may raise anything.
        return Held(value, one_line(error))
    return Pickled(path, tuple(pickler.source_files))


def names_attribute(text: str) -> bool:
    return text.endswith(".py") or text.rpartition(":")[0].endswith(".py")


def load_attribute(text: str) -> Any:
    """What `file.py:attribute` names. This runs the file, as importing it would."""
    if text.endswith(".py"):
        raise InputError(f"name what to take from the file, as in {text}:model")
    file, _, attribute = text.rpartition(":")
    module = _import_file(expanded(file))
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        names = [name for name, value in vars(module).items() if callable(value)]
        raise InputError(f"{file} has no {attribute!r}: it has {names[-12:]}") from None


def _import_file(file: Path) -> ModuleType:
    """Under a name of its own, so that a user's onnx.py shadows nothing."""
    path = file.resolve()
    name = _USER_MODULE + hashlib.sha256(bytes(path)).hexdigest()[:12]
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError(f"cannot read {file}: there is no such Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # First for the file's own imports, as for a script; afterwards last, for its late ones.
    sys.path.insert(0, str(path.parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise InputError(f"{file} raises {type(error).__name__}: {one_line(error)}") from error
    finally:
        sys.path.remove(str(path.parent))
        sys.path.append(str(path.parent))
    return module


class _Pickler(pickle.Pickler):
    """Classes and functions travel by name, so a worker must be able to import them."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.source_files: dict[str, None] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and value.__module__:
            package = value.__module__.partition(".")[0]
            if package.startswith(_USER_MODULE):
                self.source_files[str(sys.modules[package].__file__)] = None
            elif package == "__main__" or not _is_importable(package):
                raise pickle.PicklingError(f"{value.__qualname__} is defined in {package}")
        return NotImplemented


def _is_importable(package: str) -> bool:
    return any(finder.find_spec(package, None) for finder in sys.meta_path)
