"""Builds a measurement from timed blocks, and recovers the blocks from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise

from tensortach.results import statistics
from tensortach.results.record import Energy, Idle, Latency, Measurement, Memory, Speedup, Startup
from tensortach.results.statistics import Blocks

_NOT_TAKEN = "this run does not measure it"
_ALWAYS_IN_METRICS = ("startup_s", "cpu_percent", "memory", "energy")


def _no_memory() -> Memory:
    return {"peak_bytes": None, "call_peak_bytes": None, "gpu_peak_bytes": None}


def no_energy() -> Energy:
    return {
        "joules": None,
        "source": None,
        "is_estimate": None,
        "watts": None,
        "idle_watts": None,
        "window_s": None,
    }


@dataclass
class Metrics:
    """What a worker measures besides latency, under the record's keys."""

    startup_s: Startup | None = None
    idle: Idle | None = None
    stages_s: dict[str, Latency] | None = None
    cpu_percent: float | None = None
    memory: Memory = field(default_factory=_no_memory)
    energy: Energy = field(default_factory=no_energy)
    unmeasured: dict[str, str] = field(default_factory=dict)


def new_measurement(name: str, runtime: str, precision: str, batch_size: int) -> Measurement:
    """Return a measurement with nothing measured yet."""
    return {
        "name": name,
        "runtime": runtime,
        "runtime_version": None,
        "precision": precision,
        "device": "cpu",
        "batch_size": batch_size,
        "threads": None,
        "in_process": False,
        "status": "ok",
        "reason": None,
        "samples_s": [],
        "samples_per_round": [],
        "calls_per_sample": 1,
        "latency_s": None,
        "items_per_s": None,
        "speedup": None,
        "error": None,
        "accuracy": None,
        "startup_s": None,
        "idle": None,
        "stages_s": None,
        "cpu_percent": None,
        "cost": {"params": None, "macs": None, "flops": None, "uncounted": None},
        "memory": _no_memory(),
        "energy": no_energy(),
        "unmeasured": dict.fromkeys(
            ("accuracy", "idle", "stages_s", "cost", *_ALWAYS_IN_METRICS), _NOT_TAKEN
        ),
    }


def add_metrics(row: Measurement, found: Metrics) -> None:
    row["startup_s"], row["idle"], row["stages_s"] = found.startup_s, found.idle, found.stages_s
    row["cpu_percent"], row["memory"], row["energy"] = found.cpu_percent, found.memory, found.energy
    for key in (*_ALWAYS_IN_METRICS, *(key for key in ("idle", "stages_s") if getattr(found, key))):
        del row["unmeasured"][key]
    row["unmeasured"] |= found.unmeasured


def add_timings(row: Measurement, blocks: Blocks) -> None:
    row["samples_s"] = [list(chain.from_iterable(process)) for process in blocks]
    row["samples_per_round"] = [[len(block) for block in process] for process in blocks]
    row["latency_s"] = latency = statistics.latency(list(chain.from_iterable(row["samples_s"])))
    row["items_per_s"] = row["batch_size"] / latency["mean"]


def blocks_of(row: Measurement) -> Blocks:
    return [
        [samples[start:end] for start, end in pairwise(accumulate(counts, initial=0))]
        for samples, counts in zip(row["samples_s"], row["samples_per_round"], strict=True)
    ]


def speedup_over(row: Measurement, other: Measurement) -> Speedup:
    """Return how many times as fast `row` is as `other`. They must have been timed together."""
    return statistics.speedup(blocks_of(row), blocks_of(other))


def by_speed(rows: Sequence[Measurement]) -> list[Measurement]:
    """Return the measurements that were timed, fastest first."""
    medians = [(row["latency_s"]["median"], row) for row in rows if row["latency_s"]]
    return [row for _, row in sorted(medians, key=lambda pair: pair[0])]
