"""Runs a race: for each batch size it converts, checks, times and ranks the candidates."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tensortach.base.errors import InputError, UserError
from tensortach.data.inputs import check_batch_fits
from tensortach.measure.cpus import choose_cpus
from tensortach.measure.machine import describe_git, describe_machine, timestamp
from tensortach.measure.schedule import Outcome, Plan, Progress, Schedule
from tensortach.measure.task import MetricsRequest, Task
from tensortach.measure.task_timing import time_tasks
from tensortach.models.model import Model
from tensortach.models.samples import COPIES_NOTE
from tensortach.racing.candidates import NATIVE_RUNTIME, Candidate
from tensortach.racing.criteria import Criteria, criteria_for
from tensortach.racing.export import export
from tensortach.racing.model_converter import ModelConverter
from tensortach.racing.output_check import OutputChecker, refuse_unusable
from tensortach.racing.record import (
    add_cost,
    describe_model,
    input_notes,
    measurement_of,
    race_notes,
    traffic_notes,
)
from tensortach.racing.workload import WorkerSpec
from tensortach.report.progress import progress_on_terminal
from tensortach.results.measurement import speedup_over
from tensortach.results.record import FORMAT, VERSION, Budget, Measurement, Record, Verdict
from tensortach.results.what_to_ship import decide
from tensortach.runtimes import RUNTIMES

_ZERO_SCORE_NOTE = (
    "The reference's score is about 0, which implies no limit on its drop, so the task's own "
    "limits decide. To judge by the score, give --max-drop."
)


@dataclass(frozen=True)
class FollowUp:
    """Measurements that replace a race's timings, once it has converted and checked its candidates.

    For each batch size, `run` gets each measurement with its task, if it passed the check, and the
    verdict. It may change the verdict's recommendation, which is then the one to be exported.
    """

    run: Callable[[Sequence[tuple[Measurement, Task | None]], Verdict, Progress], None]
    device: str
    any_batch_size: bool


def run_race(
    model: Model | Mapping[str, Model],
    sizes: Sequence[int],
    threads: int,
    candidates: Sequence[Candidate],
    plan: Plan,
    metrics: MetricsRequest | None = None,
    budget: Budget | None = None,
    criteria: Criteria | None = None,
    export_to: Path | None = None,
    follow_up: FollowUp | None = None,
) -> Record:
    """Races exactly these candidates and the reference, with the caller's timing plan.

    Several models go by the names that their candidates have, and the first is the reference's.
    """
    models = model if isinstance(model, Mapping) else {"": model}
    name, first = next(iter(models.items()))
    device = metrics.device if metrics else follow_up.device if follow_up else "cpu"
    any_batch_size = follow_up is not None and follow_up.any_batch_size
    criteria = criteria or criteria_for(first, budget)
    reference = dataclasses.replace(
        _reference(first, candidates, device),
        model=name,
        threads=candidates[0].threads if candidates else None,
    )
    candidates = list(dict.fromkeys([*candidates, reference]))
    check_batch_fits(first.rows, max(sizes))
    cpus = choose_cpus(threads)
    if criteria.is_quick and metrics and metrics.idle_s is None:
        metrics = None
    record: Record = {
        "format": FORMAT,
        "version": VERSION,
        "created": timestamp(),
        "machine": describe_machine(cpus, device),
        "git": describe_git(),
        "model": describe_model(first),
        "measurements": [],
        "verdicts": [],
        "notes": [],
    }
    with progress_on_terminal() as progress:
        for position, size in enumerate(sizes):
            schedule = Schedule(plan, cpus, _part_of(progress, position, sizes))
            with tempfile.TemporaryDirectory(prefix="tensortach-") as scratch:
                folders = {name: Path(tempfile.mkdtemp(dir=scratch)) for name in models}
                converters = {
                    name: ModelConverter(each, size, threads, device, folders[name], any_batch_size)
                    for name, each in models.items()
                }
                one_size = _OneSize(converters, candidates, schedule, record["notes"])
                used = one_size.run(reference, criteria, metrics)
                rows = list(one_size.rows.values())
                verdict = decide(size, rows, used, budget, criteria.task, criteria.is_quick)
                if used and criteria.metric and "max_drop" not in verdict["limits"]:
                    record["notes"].append(_ZERO_SCORE_NOTE)
                if follow_up:
                    follow_up.run(one_size.tasks_of_rows(), verdict, schedule.progress)
                else:
                    record["notes"] += one_size.timing_notes(criteria.is_quick)
                    record["notes"] += traffic_notes(first, rows)
                if export_to:
                    folder = export_to / f"batch-{size}" if sizes[1:] else export_to
                    one_size.export(verdict, folder)
            record["measurements"] += rows
            record["verdicts"].append(verdict)
    _check_something_ran(record["measurements"], first)
    record["model"] = describe_model(first)  # Only now is it known whether shapes could be fixed.
    if len(models) > 1:
        record["model"]["name"] = " against ".join(models)
    notes = [note for each in models.values() for note in input_notes(each)]
    notes += [*record["notes"], *race_notes(record, first, reference, threads)]
    record["notes"] = list(dict.fromkeys(notes))
    return record


@dataclass
class _OneSize:
    """The race at one batch size. `converters` go by the models' names, and it adds to `notes`."""

    converters: Mapping[str, ModelConverter]
    candidates: Sequence[Candidate]
    schedule: Schedule
    notes: list[str]

    def run(
        self, preferred: Candidate, criteria: Criteria, metrics: MetricsRequest | None
    ) -> Measurement | None:
        """Fills `rows`, and returns the one that was the reference."""
        first, outcomes = self.converters[preferred.model], self._convert(metrics is not None)
        started, size = list(self._specs), first.batch_size
        tasks = [self.converters[c.model].task(self._specs[c], metrics) for c in started]
        # Candidates are compared round by round, so either all replay the samples or none does.
        has_traffic = any(task.has_traffic for task in tasks)
        tasks = [dataclasses.replace(task, has_traffic=has_traffic) for task in tasks]
        models = [self.converters[candidate.model].model for candidate in started]
        checker = OutputChecker(started, preferred, models, size, criteria)
        timed = time_tasks(self.schedule, tasks, refuse_unusable, compare=checker)
        outcomes |= zip(started, timed, strict=True)
        self.rows = {c: measurement_of(c, outcomes[c], size, first.device) for c in self.candidates}
        for index, candidate in enumerate(started):
            self.rows[candidate]["in_process"] = tasks[index].in_process
            checker.add_results(index, self.rows[candidate])
            if (found := outcomes[candidate].inspection) and found.writes_to_input:
                self.notes.append(f"On {candidate.runtime.name} {COPIES_NOTE}.")
        self.notes += checker.notes
        reference = None if checker.reference is None else self.rows[started[checker.reference]]
        for row in (row for row in self.rows.values() if row["status"] == "ok"):
            if reference and reference["status"] == "ok":
                row["speedup"] = speedup_over(row, reference)
            else:
                row["unmeasured"]["speedup"] = "the reference failed while it was being timed"
        for name, converter in self.converters.items() if metrics else ():
            rows = [r for c, r in self.rows.items() if c.model == name and r["status"] == "ok"]
            add_cost(rows, converter)
        return reference

    def tasks_of_rows(self) -> list[tuple[Measurement, Task | None]]:
        return [
            (row, self.converters[c.model].task(self._specs[c]) if row["status"] == "ok" else None)
            for c, row in self.rows.items()
        ]

    def timing_notes(self, is_quick: bool) -> list[str]:
        quick = "A quick race has one process for each candidate, and so no intervals."
        return [quick] * is_quick + [
            f"{candidate.runtime.name} was measured in the calling process, so its interval "
            f"is too narrow. It cannot be sent to a worker: {spec.why_not_picklable}."
            for candidate, spec in self._specs.items()
            if spec.why_not_picklable
        ]

    def export(self, verdict: Verdict, folder: Path) -> None:
        verdict["exported"] = None
        for candidate, row in self.rows.items():
            if row["name"] == verdict["recommended"]:
                converter, spec = self.converters[candidate.model], self._specs[candidate]
                try:
                    missing = export(converter, spec, folder)
                except UserError as error:
                    verdict["summary"] += f" It was not exported: {error}."
                else:
                    verdict["exported"] = str(folder)
                    verdict["summary"] += (
                        f" Your {missing} is code, which is not copied: pass it to load() in "
                        f"{folder / 'run.py'}, which applies the measured settings."
                        if missing
                        else f" It is in {folder}, and run.py there loads it."
                    )

    def _convert(self, counts: bool) -> dict[Candidate, Outcome]:
        """Makes each candidate's spec, and returns the outcomes of those that must be skipped."""
        self._specs: dict[Candidate, WorkerSpec] = {}
        skipped = {}
        for name, converter in self.converters.items():
            candidates = [candidate for candidate in self.candidates if candidate.model == name]
            with converter.one_worker(candidates):
                for candidate in candidates:
                    self.schedule.progress(f"preparing {candidate.name}", 0)
                    try:
                        self._specs[candidate] = converter.spec(candidate)
                    except UserError as error:
                        skipped[candidate] = Outcome("skipped", str(error))
                if counts and converter.model.native_format == "onnx":
                    with contextlib.suppress(UserError):
                        converter.count()  # The converter keeps it, and its worker has the imports.
        return skipped


