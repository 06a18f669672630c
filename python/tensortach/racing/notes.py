"""What a record says of the model and its inputs, and of how far to trust its figures."""

from collections.abc import Sequence

from tensortach.models.loading import Subject
from tensortach.racing.candidates import Entry
from tensortach.results.record import Measurement, Model, Record

_LEAST_CPU_PERCENT = 70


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
        "Trust the speed-ups more than p99, samples/s and load times, or race again when idle."
    ]


def race_notes(record: Record, subject: Subject, reference: Entry, threads: int) -> list[str]:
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
