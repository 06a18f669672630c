"""What `run` and `gate` share: the benchmarks asked for, their project, and notes on them."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tensortach.base import git
from tensortach.base.errors import InputError
from tensortach.base.files import expanded
from tensortach.measure.cpus import thread_variables, usable_cpus
from tensortach.measure.loop import BlockOptions
from tensortach.regression.pytest_worker.imports import source_folders, top_level_names
from tensortach.regression.pytest_worker.messages import Collection, SourceTree, result_of_file
from tensortach.regression.session import SessionOptions
from tensortach.regression.suite_timer import BenchmarkOutcome, SuiteOutcomes
from tensortach.results.units import parse_pattern

UNPINNED = "This system cannot pin workers to CPUs, so expect wider intervals."

_NAMED = 3


@dataclass(frozen=True)
class SuiteRequest:
    """`paths` are files, folders or node ids, and `pattern` is searched for in each node id.

    If `only` is given, it has the only node ids that may be chosen.
    """

    paths: Sequence[str]
    pattern: str | None = None
    threads: int = 1
    timeout_s: float = 60.0
    only: frozenset[str] | None = None

    def check(self) -> None:
        for path, (place, _) in zip(self.paths, self.places(), strict=True):
            if not (path and os.path.exists(place)):  # noqa: PTH110 - It raises no OSError.
                raise InputError(f"there is no file or folder {path!r}")
            if not place.is_dir() and place.suffix != ".py":
                raise InputError(f"{path} is not a Python file or a folder")
        parse_pattern(self.pattern, "--filter")
        cpus = len(usable_cpus())
        if not 1 <= self.threads <= cpus:
            raise InputError(f"--threads takes 1 to {cpus} on this machine, not {self.threads}")
        if not 0 < self.timeout_s < 1e6:
            raise InputError("--timeout takes a time above 0 and below 1000000s")

    def places(self) -> list[tuple[Path, str]]:
        """Return each path's file or folder, and the rest of its node id."""
        parts = (path.partition("::") for path in self.paths)
        return [(absolute(file), colons + rest) for file, colons, rest in parts]

    def root(self, needs_git: bool) -> Path:
        """Return the top of the current folder's repository, or else of the first path's."""
        first, errors = self.places()[0][0], []
        for folder in (Path.cwd(), first if first.is_dir() else first.parent):
            try:
                return git.root(folder)
            except git.GitError as error:
                errors.append(error)
        if needs_git:
            raise next((e for e in errors if not isinstance(e, git.NoRepositoryError)), errors[0])
        return Path.cwd()

    def tree(self, original: Path, copy: Path | None = None) -> SourceTree:
        """Describe the tree for a worker. It gets no path that a copy lacks: pytest would stop."""
        root = copy or original

        def moved(place: Path) -> Path:
            return root / place.relative_to(original) if place.is_relative_to(original) else place

        start = moved(Path.cwd()) if Path.cwd().is_relative_to(original) else root
        places = [moved(place) for place, _ in self.places() if moved(place).exists()]
        folders = source_folders(root, [*places, start])
        paths = tuple(dict.fromkeys(map(str, places)))
        return SourceTree(root, start, paths, folders, top_level_names(folders), copy and original)

    def session_options(
        self, block: BlockOptions, warm_up_calls: int | None = None
    ) -> SessionOptions:
        ours = thread_variables(self.threads)
        threads = {name: os.environ.get(name, count) for name, count in ours.items()}
        return SessionOptions(
            block, self.timeout_s, warm_up_calls, {**threads, **git.WITHOUT_HOOK_VARIABLES}
        )

    def chosen(self, collection: Collection, root: Path) -> list[str]:
        places = self.places()
        return [
            name
            for name in collection["names"]
            if re.search(self.pattern or "", name) and (self.only is None or name in self.only)
            if any(_selects(place, rest, root, name) for place, rest in places)
        ]

    def check_collected(self, collections: Sequence[Collection], root: Path) -> None:
        """Refuse a usage error in the newest tree, and a node id that its file does not hold.

        A file that was skipped or failed to import is reported on its own.
        """
        if error := collections[-1]["usage_error"]:
            raise InputError(f"pytest cannot run this suite: {error}")
        names = [name for collection in collections for name in collection["names"]]
        for path, (place, rest) in zip(self.paths, self.places(), strict=True):
            if rest and not any(_selects(place, rest, root, name) for name in names):
                file = place.relative_to(root) if place.is_relative_to(root) else place
                if not any(result_of_file(each, file.as_posix()) for each in collections):
                    raise InputError(f"no benchmarks found: pytest collects no {path}")

    def nothing_found(self, collection: Collection) -> InputError:
        where, count = " ".join(self.paths), len(collection["names"])
        if count:
            return InputError(
                f"no benchmarks found: --filter {self.pattern!r} matches none of {count} in {where}"
            )
        if collection["deselected"]:
            return InputError(
                f"no benchmarks found in {where}: pytest's settings deselect them all; "
                "PYTEST_ADDOPTS overrides those"
            )
        return InputError(f"no benchmarks found in {where}: name them test_* or bench_*")


def foreign_modules_of(outcomes: Iterable[BenchmarkOutcome]) -> dict[str, str]:
    """Return the project's modules that came from outside the tree, one name for each file."""
    reports = (outcome.report for outcome in outcomes if outcome.report)
    modules = sorted({module for report in reports for module in report["foreign_modules"].items()})
    # The submodules of an extension have its file.
    names = {file: name for name, file in reversed(modules)}
    return {name: file for name, file in modules if names[file] == name}


def notes_on_tests(outcomes: SuiteOutcomes) -> list[str]:
    """Return notes on the tests whose times need a word of explanation."""
    timed = {name: sides[-1] for name, sides in outcomes.items() if sides[-1].blocks}
    names_by_note = {
        "These use up their fixtures, so they got fresh ones for each call": [
            name for name, outcome in timed.items() if outcome.is_rerun
        ],
        "These never await a coroutine that they create, so its work is not timed": [
            name for name, o in timed.items() if o.report and o.report["drops_a_coroutine"]
        ],
    }
    return [f"{note}: {some(names)}." for note, names in names_by_note.items() if names]


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def _selects(place: Path, rest: str, root: Path, name: str) -> bool:
    """Return whether a path selects a test. A class or a function selects all of its cases."""
    file, colons, inner = name.partition("::")
    if not rest:
        return (root / file).is_relative_to(place)
    return root / file == place and f"{colons}{inner}::".startswith((f"{rest}::", f"{rest}["))


def absolute(file: str) -> Path:
    """Resolve links in the folders, as git does for the root, but not in the file's own name."""
    path = expanded(file)
    return path.resolve() if os.path.isdir(path) else path.parent.resolve() / path.name  # noqa: PTH112
