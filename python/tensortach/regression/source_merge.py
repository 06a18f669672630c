"""Builds the base's version of a changed benchmark file: new benchmarks on the base's own code.

A file can hold both. Tests, fixtures and hooks are benchmarks. Every other function and class is
code under test, and so are the imports and constants that it uses.
"""

import ast
from collections.abc import Collection, Iterable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
# The set-up functions of pytest and unittest, in lower case and without underscores.
_SET_UPS = {
    f"{prefix}{verb}{scope}"
    for prefix in ("", "async")
    for verb in ("setup", "teardown")
    for scope in ("", "module", "class", "method", "function")
}

ALL = "*"
"""In `Merged.edited`, stands for a change that can affect any benchmark."""


class Merged(NamedTuple):
    """`own` names the changed code that the base keeps, and `edited` the tests that it does not."""

    source: bytes
    own: list[str]
    edited: set[str]


def merge(base_source: bytes, new_source: bytes, tests: Collection[str]) -> Merged:
    """Merge two versions of a file. `tests` has the names that pytest collects."""
    try:
        base, new = ast.parse(base_source).body, ast.parse(new_source).body
    except (SyntaxError, ValueError, RecursionError):
        return Merged(new_source, [], {ALL})
    as_given, unchanged = ast.dump(ast.Module(new, [])), set(map(ast.dump, _smallest_parts(new)))
    methods = _keep_base_methods(base, new, tests)
    kept = _code_under_test(base, methods, tests)
    own = [s for s in _smallest_parts([*kept, *methods]) if ast.dump(s) not in unchanged]
    merged = ast.Module(_interleaved(base, new, kept), [])
    source = new_source if ast.dump(merged) == as_given else ast.unparse(merged).encode()
    return Merged(source, sorted(_bound(own)), _edited(base, merged.body, tests))


def _is_benchmark(statement: ast.stmt, tests: Collection[str]) -> bool:
    """Return whether a statement is, or contains, a test, a fixture or a hook."""
    if isinstance(statement, _FUNCTIONS):
        name, decorators = statement.name, " ".join(map(ast.unparse, statement.decorator_list))
        is_set_up = name.lower().replace("_", "") in _SET_UPS and name != "setup"
        is_pytests = name.startswith(("test", "pytest_")) or "fixture" in decorators
        return name in tests or is_pytests or is_set_up
    inner = (node for node in ast.walk(statement) if isinstance(node, _FUNCTIONS))
    return getattr(statement, "name", None) in tests or any(_is_benchmark(f, tests) for f in inner)


def _keep_base_methods(
    base: list[ast.stmt], new: list[ast.stmt], tests: Collection[str]
) -> list[ast.stmt]:
    """Put the base's plain methods into the new test classes, and return those methods."""
    classes = {s.name: s for s in new if isinstance(s, ast.ClassDef) and _is_benchmark(s, tests)}
    methods: list[ast.stmt] = []
    for old in base:
        if isinstance(old, ast.ClassDef) and (ours := classes.get(old.name)):
            plain = [
                s for s in old.body if isinstance(s, _FUNCTIONS) and not _is_benchmark(s, tests)
            ]
            ours.body = _interleaved(old.body, ours.body, plain)
            methods += plain
    return methods


def _code_under_test(
    base: list[ast.stmt], methods: list[ast.stmt], tests: Collection[str]
) -> list[ast.stmt]:
    """Return the statements that define plain functions and classes, or that those depend on."""
    others = [statement for statement in base if not _is_benchmark(statement, tests)]
    found = [
        s for s in others if any(isinstance(n, (*_DEFINITIONS, ast.Lambda)) for n in ast.walk(s))
    ]
    kept: list[ast.stmt] = []
    used = _used(methods)
    while True:
        kept += found
        used |= _used(found)
        others = [statement for statement in others if statement not in found]
        if not (found := [statement for statement in others if _bound([statement]) & used]):
            return kept


def _interleaved(
    base: list[ast.stmt], new: list[ast.stmt], kept: Collection[ast.stmt]
) -> list[ast.stmt]:
    """Return `new`, with the `kept` statements of `base` in place of their new versions."""
    names, body = _bound(kept), []
    matcher = SequenceMatcher(None, [*map(ast.dump, base)], [*map(ast.dump, new)], autojunk=False)
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        if kind == "equal":
            body += new[new_start:new_end]
        else:
            body += [statement for statement in base[start:end] if statement in kept]
            body += [s for s in new[new_start:new_end] if not set() < _bound([s]) <= names]
    return sorted(body, key=lambda statement: getattr(statement, "module", "") != "__future__")


def _edited(base: list[ast.stmt], merged: list[ast.stmt], tests: Collection[str]) -> set[str]:
    """Return the tests of the base that the merged file changes. Added definitions change none."""
    before, after = ({ast.dump(s): s for s in _smallest_parts(side)} for side in (base, merged))
    known = _bound(before.values())
    changed = [statement for dump, statement in before.items() if dump not in after]
    changed += [
        statement
        for dump, statement in after.items()
        if dump not in before
        if not (names := _bound([statement])) or names & known or "autouse" in dump
    ]
    edited = {s.name if isinstance(s, _FUNCTIONS) and s.name in tests else ALL for s in changed}
    attributes = {n.attr for s in merged for n in ast.walk(s) if isinstance(n, ast.Attribute)}
    return edited | {ALL} if edited & (_used(merged) | attributes) else edited


def _smallest_parts(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Split classes into a header and members, and imports into single names. Skip docstrings."""
    for statement in body:
        if isinstance(statement, ast.ClassDef):
            yield ast.ClassDef(**{**vars(statement), "body": []})
            yield from _smallest_parts(statement.body)
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            yield from (
                type(statement)(**{**vars(statement), "names": [n]}) for n in statement.names
            )
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            yield statement


def _bound(statements: Iterable[ast.stmt]) -> set[str]:
    """Return the names that these statements define."""
    names = set()
    for statement in statements:
        for node in [statement] if isinstance(statement, _DEFINITIONS) else ast.walk(statement):
            if isinstance(node, _DEFINITIONS):
                names.add(node.name)
            elif isinstance(node, ast.alias):
                names.add(node.asname or node.name.partition(".")[0])
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
    return names


def _used(statements: Iterable[ast.stmt]) -> set[str]:
    """Return the names that these statements read, other than their functions' arguments."""
    names = set()
    for nodes in (list(ast.walk(statement)) for statement in statements):
        read = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
        names |= read - {node.arg for node in nodes if isinstance(node, ast.arg)}
    return names
