"""Handles regions that overlap in time without nesting. Both recorders use this module."""

import dis
from collections.abc import Iterable, Sequence
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import FrameType
from typing import Any

from tensortach.backend.recording.protocol import PathTally
from tensortach.backend.recording.pure_tree import Path, Tree

_SUSPENDS = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
_WITH_OPCODES = {dis.opmap[name] for name in ("SETUP_WITH", "BEFORE_WITH") if name in dis.opmap}


def block_may_overlap(caller: FrameType | None) -> bool:
    """Say whether other regions can start or end inside the one that `caller` is entering.

    A `with` statement nests unless its own function can be suspended. A helper such as ExitStack
    returns with the region still open, so there every function on the stack counts.
    """
    if caller and caller.f_code.co_code[caller.f_lasti] in _WITH_OPCODES:
        return bool(caller.f_code.co_flags & _SUSPENDS)
    while caller and not caller.f_code.co_flags & _SUSPENDS:
        caller = caller.f_back
    return caller is not None


def merge_overlapping(rows: Iterable[tuple[Sequence[Any], bool]]) -> list[PathTally]:
    """Turn a recorder's paths into tallies, counting overlapping calls as siblings.

    A call that starts inside a region of the same name is first recorded as recursion. Once one
    outlives the region around it, the recorder flags the outer path and records later calls there.
    This moves the calls and children from before that moment to the flagged path too.
    """
    flagged = [(PathTally(*fields), overlaps) for fields, overlaps in rows]
    if not any(overlaps for _, overlaps in flagged):
        return [tally for tally, _ in flagged]
    tree = Tree(kernels=False, trace_events=0)
    # For each depth: the merged path, and the flagged paths at or above it, by name.
    ancestors: list[tuple[Path, dict[str, Path]]] = [(tree.root, {})]
    for tally, overlaps in flagged:
        parent, targets = ancestors[tally.depth]
        path = targets.get(tally.name) or tree.child(parent, tally.name)
        path.add_tally(tally)
        ancestors[tally.depth + 1 :] = [
            (path, targets | {tally.name: path} if overlaps else targets)
        ]
    return [tally for tally, _ in tree.paths()]
