"""Times benchmarks on the base and on the working tree, in pairs of processes, until decided."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from tensortach.base.errors import InputError
from tensortach.regression.explanation import explain_slowdowns
from tensortach.regression.request import foreign_modules_of
from tensortach.regression.suite_timer import BenchmarkOutcome, SuiteOutcomes, SuiteTimer
from tensortach.results import change_in_paired_runs as paired
from tensortach.results import comparison
from tensortach.results.comparison import Change

StopRule = Callable[[Change], bool]
"""Says after an interim analysis whether a benchmark needs no more pairs."""


def time_and_judge(
    timer: SuiteTimer,
    names: Iterable[str],
    threshold: float,
    suite_size: int,
    stop_rule: StopRule | None,
) -> tuple[dict[str, Change | None], SuiteOutcomes]:
    """Return each benchmark's change, or None if both sides skip it, and what was measured.

    With no `stop_rule`, each is timed until it has a verdict, and slowdowns are explained.
    """
    outcomes = {name: [BenchmarkOutcome(), BenchmarkOutcome()] for name in names}
    timed = time_until_decided(timer, outcomes, threshold, suite_size, stop_rule)
    if stop_rule is None:
        explain_slowdowns(timer, outcomes, timed, threshold)
    changes = {
        name: timed.get(name) or _one_sided(name, *sides) for name, sides in outcomes.items()
    }
    for name in _failed_by_chance(timer, outcomes):
        reason = f"it failed next to the base, and then passed alone: {outcomes[name][1].reason}"
        changes[name] = comparison.new_change(name, None, None, "inconclusive", reason)
    return changes, outcomes


def time_until_decided(
    timer: SuiteTimer,
    outcomes: SuiteOutcomes,
    threshold: float,
    suite_size: int,
    stop_rule: StopRule | None = None,
) -> dict[str, Change]:
    """Add pairs of processes for the benchmarks that run on both sides and are still undecided."""
    changes: dict[str, Change] = {}
    undecided, analyses = dict(outcomes), paired.analyses(suite_size)

    def is_done(pairs: int) -> bool:
        _refuse_foreign_modules(undecided)
        for name, (base, new) in list(undecided.items()):
            if (base.status, new.status) != ("ok", "ok"):
                changes.pop(name, None)
                del undecided[name]
            elif pairs in analyses:
                changes[name] = paired.judge(name, base.blocks, new.blocks, threshold, suite_size)
                if (stop_rule or paired.has_verdict)(changes[name]):
                    del undecided[name]
        return not undecided

    if undecided:
        timer.with_processes(analyses[-1]).time(lambda collections: undecided, is_done)
    return changes


def _refuse_foreign_modules(outcomes: SuiteOutcomes) -> None:
    for name, file in foreign_modules_of(o for sides in outcomes.values() for o in sides).items():
        raise InputError(
            f"{name} was imported from {file}, not from the commit being timed: "
            "if it is compiled, --setup must build it"
        )


def _failed_by_chance(timer: SuiteTimer, outcomes: SuiteOutcomes) -> list[str]:
    """Run the new failures once more without the base, which may have held a port or a lock."""
    again = {
        name: [BenchmarkOutcome(is_rerun=new.is_rerun)]
        for name, (base, new) in outcomes.items()
        if (base.status, new.status) == ("ok", "failed")
    }
    if again:
        replace(timer, trees=timer.trees[1:]).with_processes(1).time(lambda collections: again)
    return [name for name, (outcome,) in again.items() if outcome.status == "ok"]


def _one_sided(name: str, base: BenchmarkOutcome, new: BenchmarkOutcome) -> Change | None:
    found = comparison.verdict_of_absence((base.status, base.reason), (new.status, new.reason))
    times = paired.median_of(base.blocks), paired.median_of(new.blocks)
    return found and comparison.new_change(name, *times, *found)
