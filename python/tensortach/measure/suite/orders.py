"""What a suite's worker is told, and what it tells."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

from tensortach.measure.loop import Pace


@dataclass(frozen=True)
class Tree:
    """A project's files, and where in them pytest is started.

    The top-level modules in `names` must come from `folders`, whatever else is installed. A copy
    of the user's tree has an `original`, from which nothing may be imported.
    """

    root: Path
    start: Path
    paths: tuple[str, ...]
    folders: tuple[Path, ...]
    names: frozenset[str]
    original: Path | None = None


@dataclass(frozen=True)
class Orders:
    tree: Tree
    pace: Pace
    scratch: Path


class Ending(TypedDict):
    """How a test ended, or why a file gave no tests."""

    status: Literal["ok", "skipped", "failed"]
    reason: str | None


class Listing(TypedDict):
    """`refusal` is pytest's, of its arguments or its configuration."""

    names: list[str]
    files: dict[str, Ending]
    refusal: str | None
    deselected: int


def empty_listing() -> Listing:
    return {"names": [], "files": {}, "refusal": None, "deselected": 0}


class Epilogue(Ending):
    """`strays` has the files of the project's modules that came from outside its tree.

    A test that `needs_reruns` passed once and then failed, and may pass with fresh fixtures.
    """

    group: str | None
    extra_info: dict[str, Any]
    uses_tensortach: bool
    needs_reruns: bool
    strays: dict[str, str]
