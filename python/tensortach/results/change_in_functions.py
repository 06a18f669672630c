"""Which functions account for a benchmark's growth? Judged from stacks sampled on both sides."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tensortach.results import statistics
from tensortach.results.comparison import Function

_CONFIDENCE = 0.99
_LEAST_SHARE_OF_GROWTH = 0.1
_MOST_FUNCTIONS = 5


class Place(NamedTuple):
    """A line of one of the project's functions. Its `text` identifies it across the two sides."""

    file: str
    function: str
    line: int
    text: str


Window = Mapping[tuple[Place, ...], float]
"""One round's seconds per call of the benchmark, by stack. The outermost frame is first."""

IsEdited = Callable[[str, str], bool]
"""Says from a file and a function's name whether the two sides' code for it differs."""

_Key = tuple[str, str]
_Seconds = npt.NDArray[np.float64]


class _Times:
    """One side's seconds for each function, in each window."""

    def __init__(self, windows: Sequence[Window]) -> None:
        self.total: dict[_Key, _Seconds] = defaultdict(lambda: np.zeros(len(windows)))
        self.own: dict[_Key, _Seconds] = defaultdict(lambda: np.zeros(len(windows)))
        self.lines: dict[_Key, dict[Place, float]] = defaultdict(lambda: defaultdict(float))
        self.depth: dict[_Key, int] = {}
        for index, window in enumerate(windows):
            for stack, seconds in window.items():
                # A recursive function counts once, at its innermost frame.
                innermost = {(place.file, place.function): place for place in stack}
                for depth, (key, place) in enumerate(innermost.items()):
                    self.total[key][index] += seconds
                    self.lines[key][place] += seconds
                    self.depth[key] = max(depth, self.depth.get(key, 0))
                for place in stack[-1:]:
                    self.own[place.file, place.function][index] += seconds


def functions_that_grew(
    base: Sequence[Window],
    new: Sequence[Window],
    growth_s: float,
    is_edited: IsEdited,
    least_scale: float = 1.0,
) -> list[Function]:
    """Return the functions whose own time grew, and the edited ones whose whole time grew.

    The edited ones are first. If there is neither kind, the growth is spread thinly, and this is
    the deepest function whose calls hold half of it. The two sides' windows are paired by round.

    If the new side's times rest on an estimated ratio, too high an estimate makes every function
    seem to grow. So a function must grow even with those times multiplied by `least_scale`.
    """
    sampled = [pair for pair in zip(base, new, strict=True) if all(pair)]
    before, after = (_Times([pair[side] for pair in sampled]) for side in (0, 1))
    least_s = _LEAST_SHARE_OF_GROWTH * growth_s
    moved = {key[1]: key for key in before.total if key not in after.total}
    sampled_before = set(before.total)
    named: list[Function] = []
    callers: list[tuple[int, Function]] = []
    for key, total in after.total.items():
        old = key if key in sampled_before else moved.get(key[1], key)
        own_gains = after.own[key] - before.own[old]
        own_grew = _is_above(least_scale * after.own[key] - before.own[old], least_s)
        if not (own_grew or _is_above(least_scale * total - before.total[old], least_s)):
            continue
        function: Function = {
            "name": key[1],
            "file": key[0],
            "line": _line_that_grew(before.lines[old], after.lines[key]),
            "base_s": float(before.total[old].mean()),
            "new_s": float(total.mean()),
            "own_growth_s": float(own_gains.mean()) if own_grew else 0.0,
            "is_edited": is_edited(*key),
        }
        if own_grew or function["is_edited"]:
            named.append(function)
        elif function["new_s"] - function["base_s"] > growth_s / 2:
            callers.append((after.depth[key], function))
    if not named and callers:
        return [max(callers, key=lambda pair: pair[0])[1]]
    return sorted(named, key=_rank)[:_MOST_FUNCTIONS]


def with_missed_functions(
    found: Sequence[Function], at_returns: Sequence[Function]
) -> list[Function]:
    """Add the functions that grew and are seen only when they return.

    The first list charged their time to the line that ran next. So where there are such functions,
    it keeps only those that the second list confirms.
    """
    names = {(each["file"], each["name"]) for each in found}
    missed = [f for f in at_returns if f["own_growth_s"] and (f["file"], f["name"]) not in names]
    # The hook's own cost also makes a function grow, if it is called more often than before.
    most_s = max((each["own_growth_s"] for each in at_returns), default=0)
    if not any(each["own_growth_s"] == most_s for each in missed):
        return list(found)
    confirmed = {(each["file"], each["name"]) for each in at_returns}
    kept = [each for each in found if (each["file"], each["name"]) in confirmed]
    return sorted([*missed, *kept], key=_rank)[:_MOST_FUNCTIONS]


def _rank(function: Function) -> tuple[bool, float, float]:
    return not function["is_edited"], -function["own_growth_s"], function["base_s"]


def _is_above(gains_s: _Seconds, least_s: float) -> bool:
    """Whether the mean gain is above `least_s`, and its t interval over the rounds is above 0."""
    if len(gains_s) < 2 or gains_s.mean() <= least_s:
        return False
    return bool(gains_s.mean() > statistics.t_margin(gains_s.tolist(), _CONFIDENCE))


def _line_that_grew(before: Mapping[Place, float], after: Mapping[Place, float]) -> int:
    """Lines are matched by their text, since an edit above them changes their numbers."""
    gains_s: dict[str, float] = defaultdict(float)
    for side, sign in ((before, -1), (after, 1)):
        for place, seconds in side.items():
            gains_s[place.text] += sign * seconds
    return max(after, key=lambda place: (gains_s[place.text], after[place])).line
