"""Builds a `Run` from a file that has less in it than a record does."""

from collections.abc import Sequence
from typing import Any, cast

from tensortach.base.errors import InputError
from tensortach.results.measurement import add_timings, new_measurement
from tensortach.results.record import VERSION, Git, Machine, Measurement, Run
from tensortach.results.timing import Imported

_NOT_IN_THE_FILE = "it is not in the file"


def unknown_machine() -> dict[str, Any]:
    return {
        **dict.fromkeys(Machine.__annotations__),
        **dict.fromkeys(("architecture", "system", "python", "numpy", "backend"), ""),
        "logical_cpus": 0,
        "usable_cpus": 0,
        "packages": {},
        "unmeasured": {},
    }


def new_run(
    kind: str, rows: Sequence[Measurement], created: str = "", git: Git | None = None, **known: Any
) -> Run:
    """Return a run whose machine has the `known` fields, and no others."""
    machine = unknown_machine() | known
    machine["unmeasured"] = {
        key: _NOT_IN_THE_FILE for key, value in machine.items() if not value and key != "unmeasured"
    }
    return {
        "format": kind,
        "version": VERSION,
        "created": created,
        "machine": cast(Machine, machine),
        "git": git or {"sha": None, "dirty": None, "reason": _NOT_IN_THE_FILE},
        "measurements": list(rows),
        "notes": [],
    }


def new_row(name: str, runtime: str, precision: str = "", batch_size: int = 1) -> Imported:
    if not name:
        raise InputError("one of its benchmarks has no name")
    return cast(Imported, new_measurement(name, runtime, precision, batch_size))


def sampled(row: Imported, samples_s: Sequence[float], calls_per_sample: int = 1) -> Imported:
    """Add timings that all come from one process."""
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