def _reference(model: Model, candidates: Sequence[Candidate], device: str) -> Candidate:
    own = Candidate(RUNTIMES[NATIVE_RUNTIME[model.native_format]], "float32")
    onnx_runtime = Candidate(RUNTIMES["onnxruntime"], "float32")
    # The built-in model stands for a user's ONNX file, wherever ONNX Runtime is in the race.
    stands_in = model.is_built_in and any(c.runtime == onnx_runtime.runtime for c in candidates)
    if stands_in or not own.runtime.precisions_on(device):
        with contextlib.suppress(UserError):
            onnx_runtime.check_available(device)
            return onnx_runtime
    if own.runtime.precisions_on(device):
        own.check_available(device)
    return own


def _check_something_ran(rows: Sequence[Measurement], model: Model) -> None:
    """Raises an error with one cause for each runtime, if every candidate was skipped."""
    if any(row["status"] != "skipped" for row in rows):
        return
    reasons: dict[str, str] = {}
    for row in sorted(rows, key=lambda row: row["precision"] != "float32"):
        reasons.setdefault(row["runtime"], str(row["reason"]).rstrip(". "))
    runtimes_by_reason: dict[str, list[str]] = {}
    for runtime, reason in reasons.items():
        runtimes_by_reason.setdefault(reason, []).append(runtime)
    causes = (f"[{', '.join(names)}] {reason}." for reason, names in runtimes_by_reason.items())
    guesses = [note for note in model.notes if "made up" in note]
    raise InputError(f"no runtime can run {model.name}: {' '.join([*causes, *guesses])}")


def _part_of(progress: Progress, position: int, sizes: Sequence[int]) -> Progress:
    return lambda activity, fraction: progress(
        f"batch {sizes[position]}: {activity}", (position + fraction) / len(sizes)
    )
