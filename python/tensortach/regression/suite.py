"""What `run` and `gate` share: the project, the benchmarks asked for, and the terms of timing."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tensortach.base import git
from tensortach.base.errors import InputError
from tensortach.base.files import expanded
from tensortach.measure.cpus import thread_variables, usable_cpus
from tensortach.measure.loop import Pace
from tensortach.measure.suite.heats import Trial, Trials
from tensortach.measure.suite.imports import source_folders, top_level_names
from tensortach.measure.suite.orders import Listing, Tree
from tensortach.measure.suite.session import Terms, ending_of_file

UNPINNED = "This system cannot pin workers to CPUs, so expect wider intervals."

_NAMED = 3


@dataclass(frozen=True)
class Request:
    """`paths` are files, folders or node ids, and `pattern` is searched for in each node id."""

    paths: Sequence[str]
    pattern: str | None = None
    threads: int = 1
    timeout_s: float = 60.0

    def check(self) -> None:
        for path, (place, _) in zip(self.paths, self.places(), strict=True):
            if not (path and os.path.exists(place)):  # noqa: PTH110 - It raises no OSError.
                raise InputError(f"there is no file or folder {path!r}")
            if not place.is_dir() and place.suffix != ".py":
                raise InputError(f"{path} is not a Python file or a folder")
        try:
            re.compile(self.pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"--filter {self.pattern!r} is not a valid regex: {error}") from None
        cpus = len(usable_cpus())
        if not 1 <= self.threads <= cpus:
            raise InputError(f"--threads takes 1 to {cpus} on this machine, not {self.threads}")
        if not 0 < self.timeout_s < 1e6:
            raise InputError("--timeout takes a time above 0 and below 1000000s")

    def places(self) -> list[tuple[Path, str]]:
        """Each path's file or folder, and the rest of its node id."""
        parts = (path.partition("::") for path in self.paths)
        return [(_absolute(file), colons + rest) for file, colons, rest in parts]

    def root(self, needs_git: bool) -> Path:
        """Of the repository of the current folder, or else of the first path."""
        first = self.places()[0][0]
        for folder in (Path.cwd(), first if first.is_dir() else first.parent):
            with contextlib.suppress(InputError):
                return git.root(folder)
        return git.root() if needs_git else Path.cwd()

    def tree(self, original: Path, copy: Path | None = None) -> Tree:
        """pytest gets whole files, and none that a copy lacks: a bad path would cost them all."""
        root = copy or original

        def moved(place: Path) -> Path:
            return root / place.relative_to(original) if place.is_relative_to(original) else place

        start = moved(Path.cwd()) if Path.cwd().is_relative_to(original) else root
        places = [moved(place) for place, _ in self.places() if moved(place).exists()]
        folders = source_folders(root, [*places, start])
        paths = tuple(dict.fromkeys(map(str, places)))
        return Tree(root, start, paths, folders, top_level_names(folders), copy and original)

    def terms(self, pace: Pace, warm_up_calls: int | None = None) -> Terms:
        ours = thread_variables(self.threads)
        threads = {name: os.environ.get(name, count) for name, count in ours.items()}
        return Terms(pace, self.timeout_s, warm_up_calls, threads)

    def chosen(self, listing: Listing, root: Path) -> list[str]:
        places = self.places()
        return [
            name
            for name in listing["names"]
            if re.search(self.pattern or "", name)
            if any(_selects(place, rest, root, name) for place, rest in places)
        ]

    def check_node_ids(self, listings: Sequence[Listing], root: Path) -> None:
        """Each must name a test in some listing, unless its file could not be collected."""
        names = [name for listing in listings for name in listing["names"]]
        for path, (place, rest) in zip(self.paths, self.places(), strict=True):
            if rest and not any(_selects(place, rest, root, name) for name in names):
                file = place.relative_to(root) if place.is_relative_to(root) else place
                if not any(ending_of_file(listing, file.as_posix()) for listing in listings):
                    raise InputError(f"no benchmarks found: pytest collects no {path}")

    def nothing_found(self, listing: Listing) -> InputError:
        where, count = " ".join(self.paths), len(listing["names"])
        if count:
            return InputError(
                f"no benchmarks found: --filter {self.pattern!r} matches none of {count} in {where}"
            )
        if listing["deselected"]:
            return InputError(
                f"no benchmarks found in {where}: pytest's settings deselect them all; "
                "PYTEST_ADDOPTS overrides those"
            )
        return InputError(f"no benchmarks found in {where}: name them test_* or bench_*")


def check_accepted(listing: Listing) -> None:
    if listing["refusal"]:
        raise InputError(f"pytest cannot run this suite: {listing['refusal']}")


def strays_of(trials: Iterable[Trial]) -> dict[str, str]:
    """The files of the project's modules that came from outside the tree, each under one name."""
    epilogues = (trial.epilogue for trial in trials if trial.epilogue)
    strays = sorted({stray for epilogue in epilogues for stray in epilogue["strays"].items()})
    # The submodules of an extension have its file.
    names = {file: name for name, file in reversed(strays)}
    return {name: file for name, file in strays if names[file] == name}


def notes_on_reruns(trials: Trials) -> list[str]:
    names = [name for name, sides in trials.items() if sides[-1].is_rerun and sides[-1].blocks]
    note = f"Set up anew for each call, as a call uses up the fixtures: {some(names)}."
    return [note] if names else []


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def _selects(place: Path, rest: str, root: Path, name: str) -> bool:
    """As in pytest, a class stands for its methods, and a function for its parameters."""
    file, colons, inner = name.partition("::")
    if not rest:
        return (root / file).is_relative_to(place)
    return root / file == place and f"{colons}{inner}::".startswith((f"{rest}::", f"{rest}["))


def _absolute(file: str) -> Path:
    """git names the root without links. A link that is the file itself keeps its name."""
    path = expanded(file)
    return path.resolve() if os.path.isdir(path) else path.parent.resolve() / path.name  # noqa: PTH112
