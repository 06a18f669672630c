"""`tensortach gate MODEL`: compares a model file with its version in a commit.

The two versions run as a race's candidates do, and their times go through the gate's test.
"""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tensortach.base.errors import InputError, UserError
from tensortach.data.inputs import check_batch_fits
from tensortach.measure.cpus import choose_cpus
from tensortach.measure.schedule import Outcome, Plan, Schedule
from tensortach.measure.task import MetricsRequest, TaskError
from tensortach.measure.task_timing import time_tasks
from tensortach.models.model import Model
from tensortach.racing.arguments import checked_batch_sizes, checked_threads
from tensortach.racing.candidates import NATIVE_RUNTIME, Candidate, choose_candidates
from tensortach.racing.criteria import Criteria
from tensortach.racing.model_converter import ModelConverter
from tensortach.racing.output_check import OutputChecker, Run, refuse_unusable
from tensortach.racing.output_reading import Runs
from tensortach.racing.record import input_notes, measurement_of
from tensortach.racing.workload import Chunk
from tensortach.regression.checkouts import scratch_folder
from tensortach.regression.gate import WORKING_TREE, Version, empty_comparison
from tensortach.regression.model_versions import ModelVersions, size_of_model
from tensortach.report.progress import progress_on_terminal
from tensortach.results import change_in_models as checks
from tensortach.results import change_in_paired_runs as paired
from tensortach.results import comparison
from tensortach.results.comparison import Change, Check, Comparison, State
from tensortach.results.record import Measurement

PLAN = Plan(rounds=15, rounds_budget_s=1.0)


@dataclass(frozen=True)
class ModelRequest:
    """How to run both versions. `load` takes a file, and applies the options for its inputs."""

    path: str
    load: Callable[[str], Model]
    runtime: str | None
    precision: str
    batch_size: int | None
    threads: int
    max_drift: float


def gate_model(
    request: ModelRequest, revision: str, threshold: float, setup: str | None
) -> Comparison:
    versions, cpus = ModelVersions(request.path), choose_cpus(checked_threads(request.threads))
    base = Version.of(revision, versions.root)
    result = empty_comparison(base, WORKING_TREE, versions.root, threshold, cpus)
    with scratch_folder() as scratch, progress_on_terminal() as progress:
        try:
            files = versions.files(str(base.sha), setup, scratch)
            pair = _Pair(request, versions.name, files, threshold)
            change, result["checks"] = pair.measure(Schedule(PLAN, cpus, progress), scratch)
        except UserError as error:
            raise InputError(_without_scratch(str(error), scratch, revision)) from error
    if change["reason"]:
        change["reason"] = _without_scratch(change["reason"], scratch, revision)
    result["benchmarks"] = [change]
    result["notes"] += dict.fromkeys(pair.notes)
    if not change["low"]:
        result["confidence"] = None
    return result


def _without_scratch(text: str, scratch: Path, revision: str) -> str:
    """Name a temporary copy's file as git would."""
    base, head = (f"{scratch / side}{os.sep}" for side in ("base", "head"))
    return text.replace(base, f"{revision}:").replace(head, "")


def _state(side: Outcome | None) -> State | None:
    """A model that its runtime skips has failed, unlike a test that skips itself."""
    return None if side is None else ("ok" if side.status == "ok" else "failed", side.reason)


