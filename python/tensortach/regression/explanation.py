"""Profiles the slower benchmarks, in further processes where that cannot affect a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from tensortach.regression.source_functions import SourceFunctions
from tensortach.regression.suite_timer import BenchmarkOutcome, SuiteOutcomes, SuiteTimer
from tensortach.results.change_in_functions import functions_that_grew, with_missed_functions
from tensortach.results.change_in_paired_runs import regions_that_grew
from tensortach.results.comparison import Change, Function

_MOST_PAIRS, _ROUNDS, _ROUNDS_BUDGET_S = 4, 8, 12.0
# How long each side is sampled in a round. The longest is shared out above 10 benchmarks.
_SHORTEST_WINDOW_S, _LONGEST_WINDOW_S = 0.06, 0.25
# The sampler follows the kernel's timer, which usually ticks this often.
_SAMPLES_PER_S = 250


def explain_slowdowns(
    timer: SuiteTimer, outcomes: SuiteOutcomes, changes: Mapping[str, Change], threshold: float
) -> None:
    """Add the functions and the regions that grew to each change that is "slower".

    A benchmark gets more pairs of processes until its functions account for half of its growth.
    """
    slower = {name: change for name, change in changes.items() if change["verdict"] == "slower"}
    unexplained = {n: [BenchmarkOutcome(is_rerun=o.is_rerun) for o in outcomes[n]] for n in slower}
    sources = [SourceFunctions(tree.root) for tree in timer.trees] if slower else []

    def is_done(pairs: int) -> bool:
        for name, sides in list(unexplained.items()):
            if _explain(slower[name], sides, sources, threshold):
                del unexplained[name]
        return not unexplained

    if slower:
        windows_s = {name: _window_s(change, len(slower)) for name, change in slower.items()}
        timer = timer.with_processes(_MOST_PAIRS, rounds=_ROUNDS, rounds_budget_s=_ROUNDS_BUDGET_S)
        replace(timer, sampling_s=windows_s).time(lambda collections: unexplained, is_done)
    for change in slower.values():
        if not (change.get("functions") or change["regions"] or change["reason"]):
            change["reason"] = "no Python function of the project stood out as the cause"


def _window_s(change: Change, benchmarks: int) -> float:
    """Return a round's sampling time. One pair's should put the growth at 5 standard errors."""
    share_of_growth = 1 - 1 / (change["ratio"] or 2)
    needed_s = (3.5 / share_of_growth) ** 2 / _SAMPLES_PER_S / _ROUNDS
    return max(min(needed_s, _LONGEST_WINDOW_S * min(1, 10 / benchmarks)), _SHORTEST_WINDOW_S)


def _explain(
    change: Change,
    sides: Sequence[BenchmarkOutcome],
    sources: Sequence[SourceFunctions],
    threshold: float,
) -> bool:
    """Write what the rounds so far show into `change`, and return whether that is enough."""
    if failure := sides[0].reason or sides[1].reason:
        change["reason"] = f"it could not be profiled: {failure}"
        return True
    times_s = change["base_s"] or 0, change["new_s"] or 0
    least_scale = (change["low"] or 1) / (change["ratio"] or 1)
    growth_s = least_scale * times_s[1] - times_s[0]  # The least that the verdict allows.
    before, after = ([profile["regions"] for profile in side.profiles] for side in sides)
    if any(after):
        change["regions"] = regions_that_grew(before, after, growth_s, threshold)

    def is_edited(file: str, name: str) -> bool:
        return sources[0].code_of(file, name) != sources[1].code_of(file, name)

    def grown(kind: Literal["stacks", "at_returns"]) -> list[Function]:
        # Shares of the verdict's times do not drift with the machine. The hook changes a call's
        # time, so the samples taken with it are shares of their own calls.
        base, new = (
            [
                source.window_of(p[kind], call_s if kind == "stacks" else p[kind]["call_s"])
                for p in side.profiles
            ]
            for side, source, call_s in zip(sides, sources, times_s, strict=True)
        )
        scale = least_scale if kind == "stacks" else 1.0
        return functions_that_grew(base, new, growth_s, is_edited, scale)

    change["functions"] = found = with_missed_functions(grown("stacks"), grown("at_returns"))
    whole_gains_s = (each["new_s"] - each["base_s"] for each in found)
    return max([sum(each["own_growth_s"] for each in found), *whole_gains_s]) > growth_s / 2
