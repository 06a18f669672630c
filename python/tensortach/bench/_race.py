"""The race: a model on every runtime and precision at hand, checked, timed and ranked."""

import contextlib
import tempfile
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from pathlib import Path

from tensortach.base.errors import InputError, UserError
from tensortach.base.files import StrPath
from tensortach.bench.contest import Contest
from tensortach.bench.lineup import Entry, checked_batch_sizes, checked_threads, choose_entries
from tensortach.measure.cpus import choose_cpus
from tensortach.measure.machine import describe_git, describe_machine
from tensortach.measure.schedule import Plan, Progress, Schedule
from tensortach.mlp import MLP
from tensortach.models.data import Data, data_name, read_rows
from tensortach.models.inputs import Rows, generate_rows
from tensortach.models.model import Model, load_model
from tensortach.report.progress import progress_on_terminal
from tensortach.results.record import FORMAT, VERSION, Measurement, Record
from tensortach.results.verdict import decide
from tensortach.runtimes import RUNTIMES

_OWN_RUNTIME = {
    "mlp": Entry(RUNTIMES["tensortach"], "float32"),
    "onnx": Entry(RUNTIMES["onnxruntime"], "float32"),
}
_MAX_BATCH_BYTES = 2**31


def race(
    model: StrPath | MLP | None = None,
    data: Data | None = None,
    *,
    batch_sizes: Iterable[int] = (1,),
    threads: int = 1,
    runtimes: Iterable[str] | None = None,
    precisions: Iterable[str] | None = None,
    device: str = "cpu",
) -> Record:
    """Race a model on each runtime and precision, and return the record as a plain dict.

    `model` is an ONNX file's path or an `MLP`; None races a built-in MLP with random weights.
    `data` holds real inputs, as an array, a dict of arrays by input name, or a .npy or .npz
    file's path; without it, outputs are checked on random inputs. The model's own runtime at
    float32 always races, as the reference. `record["verdicts"]` says what to ship.
    """
    if device != "cpu":
        raise InputError(f"device {device!r} is not supported: a race runs on the cpu")
    return run_race(model, data, batch_sizes, threads, choose_entries(runtimes, precisions), Plan())


def run_race(
    source: StrPath | MLP | None,
    data: Data | None,
    batch_sizes: Iterable[int],
    threads: int,
    entries: Sequence[Entry],
    plan: Plan,
) -> Record:
    """`race`, for exactly these entries and with a plan of the caller's."""
    sizes, threads = checked_batch_sizes(batch_sizes), checked_threads(threads)
    model = load_model(source)
    reference = _reference(model, entries, is_built_in=source is None)
    entries = list(dict.fromkeys([*entries, reference]))
    rows, total = (
        (generate_rows(model.inputs), 0) if data is None else read_rows(data, model.inputs)
    )
    _check_batch_fits(rows, max(sizes))
    cpus = choose_cpus(threads)
    record = _new_record(model, rows, data, cpus, random_weights=source is None)
    with progress_on_terminal() as progress:
        for position, size in enumerate(sizes):
            schedule = Schedule(plan, cpus, _part_of(progress, position, sizes))
            with tempfile.TemporaryDirectory(prefix="tensortach-") as scratch:
                contest = Contest(model, rows, size, threads, Path(scratch))
                measurements, used = contest.run(entries, reference, schedule)
            record["measurements"] += measurements
            record["verdicts"].append(decide(size, measurements, used))
    _check_something_ran(record["measurements"], model, reference)
    record["notes"] = [*model.notes, *_notes(record, model, total, reference)]
    return record


def _reference(model: Model, entries: Sequence[Entry], is_built_in: bool) -> Entry:
    # The built-in model stands for a user's ONNX file, wherever ONNX Runtime is in the race.
    onnx_runtime = _OWN_RUNTIME["onnx"]
    if is_built_in and any(entry.runtime == onnx_runtime.runtime for entry in entries):
        with contextlib.suppress(UserError):
            onnx_runtime.check_available()
            return onnx_runtime
    _OWN_RUNTIME[model.own_form].check_available()
    return _OWN_RUNTIME[model.own_form]


def _check_batch_fits(rows: Rows, batch_size: int) -> None:
    size = batch_size * sum(array[:1].nbytes for array in rows.arrays.values())
    if size > _MAX_BATCH_BYTES:
        raise InputError(
            f"a batch of {batch_size} rows takes {size / 2**30:.1f} GiB in every worker, "
            f"and the limit is {_MAX_BATCH_BYTES // 2**30} GiB"
        )


def _check_something_ran(rows: Sequence[Measurement], model: Model, reference: Entry) -> None:
    if all(row["status"] == "skipped" for row in rows):
        reason = next(row["reason"] for row in rows if row["name"].startswith(reference.name))
        raise InputError(f"no runtime can run {model.name}: {reason}")


def _part_of(progress: Progress, position: int, sizes: Sequence[int]) -> Progress:
    return lambda activity, fraction: progress(
        f"batch {sizes[position]}: {activity}", (position + fraction) / len(sizes)
    )


def _new_record(
    model: Model, rows: Rows, data: Data | None, cpus: list[int] | None, random_weights: bool
) -> Record:
    return {
        "format": FORMAT,
        "version": VERSION,
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "machine": describe_machine(cpus),
        "git": describe_git(),
        "model": {
            "name": model.name,
            "random_weights": random_weights,
            "inputs": [
                {"name": name, "dtype": array.dtype.name, "row_shape": list(array.shape[1:])}
                for name, array in rows.arrays.items()
            ],
            "data": None if data is None else data_name(data),
        },
        "measurements": [],
        "verdicts": [],
        "notes": [],
    }


def _notes(record: Record, model: Model, total_rows: int, reference: Entry) -> list[str]:
    """What the reader must know to weigh the figures."""
    notes = []
    errors = [row["error"] for row in record["measurements"] if row["error"]]
    checked = min((error["rows"] for error in errors), default=0)
    if errors and record["model"]["data"] is None:
        notes.append(
            f"Error is measured on {checked:,} random inputs, which can mislead: "
            "give real ones with --data."
        )
    elif errors:
        notes.append(
            f"Error is measured on {checked:,} of the {total_rows:,} rows "
            f"of {record['model']['data']}."
        )
    if model.classifier is None and any(error["top1_agreement"] is not None for error in errors):
        notes.append("The model does not say what its outputs are; they are taken as class scores.")
    notes += [
        f"At batch {verdict['batch_size']}, {verdict['reference']} is the reference, "
        f"in place of {reference.name}."
        for verdict in record["verdicts"]
        if verdict["reference"] not in (None, reference.name)
    ]
    if record["machine"]["pinned_cpus"] is None:
        notes.append("This system cannot pin workers to CPUs, so expect wider intervals.")
    return notes
