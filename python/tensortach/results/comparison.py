"""What `compare` and `gate` find, as plain dicts. See docs/record.md."""

from collections import Counter
from typing import Literal, TypedDict, get_args

from tensortach.results.record import Git, Machine, Run, Status

FORMAT = "tensortach.comparison"
VERSION = 1

Outcome = Literal["slower", "missing", "faster", "inconclusive", "not comparable", "new", "same"]
State = tuple[Status, str | None]
"""A measurement's status and reason."""


class Side(TypedDict):
    """`name` is what the user called it: a file or a revision."""

    name: str
    created: str
    git: Git
    machine: Machine


class Region(TypedDict):
    """A profiler region's seconds in one call of the benchmark; 0 where it was not entered."""

    name: str
    base_s: float
    new_s: float


class Change(TypedDict):
    """`ratio` is the new time over the base's, and `low` and `high` its interval, if it has one."""

    name: str
    base_s: float | None
    new_s: float | None
    ratio: float | None
    low: float | None
    high: float | None
    verdict: Outcome
    reason: str | None
    regions: list[Region] | None


class Comparison(TypedDict):
    """`threshold` is a fraction. `confidence` holds for all the intervals together."""

    format: str
    version: int
    base: Side
    new: Side
    threshold: float
    confidence: float | None
    benchmarks: list[Change]
    notes: list[str]


def side_of(run: Run, name: str) -> Side:
    return {"name": name, "created": run["created"], "git": run["git"], "machine": run["machine"]}


def new_comparison(base: Side, new: Side, threshold: float, confidence: float | None) -> Comparison:
    return {
        "format": FORMAT,
        "version": VERSION,
        "base": base,
        "new": new,
        "threshold": threshold,
        "confidence": confidence,
        "benchmarks": [],
        "notes": [],
    }


def new_change(
    name: str,
    base_s: float | None,
    new_s: float | None,
    verdict: Outcome = "inconclusive",
    reason: str | None = None,
) -> Change:
    """With the plain ratio of the two times, and no interval."""
    return {
        "name": name,
        "base_s": base_s,
        "new_s": new_s,
        "ratio": new_s / base_s if base_s and new_s else None,
        "low": None,
        "high": None,
        "verdict": verdict,
        "reason": reason,
        "regions": None,
    }


def verdict_of(low: float | None, high: float | None, threshold: float) -> Outcome:
    """A verdict needs the whole interval: beyond the threshold, or within it on both sides."""
    if low is None or high is None:
        return "inconclusive"
    limit = 1 + threshold
    if low > limit:
        return "slower"
    if high < 1 / limit:
        return "faster"
    return "same" if low >= 1 / limit and high <= limit else "inconclusive"


def verdict_of_absence(base: State | None, new: State | None) -> tuple[Outcome, str | None] | None:
    """For a benchmark that one side or both did not time. None where neither meant to."""
    if new and new[0] == "ok":
        if base is None:
            return "new", None
        fate = "failed" if base[0] == "failed" else "was skipped"
        return "new", _because(f"it {fate} on the base", base[1])
    if new and new[0] == "failed":
        return "missing", _because("it fails", new[1])
    if base is None or base[0] == "skipped" or (new and base[0] == "failed"):
        return None
    if new:
        return "missing", _because("it is skipped now", new[1])
    return "missing", "it was removed or renamed, or was not run"


def counts(comparison: Comparison) -> dict[Outcome, int]:
    """Of the verdicts that occur, the gravest first."""
    found = Counter(change["verdict"] for change in comparison["benchmarks"])
    return {verdict: found[verdict] for verdict in get_args(Outcome) if found[verdict]}


def exit_status(comparison: Comparison, strict: bool = False) -> int:
    """1 for a regression or a lost benchmark; else, if `strict`, 3 where a verdict is lacking."""
    found = counts(comparison).keys()
    if found & {"slower", "missing"}:
        return 1
    return 3 if strict and (found & {"inconclusive", "not comparable"} or not found) else 0


def _because(text: str, reason: str | None) -> str:
    return f"{text}: {reason}" if reason else text
