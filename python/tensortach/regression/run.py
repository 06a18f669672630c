"""`tensortach run`: times a pytest suite in several fresh processes."""

from dataclasses import replace
from pathlib import Path

from tensortach.base.errors import InputError
from tensortach.measure.cpus import choose_cpus
from tensortach.measure.loop import BlockOptions
from tensortach.measure.machine import NO_COMMIT, describe_git, describe_machine, timestamp
from tensortach.measure.schedule import Plan, Schedule
from tensortach.regression.pytest_worker.messages import Collection
from tensortach.regression.request import UNPINNED, SuiteRequest, foreign_modules_of, notes_on_tests
from tensortach.regression.suite_timer import BenchmarkOutcome, SuiteOutcomes, SuiteTimer
from tensortach.report.progress import progress_on_terminal
from tensortach.results import statistics
from tensortach.results.measurement import add_timings, new_measurement
from tensortach.results.record import FORMAT, VERSION, Git, Labels, Measurement, SuiteRecord

# A round times one call, so that the calibration is timed next to each.
PLAN = Plan(
    processes=8,
    min_processes=5,
    budget_s=10.0,
    rounds=20,
    rounds_budget_s=0.5,
    block=BlockOptions(max_calls=1, warm_up_s=0.01, rewarm_s=0.0005),
)
MAX_CALLS = 100_000


def run_suite(
    request: SuiteRequest, root: Path, repeat: int | None, warm_up: int | None
) -> SuiteRecord:
    for flag, count, least in (("--repeat", repeat, 1), ("--warmup", warm_up, 0)):
        if count is not None and not least <= count <= MAX_CALLS:
            raise InputError(f"{flag} takes {least} to {MAX_CALLS:,}, not {count}")
    plan = PLAN if repeat is None else replace(PLAN, rounds=repeat, min_rounds=repeat)
    cpus, git = choose_cpus(request.threads), describe_git(root)
    created = timestamp()
    with progress_on_terminal() as progress:
        options = request.session_options(plan.block, warm_up)
        schedule = Schedule(plan, cpus, progress)
        timer = SuiteTimer([request.tree(root)], options, schedule, calibrates=True)
        by_tree = _time_suite(timer, request, root)
    outcomes = {name: outcome for name, (outcome,) in by_tree.items()}
    notes = [] if cpus else [UNPINNED]
    if git["reason"] and not git["reason"].startswith(NO_COMMIT):
        notes.append(f"This run is stored without a commit, since {git['reason']}.")
    notes += notes_on_tests(by_tree)
    notes += [
        f"{name} came from {file}, which is not in this tree and may be of another commit."
        for name, file in foreign_modules_of(outcomes.values()).items()
    ]
    return {
        "format": FORMAT,
        "version": VERSION,
        "created": created,
        "machine": describe_machine(cpus),
        "git": _unless_changed(git, describe_git(root)),
        "suite": {
            "paths": list(request.paths),
            "filter": request.pattern,
            "calibration_s": {name: _calibration_s(t) for name, t in outcomes.items() if t.blocks},
            "labels": {name: found for name, t in outcomes.items() if (found := _labels(t))},
        },
        "measurements": [_measurement(name, t, request.threads) for name, t in outcomes.items()],
        "notes": notes,
    }


def _time_suite(timer: SuiteTimer, request: SuiteRequest, root: Path) -> SuiteOutcomes:
    outcomes: SuiteOutcomes = {}

    def choose(collections: list[Collection]) -> SuiteOutcomes:
        outcomes.update(outcomes or _new_outcomes(request, collections[0], root))
        return outcomes

    timer.time(choose, lambda count: not any(o.status == "ok" for (o,) in outcomes.values()))
    return outcomes


def _calibration_s(outcome: BenchmarkOutcome) -> list[list[float]]:
    return [list(map(statistics.median, process)) for process in outcome.calibration.blocks]


def _new_outcomes(request: SuiteRequest, collection: Collection, root: Path) -> SuiteOutcomes:
    """Return an outcome for each chosen test, and a failed one for each broken file."""
    request.check_collected([collection], root)
    outcomes = {name: [BenchmarkOutcome()] for name in request.chosen(collection, root)}
    for name, (status, reason) in collection["files"].items():
        if status == "failed" or request.pattern is None:
            outcomes[name] = [BenchmarkOutcome(status, reason)]
    if not outcomes:
        raise request.nothing_found(collection)
    return outcomes


def _unless_changed(before: Git, after: Git) -> Git:
    """Mark a run as dirty if the tree changed while it ran, since each process imports anew."""
    return before if before == after or not before["sha"] else {**before, "dirty": True}


def _labels(outcome: BenchmarkOutcome) -> Labels | None:
    report = outcome.report
    if report and (report["group"] or report["extra_info"]):
        return {"group": report["group"], "extra_info": report["extra_info"]}
    return None


def _measurement(name: str, outcome: BenchmarkOutcome, threads: int) -> Measurement:
    row = new_measurement(name, "pytest", "unknown", 1)
    row["status"], row["reason"], row["threads"] = outcome.status, outcome.reason, threads
    row["unmeasured"] |= dict.fromkeys(("runtime_version", "speedup", "error"), "it is a test")
    if outcome.status == "ok":
        add_timings(row, outcome.blocks)
    return row
