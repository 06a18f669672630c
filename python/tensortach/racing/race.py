"""The race: a model on every runtime and precision at hand, checked, timed and ranked."""

import contextlib
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from tensortach.base.errors import InputError, UserError
from tensortach.base.optional import is_installed
from tensortach.data.dataset import Labels
from tensortach.data.inputs import check_batch_fits
from tensortach.data.sources import Data
from tensortach.measure.cpus import choose_cpus
from tensortach.measure.machine import describe_git, describe_machine, timestamp
from tensortach.measure.schedule import Plan, Progress, Schedule
from tensortach.measure.task import MetricsRequest
from tensortach.models.loading import Subject, load_subject
from tensortach.models.shapes import Shapes
from tensortach.racing import candidates as lineup
from tensortach.racing.arguments import (
    checked_amount,
    checked_batch_sizes,
    checked_device,
    checked_threads,
)
from tensortach.racing.candidates import Entry
from tensortach.racing.model_converter import Workshop
from tensortach.racing.notes import describe_model, input_notes, race_notes
from tensortach.racing.timing import Contest
from tensortach.report.notebook import shown_in_notebooks
from tensortach.report.progress import progress_on_terminal
from tensortach.results.record import FORMAT, VERSION, Budget, Measurement, Record
from tensortach.results.what_to_ship import decide
from tensortach.runtimes import RUNTIMES

_MAX_IDLE_S = 60
_FIRST_LOOK_S = 6.0


def race(
    model: object = None,
    data: Data | None = None,
    *,
    batch_sizes: Iterable[int] = (1,),
    threads: int = 1,
    runtimes: Iterable[str] | None = None,
    precisions: Iterable[str] | None = None,
    device: str = "cpu",
    shapes: Shapes | None = None,
    labels: Labels | None = None,
    idle_s: float | None = None,
    max_latency_s: float | None = None,
    max_error: float | None = None,
) -> Record:
    """Race a model on each runtime and precision, and return the record, a dict of plain data.

    `model` is an ONNX file's path, "hf:OWNER/NAME", "file.py:attribute", a PyTorch or tensortach
    model, or any callable; None races a built-in MLP. `data` holds real inputs, as arrays or a
    path, and `labels` their classes; without data, inputs are generated for `shapes`, such as
    {"input_ids": (1, 128)}, whose first axis replaces the default batch size. `idle_s` also times
    calls after so long a gap. The model's own runtime at float32 always races, as the reference.
    `record["verdicts"]` says what to ship, within `max_latency_s` (p99) and `max_error`.
    """
    # The default is told by its type, so that an explicit [1] wins over the shapes.
    is_default = isinstance(batch_sizes, tuple) and batch_sizes == (1,)
    sizes = None if is_default else checked_batch_sizes(batch_sizes)
    threads, device = checked_threads(threads), checked_device(device)
    survey = MetricsRequest(device, checked_amount(idle_s, "the idle gap in seconds", _MAX_IDLE_S))
    budget: Budget | None = None
    if max_latency_s is not None or max_error is not None:
        budget = {
            "max_latency_s": checked_amount(max_latency_s, "the latency budget"),
            "max_error": checked_amount(max_error, "the error budget"),
        }
    subject = load_subject(model, data, shapes, labels)
    entries = lineup.choose_entries(runtimes, precisions, device, subject.model.own_form)
    is_first_look = model is None and runtimes is None and precisions is None
    if is_first_look:
        # It must be quick, and OpenVINO's rows are the slowest to start.
        entries = [e for e in entries if e.runtime.name != "openvino" or e.precision == "float32"]
    sizes = sizes or [subject.batch_size]
    plan = Plan(budget_s=_FIRST_LOOK_S) if is_first_look else Plan()
    record = run_race(subject, sizes, threads, entries, plan, survey, budget)
    if is_first_look and is_installed("openvino"):
        record["notes"].append("OpenVINO races at float32 only: --runtime openvino has the rest.")
    return shown_in_notebooks(record)


def run_race(
    subject: Subject,
    sizes: Sequence[int],
    threads: int,
    entries: Sequence[Entry],
    plan: Plan,
    survey: MetricsRequest | None = None,
    budget: Budget | None = None,
) -> Record:
    """`race`, for exactly these entries and with a plan of the caller's."""
    device = survey.device if survey else "cpu"
    reference = _reference(subject, entries, device)
    entries = list(dict.fromkeys([*entries, reference]))
    check_batch_fits(subject.rows, max(sizes))
    cpus = choose_cpus(threads)
    record: Record = {
        "format": FORMAT,
        "version": VERSION,
        "created": timestamp(),
        "machine": describe_machine(cpus, device),
        "git": describe_git(),
        "model": describe_model(subject),
        "measurements": [],
        "verdicts": [],
        "notes": input_notes(subject),
    }
    with progress_on_terminal() as progress:
        for position, size in enumerate(sizes):
            schedule = Schedule(plan, cpus, _part_of(progress, position, sizes))
            with tempfile.TemporaryDirectory(prefix="tensortach-") as folder:
                workshop = Workshop(
                    subject.model, subject.rows, size, threads, device, Path(folder)
                )
                contest = Contest(workshop, device, survey)
                measurements, used = contest.run(entries, reference, schedule)
            record["measurements"] += measurements
            record["verdicts"].append(decide(size, measurements, used, budget))
            record["notes"] += contest.notes
    _check_something_ran(record["measurements"], subject.model.name)
    notes = race_notes(record, subject, reference, threads)
    record["notes"] = list(dict.fromkeys([*record["notes"], *notes]))
    return record


def _reference(subject: Subject, entries: Sequence[Entry], device: str) -> Entry:
    own = Entry(RUNTIMES[lineup.OWN_RUNTIME[subject.model.own_form]], "float32")
    onnx_runtime = Entry(RUNTIMES["onnxruntime"], "float32")
    # The built-in model stands for a user's ONNX file, wherever ONNX Runtime is in the race.
    stands_in = subject.is_built_in and any(e.runtime == onnx_runtime.runtime for e in entries)
    if stands_in or not own.runtime.precisions_on(device):
        with contextlib.suppress(UserError):
            onnx_runtime.check_available(device)
            return onnx_runtime
    if own.runtime.precisions_on(device):
        own.check_available(device)
    return own


def _check_something_ran(rows: Sequence[Measurement], model: str) -> None:
    """Each runtime has a cause of its own. Its first row's stands for its other precisions."""
    if any(row["status"] != "skipped" for row in rows):
        return
    reasons: dict[str, str] = {}
    for row in sorted(rows, key=lambda row: row["precision"] != "float32"):
        reasons.setdefault(row["runtime"], str(row["reason"]).rstrip(". "))
    runtimes_by_reason: dict[str, list[str]] = {}
    for runtime, reason in reasons.items():
        runtimes_by_reason.setdefault(reason, []).append(runtime)
    causes = (f"[{', '.join(names)}] {reason}." for reason, names in runtimes_by_reason.items())
    raise InputError(f"no runtime can run {model}: {' '.join(causes)}")


def _part_of(progress: Progress, position: int, sizes: Sequence[int]) -> Progress:
    return lambda activity, fraction: progress(
        f"batch {sizes[position]}: {activity}", (position + fraction) / len(sizes)
    )
