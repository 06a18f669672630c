"""One batch size of a race: entries become tasks, and outcomes become measurements."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tensortach.base.errors import UserError
from tensortach.bench.lineup import Entry
from tensortach.bench.referee import Referee
from tensortach.measure.schedule import Outcome, Schedule
from tensortach.measure.task import Task
from tensortach.models.inputs import Rows
from tensortach.models.model import Form, Model, write_pickle
from tensortach.results.measurement import add_timings, new_measurement, speedup_over
from tensortach.results.record import Measurement, OutputError
from tensortach.runtimes.entrant import Entrant, Files

_THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "TENSORTACH")
# Loading may take this much longer for each byte of the model and its batch.
_LOAD_S_PER_BYTE = 1e-6


@dataclass(frozen=True)
class Contest:
    model: Model
    rows: Rows
    batch_size: int
    threads: int
    scratch: Path

    def run(
        self, entries: Sequence[Entry], preferred: Entry, schedule: Schedule
    ) -> tuple[list[Measurement], Measurement | None]:
        """A measurement for each entry, and the one that served as the reference."""
        tasks, outcomes = self._tasks(entries)
        starters = list(tasks)
        referee = Referee(
            starters, preferred, self.model.classifier, self.batch_size, len(self.rows)
        )
        outcomes |= zip(starters, schedule.run(list(tasks.values()), referee), strict=True)
        errors = {starters[index]: error for index, error in referee.errors.items()}
        rows = {entry: self._row(entry, outcomes[entry], errors.get(entry)) for entry in entries}
        reference = None if referee.reference is None else rows[starters[referee.reference]]
        for row in rows.values():
            if row["status"] == "ok" and reference and reference["status"] == "ok":
                row["speedup"] = speedup_over(row, reference)
            elif row["status"] == "ok":
                row["unmeasured"]["speedup"] = "the reference failed while it was being timed"
        return list(rows.values()), reference

    def _tasks(self, entries: Sequence[Entry]) -> tuple[dict[Entry, Task], dict[Entry, Outcome]]:
        """The entries that can start, and the outcomes of those that cannot."""
        write_pickle(self.rows, self.scratch / "rows")
        write_pickle(self.rows.batch(self.batch_size), self.scratch / "batch")
        tasks, skipped = {}, {}
        written: dict[Form, Path | UserError] = {}
        for entry in entries:
            try:
                entry.check_available()
                tasks[entry] = self._task(entry, self._model_file(entry.runtime.form, written))
            except UserError as error:
                skipped[entry] = Outcome("skipped", str(error))
        size = sum(file.stat().st_size for file in self.scratch.iterdir() if file.name != "rows")
        timeout_s = Task.load_timeout_s + size * _LOAD_S_PER_BYTE
        return {
            e: dataclasses.replace(t, load_timeout_s=timeout_s) for e, t in tasks.items()
        }, skipped

    def _model_file(self, form: Form, written: dict[Form, Path | UserError]) -> Path:
        if form not in written:
            written[form] = path = self.scratch / f"model.{form}"
            try:
                self.model.write(form, self.rows, self.batch_size, path)
            except UserError as error:
                written[form] = error
        result = written[form]
        if isinstance(result, UserError):
            raise result
        return result

    def _task(self, entry: Entry, model_file: Path) -> Task:
        files = Files(model_file, self.scratch / "batch", self.scratch / "rows")
        environment = {f"{name}_NUM_THREADS": str(self.threads) for name in _THREAD_VARIABLES}
        # A killed worker cannot clean up after itself.
        environment["TMPDIR"] = os.fspath(self.scratch)
        arguments = (entry.runtime, entry.precision, self.threads, self.batch_size, files)
        return Task(Entrant, arguments, environment)

    def _row(self, entry: Entry, outcome: Outcome, error: OutputError | None) -> Measurement:
        row = new_measurement(entry.name, entry.runtime.name, entry.precision, self.batch_size)
        row["status"], row["reason"], row["error"] = outcome.status, outcome.reason, error
        if outcome.inspection:
            precision, row["threads"], row["runtime_version"] = outcome.inspection.settings
            if precision != entry.precision:
                row["precision"], row["name"] = precision, f"{entry.name} (ran {precision})"
            if row["threads"] is None:
                row["unmeasured"]["threads"] = "only threadpoolctl can ask NumPy's BLAS"
        if error and error["top1_agreement"] is None:
            row["unmeasured"]["error.top1_agreement"] = "the outputs are not class scores"
        if outcome.status == "ok":
            add_timings(row, outcome.blocks)
        return row
