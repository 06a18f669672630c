"""Makes a worker import the project from the tree that it was given.

`sys.path` is not enough: an editable install can put a finder of its own in front of it.
"""

import os
import site
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from tensortach.regression.pytest_worker.messages import SourceTree

PIP_TARGET = ".tensortach-site"

_INSTALLED = {"site-packages", "dist-packages"}
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
# The worker has loaded these already, and would not recognize a second copy's fixtures.
_RUNNER = {"pytest", "_pytest", "pluggy", "py"}
_LAYOUTS = ("", "src", "python", "lib")


def source_folders(root: Path, places: Iterable[Path]) -> tuple[Path, ...]:
    """Return the package folders of the projects that contain `places`, the innermost first."""
    above = [folder for place in places for folder in (place, *place.parents)]
    projects = [
        folder
        for folder in above
        if folder.is_relative_to(root) and any((folder / name).is_file() for name in _PROJECT_FILES)
    ]
    folders = [root / PIP_TARGET]
    folders += [project / layout for project in (*projects, root) for layout in _LAYOUTS]
    return tuple(
        folder
        for folder in dict.fromkeys(folders)
        if folder.is_dir() and (folder == root or not (folder / "__init__.py").exists())
    )


def top_level_names(folders: Iterable[Path]) -> frozenset[str]:
    """Return the modules and packages in `folders`. One without __init__.py may be only data."""
    names = {
        entry.name.partition(".")[0]
        for folder in folders
        for entry in folder.iterdir()
        if entry.name.endswith((".py", *EXTENSION_SUFFIXES))
        or os.path.isfile(entry / "__init__.py")  # noqa: PTH113 - It raises no PermissionError.
    }
    return frozenset(filter(str.isidentifier, names - sys.stdlib_module_names - _RUNNER))


class ProjectFinder:
    """The first finder on `sys.meta_path`. It imports the project's modules from its tree only."""

    def __init__(self, tree: SourceTree) -> None:
        self._root, self._original = tree.root, tree.original
        self._folders, self._names = [str(folder) for folder in tree.folders], set(tree.names)
        self._foreign: dict[str, str] = {}
        self._checked: set[str] = set()

    def install(self) -> None:
        entries = [self._in_copy(entry) or entry for entry in sys.path]
        # After the standard library, so that the user's random.py shadows nothing.
        at = entries.index(library) + 1 if (library := _last_of_stdlib()) in entries else 0
        sys.path[:] = dict.fromkeys([*entries[:at], *self._folders, *entries[at:]])
        if (self._root / PIP_TARGET).is_dir():
            site.addsitedir(str(self._root / PIP_TARGET))
        # For the processes that a benchmark starts.
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        os.environ["PYTHONPATH"] = os.pathsep.join([*self._folders, *inherited])
        for name in [name for name in sys.modules if self._is_own(name)]:
            del sys.modules[name]
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self._is_own(name):
            if path is not None or self._original is None:
                return None
            spec = self._ask_others(name, None)
            if not self._adopt(name, spec):
                return spec
        places = [place for place in path or sys.path if _within(place, self._root)]
        spec = PathFinder.find_spec(name, places) or self._compiled_elsewhere(name, path)
        if spec is None:
            # Returning None would let the next finder supply another commit's module.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec

    def foreign_modules(self) -> dict[str, str]:
        """Return the project's loaded modules that bypassed this finder, and their files."""
        in_copy = cache(self._in_copy)  # By folder, since there can be thousands of modules.
        for name in sys.modules.keys() - self._checked:
            self._checked.add(name)
            file = _file_of(sys.modules.get(name))
            is_users = file and (self._is_own(name) or in_copy(file.rpartition(os.sep)[0]))
            if file and is_users and not _within(file, self._root):
                self._foreign[name] = file
        return self._foreign

    def _is_own(self, name: str) -> bool:
        return name.partition(".")[0] in self._names

    def _adopt(self, name: str, spec: ModuleSpec | None) -> bool:
        """Add a package that an editable install finds in the user's tree to the project's own."""
        copied = self._in_copy(spec.origin) if spec and spec.origin and spec.has_location else None
        if spec and copied:
            self._names.add(name)
            sys.path.append(str(Path(copied).parents[spec.submodule_search_locations is not None]))
        return copied is not None

    def _compiled_elsewhere(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Find a compiled module that was installed outside the tree, to be reported later."""
        package = name.split(".")[:-1]
        installed = [str(Path(entry, *package)) for entry in sys.path]
        spec = self._ask_others(name, path) or PathFinder.find_spec(name, installed)
        return spec if spec and str(spec.origin).endswith(tuple(EXTENSION_SUFFIXES)) else None

    def _ask_others(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
        specs = (finder.find_spec(name, path) for finder in finders[finders.index(self) + 1 :])
        return next(filter(None, specs), None)

    def _in_copy(self, path: str) -> str | None:
        """Return the path in this copy that corresponds to a path in the user's tree."""
        if self._original is None or _within(path, self._root):
            return None
        real = Path(path).resolve()
        if not _within(str(real), self._original):
            return None
        return str(self._root / real.relative_to(self._original))


def _within(path: str, root: Path) -> bool:
    """Return whether `path` is in the tree, and not in a virtual environment there."""
    place = Path(os.path.abspath(path))  # noqa: PTH100 - A link in the tree belongs to it.
    if not place.is_relative_to(root) or _INSTALLED.intersection(place.relative_to(root).parts):
        return False
    prefixes = {Path(sys.prefix), Path(sys.base_prefix)} - {root, *root.parents}
    return not any(map(place.is_relative_to, prefixes))


def _last_of_stdlib() -> str:
    library = Path(os.__file__).resolve().parent
    return next(str(folder) for folder in (library / "lib-dynload", library) if folder.is_dir())


def _file_of(module: object) -> str | None:
    """Return a module's file without using `getattr`, which would make a lazy module load."""
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    return file if isinstance(file, str) and os.path.isabs(file) else None  # noqa: PTH117
