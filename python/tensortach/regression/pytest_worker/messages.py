"""The messages between a pytest worker and its parent."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

from tensortach.measure.loop import BlockOptions


@dataclass(frozen=True)
class SourceTree:
    """A project's files, the folder that pytest starts in, and the paths that it is given.

    The top-level modules in `names` must come from `folders`, whatever else is installed. If this
    is a copy, `original` is the user's tree, from which nothing may be imported.
    """

    root: Path
    start: Path
    paths: tuple[str, ...]
    folders: tuple[Path, ...]
    names: frozenset[str]
    original: Path | None = None


@dataclass(frozen=True)
class SessionSpec:
    """The first message to a worker."""

    tree: SourceTree
    block: BlockOptions
    scratch: Path


FileResult = tuple[Literal["skipped", "failed"], str]
"""The status of a file that gave no tests, and the reason."""


class Collection(TypedDict):
    """What pytest collected. `files` has only those that failed or were skipped."""

    names: list[str]
    files: dict[str, FileResult]
    usage_error: str | None
    deselected: int


def empty_collection() -> Collection:
    return {"names": [], "files": {}, "usage_error": None, "deselected": 0}


def result_of_file(collection: Collection, name: str) -> FileResult | None:
    """Return why the file or folder of a test gave no tests, or None if it was collected."""
    for place, result in collection["files"].items():
        folder = place.removesuffix("conftest.py").removesuffix("/")
        if folder in ("", ".", name) or name.startswith((f"{folder}::", f"{folder}/")):
            return result
    return None


Stack = tuple[tuple[str, str, int], ...]
"""The function, file and line of each frame, from the outermost."""


class StackSamples(TypedDict):
    """The seconds that some calls spent in each stack, and the time of the median call."""

    call_s: float
    seconds: dict[Stack, float]


class RoundProfile(TypedDict):
    """One call's seconds by region, and stacks sampled without and with the hook on returns."""

    regions: dict[str, float]
    stacks: StackSamples
    at_returns: StackSamples


class BenchmarkReport(TypedDict):
    """What a worker reports after a test's teardown.

    A test that `needs_reruns` passed once and then failed, so it may pass with fresh fixtures.
    `foreign_modules` has the files of the project's modules that came from outside its tree.
    """

    status: Literal["ok", "skipped", "failed"]
    reason: str | None
    group: str | None
    extra_info: dict[str, Any]
    drops_a_coroutine: bool
    needs_reruns: bool
    foreign_modules: dict[str, str]
