"""Builds the parts of a record: the model's description, the measurements and the notes."""

from collections.abc import Sequence

from tensortach.base.errors import UserError
from tensortach.measure.schedule import Outcome
from tensortach.models.model import Model
from tensortach.racing.candidates import Candidate
from tensortach.racing.model_converter import ModelConverter
from tensortach.results.measurement import add_metrics, add_timings, new_measurement
from tensortach.results.record import Measurement, ModelInput, Record
from tensortach.results.record import Model as ModelDescription

_LEAST_CPU_PERCENT = 70
_BATCHES_FOR_A_P99 = 100


def describe_model(model: Model) -> ModelDescription:
    rows, inputs = model.rows, []
    for name, array in rows.arrays.items():
        shape = [*rows.largest_shape(name)]
        inputs.append(ModelInput(name=name, dtype=array[0].dtype.name, row_shape=shape))
        if name in rows.free_axes:
            inputs[-1]["smallest"] = [*map(min, zip(*(row.shape for row in array), strict=True))]
    return {
        "name": model.name,
        "random_weights": model.is_built_in,
        "inputs": inputs,
        "data": None if model.dataset is None else model.dataset.name,
        "static_shapes": not (rows.free_axes or model.keeps_free_axes),
        "state": {str(output): name for output, name in model.options.state.items()},
        "constants": {name: float(value) for name, value in model.options.values.items()},
    }


def measurement_of(candidate: Candidate, outcome: Outcome, size: int, device: str) -> Measurement:
    row = new_measurement(candidate.name, candidate.runtime.name, candidate.precision, size)
    row["status"], row["reason"], row["device"] = outcome.status, outcome.reason, device
    if candidate.model:
        row["model"] = candidate.model
    if outcome.inspection:
        settings = outcome.inspection.settings
        precision, row["threads"], row["runtime_version"], row["device"] = settings
        if precision not in (None, candidate.precision):
            row["precision"], row["name"] = precision, f"{candidate.name} (ran {precision})"
        for key, value in zip(("precision", "threads", "runtime_version"), settings, strict=False):
            if value is None:
                row["unmeasured"][key] = "this runtime does not report it"
    if outcome.status == "ok":
        add_timings(row, outcome.blocks)
        if outcome.metrics:
            add_metrics(row, outcome.metrics)
    return row


def add_cost(rows: Sequence[Measurement], converter: ModelConverter) -> None:
    """Gives every row the model's parameters and MACs, which do not depend on the runtime."""
    if not rows:
        return
    try:
        count = converter.count()
    except UserError as error:
        for row in rows:
            row["unmeasured"]["cost"] = f"counting fails: {error}"
        return
    for row in rows:
        row["cost"] = {
            "params": count.params,
            "macs": count.macs,
            "flops": count.flops,
            "uncounted": count.uncounted,
        }
        del row["unmeasured"]["cost"]
        if count.macs is None:
            row["unmeasured"]["cost"] = f"there is no formula for {', '.join(count.uncounted)}"
        elif count.params is None:
            row["unmeasured"]["cost"] = "its parameters cannot be listed"


def input_notes(model: Model) -> list[str]:
    return [*model.notes, *([] if model.dataset is None else model.dataset.notes)]


def traffic_notes(model: Model, rows: Sequence[Measurement]) -> list[str]:
    """Says how much of the data was timed at one batch size, if the samples differ in length."""
    timed = [row for row in rows if row["status"] == "ok"]
    if not timed or not model.rows.lengths_differ():
        return []
    size, calls = timed[0]["batch_size"], sum(map(len, timed[0]["samples_s"]))
    batches = -(-len(model.rows) // size)
    if calls >= batches:
        return [f"At batch {size}, each candidate was timed on all {batches:,} batches."]
    note = f"At batch {size}, each candidate was timed on the same {calls:,} of {batches:,} batches"
    note += "" if model.rows.state else ", which spread evenly over their lengths"
    return [note + (". That is too few for a firm p99." if calls < _BATCHES_FOR_A_P99 else ".")]


def busy_machine_notes(rows: Sequence[Measurement]) -> list[str]:
    """Warns if a built-in runtime, which never waits, got too little CPU time.

    The user's own code may wait by design. Its rows are those without a version.
    """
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


def race_notes(record: Record, model: Model, reference: Candidate, threads: int) -> list[str]:
    """Returns what a reader must know in order to weigh the figures."""
    notes, dataset, machine = [], model.dataset, record["machine"]
    errors = [row["error"] for row in record["measurements"] if row["error"]]
    checked = min((error["rows"] for error in errors), default=0)
    if errors and dataset is None:
        notes.append(
            f"Outputs were checked on {checked:,} random inputs, which can mislead: "
            "give real ones with --data."
        )
    elif errors and dataset is not None:
        notes.append(
            f"Outputs were checked on {checked:,} of {len(dataset):,} samples of {dataset.name}."
        )
    if model.rows.labels is not None:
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
