"""Finds the functions of a project's copy that sampled stacks lie in."""

import ast
import tokenize
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from tensortach.regression.pytest_worker.imports import PIP_TARGET
from tensortach.regression.pytest_worker.messages import Stack, StackSamples
from tensortach.results.change_in_functions import Place, Window

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Source(NamedTuple):
    """A file's path in its project, its lines, and its functions with the outer ones first."""

    name: str
    lines: list[str]
    functions: list[tuple[str, _Function]]


class SourceFunctions:
    """Reads the source under `root`. A lambda or a comprehension counts as its outer function."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._source, self._place = cache(self._read), cache(self._find)

    def window_of(self, samples: StackSamples, call_s: float) -> Window:
        """Share out the seconds of one call among the stacks, keeping the project's frames only."""
        window: dict[tuple[Place, ...], float] = defaultdict(float)
        total_s = sum(samples["seconds"].values())
        for stack, seconds in samples["seconds"].items():
            window[self._places_of(stack)] += call_s * seconds / total_s
        return window

    def code_of(self, file: str, name: str) -> list[str]:
        """Return the syntax trees of a file's functions of this name, which omit its comments."""
        source = self._source(self._root / PIP_TARGET / file) or self._source(self._root / file)
        functions = source.functions if source else []
        return [ast.dump(each) for found, each in functions if found == name]

    def _places_of(self, stack: Stack) -> tuple[Place, ...]:
        # A function that has only just been entered is seen for the work that came before it.
        found = filter(None, starmap(self._place, stack))
        return tuple(place for place, has_begun in found if has_begun)

    def _find(self, name: str, file: str, line: int) -> tuple[Place, bool] | None:
        """Return a frame's place, and whether it is past its function's header."""
        source = self._source(Path(file))
        if source is None or not 0 < line <= len(source.lines):
            return None
        text, has_begun = source.lines[line - 1].strip(), True
        for qualified, function in source.functions:
            first = min(node.lineno for node in (function, *function.decorator_list))
            if first <= line <= (function.end_lineno or line):
                name, has_begun = qualified, line >= function.body[0].lineno
        return Place(source.name, name, line, text), has_begun

    def _read(self, path: Path) -> _Source | None:
        if not path.is_relative_to(self._root) or "site-packages" in path.parts:
            return None
        try:
            with tokenize.open(path) as stream:
                text = stream.read()
            functions = list(_functions_in(ast.parse(text), ""))
        except (OSError, SyntaxError, ValueError, RecursionError):  # Such as a template's frame.
            return None
        name = path.relative_to(self._root).as_posix().removeprefix(f"{PIP_TARGET}/")
        return _Source(name, text.split("\n"), functions)


def _functions_in(node: ast.AST, prefix: str) -> Iterator[tuple[str, _Function]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            yield prefix + child.name, child
        inner = f"{prefix}{child.name}." if isinstance(child, _Function | ast.ClassDef) else prefix
        yield from _functions_in(child, inner)
