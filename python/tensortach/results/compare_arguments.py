"""Finds the two runs that `compare` is given, each as a file or a commit, and compares them."""

import contextlib
import os
from collections.abc import Sequence

from tensortach.base import git
from tensortach.base.errors import InputError
from tensortach.results import history
from tensortach.results.change_in_separate_runs import compare
from tensortach.results.comparison import Comparison
from tensortach.results.readers import read_run
from tensortach.results.record import Run


def compare_named(base: str, new: str, threshold: float) -> Comparison:
    """Compare two files or commits, preferring runs from a machine that both sides used."""
    notes: list[str] = []
    sides = [_file_or_commit(name, notes) for name in (base, new)]
    machines = [_machines(side) for side in sides]
    shared = [machine for machine in machines[1] if machine in machines[0]]
    before, after = (
        history.run_of(side, (shared or own)[0]) if isinstance(side, str) else side
        for side, own in zip(sides, machines, strict=True)
    )
    comparison = compare(before, after, (base, new), threshold)
    comparison["notes"] += notes
    return comparison


def _machines(side: Run | str) -> Sequence[str]:
    if isinstance(side, str):
        return history.machines_of(side)
    return [history.machine_name(side["machine"])]


def _file_or_commit(name: str, notes: list[str]) -> Run | str:
    """Return a file's run or a commit's hash. A file wins over a commit of the same name."""
    # Unlike Path's methods, these raise nothing, whatever the name.
    path = os.path.expanduser(name)  # noqa: PTH111
    is_folder = os.path.isdir(path)  # noqa: PTH112
    if is_folder or not os.path.lexists(path):
        try:
            return history.commit_named(name)
        except git.GitError as error:
            kind = "a folder, not a file" if is_folder else "no file"
            raise InputError(f"{name[:200]!r} is {kind}, and {error}") from error
    hint = ""
    with contextlib.suppress(git.GitError):
        git.resolve(name)
        hint = f"{name} is both a file and a commit: for the commit, write {name}^0"
        notes.append(f"{hint}.")
    try:
        return read_run(name)
    except InputError as error:
        raise InputError(f"{error}. {hint}" if hint else str(error)) from error