class _Pair:
    """The two versions of a model. In each collection, 0 is the base's and 1 is the new one."""

    def __init__(
        self, request: ModelRequest, name: str, files: Sequence[Path | None], threshold: float
    ) -> None:
        self._request, self._name, self._threshold = request, name, threshold
        self._models: dict[int, Model] = {}
        self._outcomes: dict[int, Outcome] = {}
        self._sizes: dict[int, int] = {}
        for side, file in enumerate(files):
            try:
                if file:
                    self._models[side] = request.load(str(file))
                    self._sizes[side] = size_of_model(file)
            except InputError as error:
                if not self._models:  # Nothing shows that the options are right.
                    raise
                self._outcomes[side] = Outcome("failed", str(error))
        first = next(iter(self._models.values()))
        runtime = request.runtime or NATIVE_RUNTIME[first.native_format]
        (self._candidate,) = choose_candidates([runtime], [request.precision])
        self._candidate.check_available()
        given = first.batch_size if request.batch_size is None else request.batch_size
        (self._batch_size,) = checked_batch_sizes(given)
        check_batch_fits(first.rows, self._batch_size)
        self.notes = [f"Run on {self._candidate.name}, at batch {self._batch_size}."]
        self._mismatch = self._share_inputs() if len(self._models) == 2 else None
        # The checker takes the first float32 candidate as its reference, and so takes the base.
        reference = Candidate(self._candidate.runtime, "float32")
        self._checker = OutputChecker(
            [reference] * 2, reference, [*self._models.values()], self._batch_size, Criteria()
        )

    def measure(self, schedule: Schedule, scratch: Path) -> tuple[Change, list[Check]]:
        tasks = {}
        for side, model in self._models.items():
            (folder := scratch / f"side{side}").mkdir()
            converter = ModelConverter(
                model, self._batch_size, self._request.threads, "cpu", folder
            )
            try:
                tasks[side] = converter.task(converter.spec(self._candidate), MetricsRequest())
            except UserError as error:
                self._outcomes[side] = Outcome("skipped", str(error))
        schedule = schedule.with_processes(paired.analyses(1)[-1])
        outcomes = time_tasks(
            schedule, [*tasks.values()], refuse_unusable, self._is_decided, self._compare_outputs
        )
        self._outcomes |= zip(tasks, outcomes, strict=True)
        for model in self._models.values():
            self.notes += input_notes(model)
        change = self._change()
        return change, self._checks() if change["low"] else []

    def _share_inputs(self) -> str | None:
        """Give the new model the base's samples, or return why it cannot take them."""
        base, new = self._models[0], self._models[1]
        before, after = (
            sorted(f"{name} {a.dtype} {list(a.shape)}" for name, a in model.rows.batch(1).items())
            for model in (base, new)
        )
        if before != after:
            self.notes.append("The inputs differ, so each side was timed on its own.")
            return f"the inputs changed from {', '.join(before)} to {', '.join(after)}"
        if base.dataset is None:  # Made-up values depend on what each graph does with them.
            new.rows = dataclasses.replace(new.rows, arrays=base.rows.arrays)
        return None

    def _compare_outputs(self, runs: Mapping[int, Run]) -> Mapping[int, TaskError]:
        """Outputs that cannot be compared fail the drift check, and the model is still timed."""
        if len(runs) < 2 or self._mismatch:
            return {}
        old_names, names = (self._models[side].output_names for side in (0, 1))
        if sorted(names) != sorted(old_names):
            self.notes.append(f"The outputs were {old_names}, and are now {names}.")
        crashes = {}

        def run(side: int, chunk: Chunk) -> Runs:
            try:
                return runs[side](chunk)
            except TaskError as error:
                crashes[side] = error
                raise

        flaws = self._checker({side: partial(run, side) for side in runs})
        if 1 in flaws:
            self._mismatch = flaws[1].reason.replace("the reference", "the base")
        self.notes += self._checker.notes
        return crashes | {side: flaw for side, flaw in flaws.items() if side == 0}

    def _is_decided(self, outcomes: Sequence[Outcome]) -> bool:
        if [outcome.status for outcome in outcomes] != ["ok", "ok"]:
            return True
        is_analysed = len(outcomes[0].blocks) in paired.analyses(1)
        return is_analysed and paired.has_verdict(self._judge(*outcomes))

    def _judge(self, base: Outcome, new: Outcome) -> Change:
        return paired.judge(self._name, base.blocks, new.blocks, self._threshold, 1)

    def _change(self) -> Change:
        base, new = sides = self._outcomes.get(0), self._outcomes.get(1)
        if base and new and base.status == new.status == "ok":
            return self._judge(base, new)
        if not any(side and side.status == "ok" for side in sides):
            reason = next(side.reason for side in reversed(sides) if side)
            raise InputError(f"{self._candidate.name} cannot run {self._name}: {reason}")
        found = comparison.verdict_of_absence(*map(_state, sides)) or ("missing", None)
        base_s, new_s = (paired.median_of(side.blocks if side else []) for side in sides)
        return comparison.new_change(self._name, base_s, new_s, *found)

    def _checks(self) -> list[Check]:
        base, new = map(self._measurement, (0, 1))
        if error := new["error"]:
            data = self._models[0].dataset
            self.notes.append(
                f"Outputs were compared on {error['rows']:,} "
                + (f"samples of {data.name}." if data else "random inputs: --data takes real ones.")
            )
        return [
            *checks.drift(new, self._mismatch, self._request.max_drift),
            checks.memory(base, new, self._threshold),
            checks.file_size(self._sizes[0], self._sizes[1], self._threshold),
        ]

    def _measurement(self, side: int) -> Measurement:
        row = measurement_of(self._candidate, self._outcomes[side], self._batch_size, "cpu")
        self._checker.add_results(side, row)
        return row
