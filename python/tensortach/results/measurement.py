"""Making a measurement from timed blocks, and getting the blocks back."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise

from tensortach.results import statistics
from tensortach.results.record import Measurement, Speedup
from tensortach.results.statistics import Blocks

_NOT_TAKEN = "this run does not measure it"


def new_measurement(name: str, runtime: str, precision: str, batch_size: int) -> Measurement:
    """A row with nothing measured yet."""
    return {
        "name": name,
        "runtime": runtime,
        "runtime_version": None,
        "precision": precision,
        "device": "cpu",
        "batch_size": batch_size,
        "threads": None,
        "status": "ok",
        "reason": None,
        "samples_s": [],
        "samples_per_round": [],
        "calls_per_sample": 1,
        "latency_s": None,
        "items_per_s": None,
        "speedup": None,
        "error": None,
        "cost": {"params": None, "macs": None, "flops": None, "uncounted": None},
        "memory": {"peak_bytes": None},
        "energy": {"joules": None, "source": None},
        "unmeasured": dict.fromkeys(("cost", "memory", "energy"), _NOT_TAKEN),
    }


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
    """How many times faster `row` is than `other`. They must have taken turns in one schedule."""
    return statistics.speedup(blocks_of(row), blocks_of(other))


def by_speed(rows: Sequence[Measurement]) -> list[Measurement]:
    """The rows that were timed, fastest first."""
    medians = [(row["latency_s"]["median"], row) for row in rows if row["latency_s"]]
    return [row for _, row in sorted(medians, key=lambda pair: pair[0])]
