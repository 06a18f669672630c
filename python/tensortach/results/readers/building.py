"""The parts of a `Run`, from a file that tells less than a record does."""

from collections.abc import Sequence
from typing import Any, cast

from tensortach.base.errors import InputError
from tensortach.results.measurement import add_timings, new_measurement
from tensortach.results.readers.shape import conformed
from tensortach.results.record import VERSION, Git, Machine, Measurement, Run
from tensortach.results.timing import Imported

_NOT_IN_THE_FILE = "the file does not tell"


def new_run(
    kind: str, rows: Sequence[Measurement], created: str = "", git: Git | None = None, **known: Any
) -> Run:
    """`known` are fields of the machine."""
    machine = conformed(known, Machine, "machine")
    machine["unmeasured"] = {
        key: _NOT_IN_THE_FILE for key, value in machine.items() if not value and key != "unmeasured"
    }
    return {
        "format": kind,
        "version": VERSION,
        "created": created,
        "machine": machine,
        "git": git or {"sha": None, "dirty": None, "reason": _NOT_IN_THE_FILE},
        "measurements": list(rows),
        "notes": [],
    }


def new_row(name: str, runtime: str, precision: str = "", batch_size: int = 1) -> Imported:
    if not name:
        raise InputError("one of its benchmarks has no name")
    return cast(Imported, new_measurement(name, runtime, precision, batch_size))


def sampled(row: Imported, samples_s: Sequence[float], calls_per_sample: int = 1) -> Imported:
    """The samples are those of one process."""
    add_timings(row, [[samples_s]])
    row["calls_per_sample"] = max(1, calls_per_sample)
    return row


def summarized(
    row: Imported, centre_s: float, low_s: float | None = None, high_s: float | None = None
) -> Imported:
    row["summary_s"] = {"centre": centre_s, "low": low_s, "high": high_s}
    row["unmeasured"]["latency_s"] = "the file has no samples"
    return row


def with_deviation(row: Imported, centre_s: float, deviation_s: float | None) -> Imported:
    if deviation_s is None:
        return summarized(row, centre_s)
    return summarized(row, centre_s, max(0, centre_s - deviation_s), centre_s + deviation_s)


def check_version(version: Any, newest: int) -> None:
    if conformed(version, int, "version") > newest:
        raise InputError(
            f"it has version {version}, and this tensortach knows up to {newest}: upgrade it"
        )
