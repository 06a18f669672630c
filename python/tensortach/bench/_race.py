"""The race: a model on every runtime and precision at hand, checked, timed and ranked."""

import contextlib
import tempfile
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from pathlib import Path

from tensortach.base.errors import InputError, UserError
from tensortach.base.optional import is_installed
from tensortach.bench import lineup
from tensortach.bench.contest import Contest
from tensortach.bench.lineup import Entry
from tensortach.bench.workshop import Workshop
from tensortach.measure.cpus import choose_cpus
from tensortach.measure.machine import describe_git, describe_machine
from tensortach.measure.schedule import Plan, Progress, Schedule
from tensortach.measure.task import Survey
from tensortach.models.data import Labels
from tensortach.models.inputs import Rows
from tensortach.models.loading import Subject, load_subject
from tensortach.models.shapes import Shapes
from tensortach.models.sources import Data
from tensortach.report.notebook import shown_in_notebooks
from tensortach.report.progress import progress_on_terminal
from tensortach.results.record import FORMAT, VERSION, Budget, Measurement, Model, Record
from tensortach.results.verdict import decide
from tensortach.runtimes import RUNTIMES

_MAX_BATCH_BYTES = 2**31
_MAX_IDLE_S = 60
_FIRST_LOOK_S = 6.0
_LEAST_CPU_PERCENT = 70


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
    sizes = None if is_default else lineup.checked_batch_sizes(batch_sizes)
    threads, device = lineup.checked_threads(threads), lineup.checked_device(device)
    survey = Survey(device, lineup.checked_amount(idle_s, "the idle gap in seconds", _MAX_IDLE_S))
    budget: Budget | None = None
    if max_latency_s is not None or max_error is not None:
        budget = {
            "max_latency_s": lineup.checked_amount(max_latency_s, "the latency budget"),
            "max_error": lineup.checked_amount(max_error, "the error budget"),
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
    survey: Survey | None = None,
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
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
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
    notes = _notes(record, subject, reference, threads)
    record["notes"] = list(dict.fromkeys([*record["notes"], *notes]))
    return record


def check_batch_fits(rows: Rows, batch_size: int) -> None:
    size = batch_size * sum(array[:1].nbytes for array in rows.arrays.values())
    if size > _MAX_BATCH_BYTES:
        raise InputError(
            f"a batch of {batch_size} rows takes {size / 2**30:.1f} GiB in every worker, "
            f"and the limit is {_MAX_BATCH_BYTES // 2**30} GiB"
        )


def describe_model(subject: Subject) -> Model:
    return {
        "name": subject.model.name,
        "random_weights": subject.is_built_in,
        "inputs": [
            {"name": name, "dtype": array.dtype.name, "row_shape": list(array.shape[1:])}
            for name, array in subject.rows.arrays.items()
        ],
        "data": None if subject.dataset is None else subject.dataset.name,
    }


def input_notes(subject: Subject) -> list[str]:
    return [*subject.model.notes, *([] if subject.dataset is None else subject.dataset.notes)]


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


def busy_machine_notes(rows: Sequence[Measurement]) -> list[str]:
    """The built-in runtimes never wait on a CPU. The user's code, which has no version, may."""
    shares = [
        row["cpu_percent"]
        for row in rows
        if row["cpu_percent"] is not None and row["device"] == "cpu" and row["runtime_version"]
    ]
    if not shares or min(shares) >= _LEAST_CPU_PERCENT:
        return []
    return [
        f"The machine was busy: a worker got only {min(shares):.0f}% of a CPU. "
        "Trust the speed-ups more than p99, items/s and load times, or race again when it is idle."
    ]


def _notes(record: Record, subject: Subject, reference: Entry, threads: int) -> list[str]:
    """What the reader must know to weigh the figures."""
    notes, dataset, machine = [], subject.dataset, record["machine"]
    errors = [row["error"] for row in record["measurements"] if row["error"]]
    checked = min((error["rows"] for error in errors), default=0)
    if errors and dataset is None:
        notes.append(
            f"Error is measured on {checked:,} random inputs, which can mislead: "
            "give real ones with --data."
        )
    elif errors and dataset is not None:
        notes.append(
            f"Error is measured on {checked:,} of the {len(dataset):,} rows of {dataset.name}."
        )
    has_top1 = any(error["top1_agreement"] is not None for error in errors)
    if subject.model.classifier is None and has_top1:
        notes.append("The model does not say what its outputs are; they are taken as class scores.")
    if subject.rows.labels is not None:
        notes += [
            f"There is no accuracy: {row['unmeasured']['accuracy']}."
            for row in record["measurements"]
            if row["error"] and row["accuracy"] is None
        ]
    notes += [
        f"At batch {verdict['batch_size']}, {verdict['reference']} is the reference, "
        f"in place of {reference.name}: nothing has checked its own outputs."
        for verdict in record["verdicts"]
        if verdict["reference"] and not verdict["reference"].startswith(reference.name)
    ]
    notes += busy_machine_notes(record["measurements"])
    if machine["pinned_cpus"] is None:
        notes.append("This system cannot pin workers to CPUs, so expect wider intervals.")
    if machine["cpu_quota"] is not None and machine["cpu_quota"] < threads:
        notes.append(f"A quota of {machine['cpu_quota']:g} CPUs throttles the {threads} threads.")
    return notes
