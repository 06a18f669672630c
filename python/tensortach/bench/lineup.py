"""Who races: the caller's choices, checked before any long work."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tensortach.backend import PRECISIONS
from tensortach.base.errors import InputError, MissingExtraError, UnsupportedModelError
from tensortach.base.optional import install_hint, is_installed
from tensortach.measure.cpus import usable_cpus
from tensortach.runtimes import RUNTIMES, Runtime


@dataclass(frozen=True)
class Entry:
    runtime: Runtime
    precision: str

    @property
    def name(self) -> str:
        return f"{self.runtime.name} {self.precision}"

    def check_available(self) -> None:
        if self.precision not in self.runtime.precisions:
            offered = " and ".join(self.runtime.precisions)
            raise UnsupportedModelError(f"{self.runtime.name} races only at {offered}")
        for package in self.runtime.packages:
            if not is_installed(package):
                raise MissingExtraError(install_hint(package))


def choose_entries(runtimes: Iterable[str] | None, precisions: Iterable[str] | None) -> list[Entry]:
    """A runtime asked for by name that has none of the precisions gets a row, to say so."""
    usual = [name for name, runtime in RUNTIMES.items() if runtime.races_by_default]
    names = usual if runtimes is None else _known(runtimes, list(RUNTIMES), "runtime")
    wanted = PRECISIONS if precisions is None else _known(precisions, PRECISIONS, "precision")
    entries = []
    for name in names:
        offered = [precision for precision in wanted if precision in RUNTIMES[name].precisions]
        if not offered and runtimes is not None:
            offered = [wanted[0]]
        entries += [Entry(RUNTIMES[name], precision) for precision in offered]
    return entries


def checked_batch_sizes(batch_sizes: Iterable[int] | int) -> list[int]:
    given = list(batch_sizes) if isinstance(batch_sizes, Iterable) else [batch_sizes]
    if not given:
        raise InputError("no batch size was given")
    return list(dict.fromkeys(_positive(size, "a batch size") for size in given))


def checked_threads(threads: int) -> int:
    count, cpus = _positive(threads, "the number of threads"), len(usable_cpus())
    if count > cpus:
        raise InputError(f"{count} threads were asked for, but the usable CPUs number {cpus}")
    return count


def _positive(value: int, what: str) -> int:
    try:
        if operator.index(value) >= 1:
            return operator.index(value)
    except TypeError:
        pass
    raise InputError(f"{what} must be a whole number of at least 1, not {value!r}")


def _known(given: Iterable[str], choices: Sequence[str], kind: str) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    if not names:
        raise InputError(f"no {kind} was given: choose from {', '.join(choices)}")
    for name in names:
        if name not in choices:
            raise InputError(f"unknown {kind} {name!r}: choose from {', '.join(choices)}")
    return list(dict.fromkeys(names))
