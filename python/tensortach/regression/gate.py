"""`tensortach gate`: a base commit and the working tree, timed in server."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tensortach.base import git
from tensortach.base.errors import InputError
from tensortach.measure.cpus import choose_cpus
from tensortach.measure.machine import describe_git, describe_machine, timestamp
from tensortach.measure.schedule import Plan, Schedule
from tensortach.regression.checkouts import Checkouts
from tensortach.regression.pytest_worker.messages import Collection, SourceTree, result_of_file
from tensortach.regression.request import (
    UNPINNED,
    SuiteRequest,
    check_accepted,
    foreign_modules_of,
    notes_on_reruns,
    some,
)
from tensortach.regression.suite_timer import BenchmarkOutcome, SuiteOutcomes, SuiteTimer
from tensortach.report.progress import progress_on_terminal
from tensortach.results import change_in_paired_runs as paired
from tensortach.results import comparison
from tensortach.results.comparison import Change, Comparison, State

PLAN = Plan(rounds=15, rounds_budget_s=1.0)

_PROFILED_HEATS = 2


def gate(request: SuiteRequest, revision: str, threshold: float, setup: str | None) -> Comparison:
    root = request.root(needs_git=True)
    sha, cpus = git.resolve(revision, root), choose_cpus(request.threads)
    created = timestamp()
    machine = describe_machine(cpus)
    result = comparison.new_comparison(
        {
            "name": revision,
            "created": created,
            "git": {"sha": sha, "dirty": False, "reason": None},
            "machine": machine,
        },
        {"name": "working tree", "created": created, "git": describe_git(root), "machine": machine},
        threshold,
        paired.SUITE_CONFIDENCE,
    )
    notes = result["notes"] = [] if cpus else [UNPINNED]
    with tempfile.TemporaryDirectory(prefix="tensortach-", ignore_cleanup_errors=True) as scratch:
        try:
            copies = _prepare(request, root, sha, Path(scratch).resolve(), setup, notes)
        except OSError as error:
            raise InputError(f"cannot copy the project: {error}") from error
        with progress_on_terminal() as progress:
            schedule = Schedule(PLAN, cpus, progress)
            result["benchmarks"] = _compare(request, root, copies, schedule, threshold, notes)
    if not any(change["low"] for change in result["benchmarks"]):
        result["confidence"] = None
        notes.append("No benchmark was timed on both sides.")
    return result


def time_until_decided(
    timer: SuiteTimer, outcomes: SuiteOutcomes, threshold: float
) -> dict[str, Change]:
    """Add pairs of processes for the benchmarks that run on both sides and are still undecided."""
    changes: dict[str, Change] = {}
    undecided, analyses = dict(outcomes), paired.analyses(len(outcomes))

    def is_done(pairs: int) -> bool:
        _refuse_strays(undecided)
        for name, (base, new) in list(undecided.items()):
            if not _both_ran([base, new]):
                changes.pop(name, None)
                del undecided[name]
            elif pairs in analyses:
                changes[name] = paired.judge(
                    name, base.blocks, new.blocks, threshold, len(outcomes)
                )
                if changes[name]["verdict"] != "inconclusive":
                    del undecided[name]
        return not undecided

    if undecided:
        _with_processes(timer, analyses[-1]).time(lambda collections: undecided, is_done)
    return changes


def _with_processes(timer: SuiteTimer, count: int) -> SuiteTimer:
    plan = replace(timer.schedule.plan, processes=count, min_processes=count)
    return replace(timer, schedule=replace(timer.schedule, plan=plan))


def _prepare(
    request: SuiteRequest, root: Path, sha: str, scratch: Path, setup: str | None, notes: list[str]
) -> Checkouts:
    copies = Checkouts(root, sha, scratch)
    start = request.tree(root).start.relative_to(root)
    for copy in (copies.base, copies.head):
        (copy / start).mkdir(parents=True, exist_ok=True)
    if setup is not None:
        copies.set_up(setup, start)
    loan = copies.share_ignored_files()
    if loan.code:
        notes.append(f"The base ran with your {some(loan.code)}, which git ignores.")
    if loan.left_out and setup is None:
        notes.append(f"Neither side has the built {some(loan.left_out)}: --setup builds each side.")
    if loan.linked:
        notes.append(f"Too large to copy, so both sides used your own {some(loan.linked)}.")
    return copies


def _compare(
    request: SuiteRequest,
    root: Path,
    copies: Checkouts,
    schedule: Schedule,
    threshold: float,
    notes: list[str],
) -> list[Change]:
    terms, trees = request.session_options(schedule.plan.block), _trees(request, root, copies)
    if not trees[1].paths:
        raise InputError(f"no benchmarks found: git ignores {' '.join(request.paths)}")
    # The base's own benchmark files tell what has vanished. From then on it has the new ones.
    schedule.progress("collecting", 0)
    found = SuiteTimer([tree for tree in trees if tree.paths], terms, schedule).collect()
    *before, now = found
    check_accepted(now)
    request.check_node_ids(found, root)
    names = request.chosen(now, root)
    former_names = request.chosen(before[0], root) if before else []
    broken = [name for name, ending in now["files"].items() if ending["status"] == "failed"]
    if not (names or former_names or broken):
        raise request.nothing_found(now)
    if helpers := copies.share_benchmarks(names):
        notes.append(f"The base ran with the working tree's {some(helpers)}.")
    heats = SuiteTimer(_trees(request, root, copies), terms, schedule)
    outcomes = {name: [BenchmarkOutcome(), BenchmarkOutcome()] for name in names}
    settled = time_until_decided(heats, outcomes, threshold)
    _add_regions(heats, outcomes, settled, threshold)
    notes += notes_on_reruns(outcomes)
    changes = [settled.get(name) or _one_sided(name, *sides) for name, sides in outcomes.items()]
    if skipped := changes.count(None):
        notes.append(f"Skipped, and timed on neither side: {skipped}.")
    lost = [name for name in former_names if name not in outcomes]
    lost += [file for file in broken if not any(name.startswith(f"{file}::") for name in lost)]
    return list(filter(None, [*changes, *(_lost(name, now) for name in lost)]))


def _trees(request: SuiteRequest, root: Path, copies: Checkouts) -> list[SourceTree]:
    """A package that only one side has must not reach the other from an installed copy."""
    trees = [request.tree(root, copy) for copy in (copies.base, copies.head)]
    return [replace(tree, names=trees[0].names | trees[1].names) for tree in trees]


def _both_ran(sides: Sequence[BenchmarkOutcome]) -> bool:
    return all(outcome.status == "ok" for outcome in sides)


def _refuse_strays(outcomes: SuiteOutcomes) -> None:
    for name, file in foreign_modules_of(
        outcome for sides in outcomes.values() for outcome in sides
    ).items():
        raise InputError(
            f"{name} was imported from {file}, not from the commit being timed: "
            "if it is compiled, --setup must build it"
        )


def _add_regions(
    heats: SuiteTimer, outcomes: SuiteOutcomes, changes: dict[str, Change], threshold: float
) -> None:
    """In heats of their own, so that reading the profilers disturbs no verdict."""
    profiled = {
        name: [BenchmarkOutcome(), BenchmarkOutcome()]
        for name, change in changes.items()
        if change["verdict"] == "slower"
        if (said := outcomes[name][1].report) and said["uses_tensortach"]
    }
    if profiled:
        _with_processes(replace(heats, profiles=True), _PROFILED_HEATS).time(lambda _: profiled)
    for name, (base, new) in profiled.items():
        change = changes[name]
        if _both_ran([base, new]) and any(new.regions) and change["base_s"] and change["ratio"]:
            growth_s = change["base_s"] * (change["ratio"] - 1)
            grown = paired.regions_that_grew(base.regions, new.regions, growth_s, threshold)
            change["regions"] = grown


def _one_sided(name: str, base: BenchmarkOutcome, new: BenchmarkOutcome) -> Change | None:
    found = comparison.verdict_of_absence((base.status, base.reason), (new.status, new.reason))
    times = paired.median_of(base.blocks), paired.median_of(new.blocks)
    return found and comparison.new_change(name, *times, *found)


def _lost(name: str, now: Collection) -> Change | None:
    ending = result_of_file(now, name)
    state: State | None = (ending["status"], ending["reason"]) if ending else None
    found = comparison.verdict_of_absence(("ok", None), state)
    return found and comparison.new_change(name, None, None, *found)
