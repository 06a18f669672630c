"""One batch size of a race: entries become tasks, and outcomes become measurements."""

from collections.abc import Sequence

from tensortach.base.errors import UserError
from tensortach.measure.schedule import Outcome, Schedule
from tensortach.measure.task import MetricsRequest, Task
from tensortach.measure.task_timing import time_tasks
from tensortach.models.macs import Count
from tensortach.models.samples import COPIES_NOTE
from tensortach.racing.candidates import Entry
from tensortach.racing.model_converter import Workshop
from tensortach.racing.output_check import Referee
from tensortach.results.measurement import add_metrics, add_timings, new_measurement, speedup_over
from tensortach.results.record import Measurement


class Contest:
    """Without a survey, only speed and error are measured. `notes` are filled by `run`."""

    def __init__(self, workshop: Workshop, device: str, survey: MetricsRequest | None) -> None:
        self._workshop, self._device, self._survey = workshop, device, survey
        self.notes: list[str] = []

    def run(
        self, entries: Sequence[Entry], preferred: Entry, schedule: Schedule
    ) -> tuple[list[Measurement], Measurement | None]:
        """A measurement for each entry, and the one that served as the reference."""
        workshop = self._workshop
        tasks, outcomes = self._tasks(entries, schedule)
        starters = list(tasks)
        referee = Referee(starters, preferred, workshop.model, workshop.rows, workshop.batch_size)
        outcomes |= zip(starters, time_tasks(schedule, [*tasks.values()], referee), strict=True)
        rows = {
            entry: measurement_of(entry, outcomes[entry], workshop.batch_size, self._device)
            for entry in entries
        }
        for index, entry in enumerate(starters):
            rows[entry]["in_process"] = tasks[entry].in_process
            referee.mark(index, rows[entry])
            if (found := outcomes[entry].inspection) and found.writes_to_input:
                self.notes.append(f"On {entry.runtime.name} {COPIES_NOTE}.")
        reference = None if referee.reference is None else rows[starters[referee.reference]]
        timed = [row for row in rows.values() if row["status"] == "ok"]
        for row in timed:
            if reference and reference["status"] == "ok":
                row["speedup"] = speedup_over(row, reference)
            else:
                row["unmeasured"]["speedup"] = "the reference failed while it was being timed"
        if timed and self._survey:
            add_cost(timed, workshop)
        return list(rows.values()), reference

    def _tasks(
        self, entries: Sequence[Entry], schedule: Schedule
    ) -> tuple[dict[Entry, Task], dict[Entry, Outcome]]:
        """The entries that can start, and the outcomes of those that cannot."""
        tasks, skipped = {}, {}
        for entry in entries:
            schedule.progress(f"preparing {entry.name}", 0)
            try:
                kit = self._workshop.kit(entry)
            except UserError as error:
                skipped[entry] = Outcome("skipped", str(error))
                continue
            tasks[entry] = self._workshop.task(kit, self._survey)
            if kit.reason_to_stay:
                self.notes.append(
                    f"{entry.runtime.name} was measured in the calling process, so its interval "
                    f"is too narrow: no worker can be sent it ({kit.reason_to_stay})."
                )
        return tasks, skipped


def measurement_of(entry: Entry, outcome: Outcome, batch_size: int, device: str) -> Measurement:
    row = new_measurement(entry.name, entry.runtime.name, entry.precision, batch_size)
    row["status"], row["reason"], row["device"] = outcome.status, outcome.reason, device
    if outcome.inspection:
        settings = outcome.inspection.settings
        precision, row["threads"], row["runtime_version"], row["device"] = settings
        if precision not in (None, entry.precision):
            row["precision"], row["name"] = precision, f"{entry.name} (ran {precision})"
        for key, value in zip(("precision", "threads", "runtime_version"), settings, strict=False):
            if value is None:
                row["unmeasured"][key] = "this runtime cannot be asked"
    if outcome.status == "ok":
        add_timings(row, outcome.blocks)
        if outcome.metrics:
            add_metrics(row, outcome.metrics)
    return row


def add_cost(rows: Sequence[Measurement], workshop: Workshop) -> Count | None:
    """The work is the model's, whichever runtime does it."""
    try:
        count = workshop.count()
    except UserError as error:
        for row in rows:
            row["unmeasured"]["cost"] = f"counting fails: {error}"
        return None
    for row in rows:
        row["cost"] = {
            "params": count.params,
            "macs": count.macs,
            "flops": count.flops,
            "uncounted": count.uncounted,
        }
        row["unmeasured"]["cost"] = "a callable cannot be looked into"
        if count.params is not None:
            del row["unmeasured"]["cost"]
    return count
