"""`tensortach run`: a pytest suite, timed in several fresh processes."""

from dataclasses import replace
from pathlib import Path

from tensortach.base.errors import InputError
from tensortach.measure.cpus import choose_cpus
from tensortach.measure.loop import Pace
from tensortach.measure.machine import describe_git, describe_machine, timestamp
from tensortach.measure.schedule import Plan, Schedule
from tensortach.measure.suite.heats import Heats, Trial, Trials
from tensortach.measure.suite.orders import Listing
from tensortach.regression.suite import (
    UNPINNED,
    Request,
    check_accepted,
    notes_on_reruns,
    strays_of,
)
from tensortach.report.progress import progress_on_terminal
from tensortach.results.measurement import add_timings, new_measurement
from tensortach.results.record import FORMAT, VERSION, Git, Labels, Measurement, SuiteRecord

# A round gives one sample, so that the calibration is timed beside each.
PLAN = Plan(
    heats=8,
    min_heats=5,
    budget_s=10.0,
    rounds=20,
    rounds_budget_s=0.5,
    pace=Pace(max_calls=1, warm_up_s=0.01, rewarm_s=0.0005),
)
MAX_CALLS = 100_000


def run_suite(request: Request, root: Path, repeat: int | None, warm_up: int | None) -> SuiteRecord:
    for flag, count, least in (("--repeat", repeat, 1), ("--warmup", warm_up, 0)):
        if count is not None and not least <= count <= MAX_CALLS:
            raise InputError(f"{flag} takes {least} to {MAX_CALLS:,}, not {count}")
    plan = PLAN if repeat is None else replace(PLAN, rounds=repeat, min_rounds=repeat)
    cpus, git = choose_cpus(request.threads), describe_git(root)
    created = timestamp()
    with progress_on_terminal() as progress:
        schedule = Schedule(plan, cpus, progress)
        heats = Heats([request.tree(root)], request.terms(plan.pace, warm_up), schedule)
        by_tree = _run_heats(heats, schedule, request, root)
    trials = {name: trial for name, (trial,) in by_tree.items()}
    notes = [] if cpus else [UNPINNED]
    notes += notes_on_reruns(by_tree)
    notes += [
        f"{name} came from {file}, which is not in this tree and may be of another commit."
        for name, file in strays_of(trials.values()).items()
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
            "calibration_s": {name: t.calibration_s for name, t in trials.items() if t.blocks},
            "labels": {name: found for name, t in trials.items() if (found := _labels(t))},
        },
        "measurements": [_measurement(name, t, request.threads) for name, t in trials.items()],
        "notes": notes,
    }


def _run_heats(heats: Heats, schedule: Schedule, request: Request, root: Path) -> Trials:
    plan, trials = schedule.plan, Trials()
    for number in schedule.within_budget(plan.min_heats, plan.heats, plan.budget_s):
        activity = f"process {number + 1}"
        schedule.progress(activity, number / plan.heats)
        with heats.fresh_processes() as (listing,):
            trials = trials or _new_trials(request, listing, root)
            heats.run(trials, activity, (number, plan.heats), calibrates=True)
        if not any(trial.status == "ok" for (trial,) in trials.values()):
            break
    return trials


def _new_trials(request: Request, listing: Listing, root: Path) -> Trials:
    """A file that cannot be imported is a failed benchmark."""
    check_accepted(listing)
    request.check_node_ids([listing], root)
    trials = {name: [Trial()] for name in request.chosen(listing, root)}
    for name, ending in listing["files"].items():
        if ending["status"] == "failed" or request.pattern is None:
            trials[name] = [Trial(ending["status"], ending["reason"])]
    if not trials:
        raise request.nothing_found(listing)
    return trials


def _unless_changed(before: Git, after: Git) -> Git:
    """Each process imports the tree as it then is."""
    return before if before == after or not before["sha"] else {**before, "dirty": True}


def _labels(trial: Trial) -> Labels | None:
    said = trial.epilogue
    if said and (said["group"] or said["extra_info"]):
        return {"group": said["group"], "extra_info": said["extra_info"]}
    return None


def _measurement(name: str, trial: Trial, threads: int) -> Measurement:
    row = new_measurement(name, "pytest", "unknown", 1)
    row["status"], row["reason"], row["threads"] = trial.status, trial.reason, threads
    row["unmeasured"] |= dict.fromkeys(("runtime_version", "speedup", "error"), "it is a test")
    if trial.status == "ok":
        add_timings(row, trial.blocks)
    return row
