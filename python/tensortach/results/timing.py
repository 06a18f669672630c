"""What a comparison needs to know of each benchmark of a run."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple, TypedDict, cast

from tensortach.results import statistics
from tensortach.results.record import Measurement, Run, Status

_SETTINGS = ("device", "precision", "batch_size", "threads")
FEWEST_FOR_A_SPREAD = 3
# A mean over this long has met the machine's short stalls many times.
_STEADY_S = 0.1


class Summary(TypedDict):
    """A median or mean, and the quartiles or a deviation either way, where the file has them."""

    centre: float
    low: float | None
    high: float | None


class Imported(Measurement, total=False):
    """From a file that is not a record. With `summary_s` it has no samples and no `latency_s`.

    `conditions` must be equal for two times to be comparable.
    """

    summary_s: Summary
    conditions: dict[str, str]


class Timing(NamedTuple):
    """`process_s` has each process's median. `spread_s` is None for a brief, lone figure."""

    status: Status
    reason: str | None
    time_s: float | None
    process_s: list[float]
    spread_s: tuple[float, float] | None
    calibration_s: float | None
    conditions: dict[str, str]


def time_of(row: Measurement) -> float | None:
    """The median call, or the figure that its file has for it. None unless the row is `ok`."""
    if row["status"] != "ok":
        return None
    if summary := cast(Imported, row).get("summary_s"):
        return statistics.median([summary["centre"]])
    return statistics.median(list(chain.from_iterable(row["samples_s"])))


def named(run: Run) -> dict[str, Measurement]:
    """Each measurement under a name of its own. A model's rows differ by batch size too."""
    rows: dict[str, Measurement] = {}
    seen: Counter[str] = Counter()
    sizes = {(row["name"], row["batch_size"]) for row in run["measurements"]}
    has_batches = "model" in run or len(sizes) > len({name for name, _ in sizes})
    for row in run["measurements"]:
        name = stem = row["name"] + (f", batch {row['batch_size']}" if has_batches else "")
        while name in rows:
            seen[stem] += 1
            name = f"{stem} ({seen[stem] + 1})"
        rows[name] = row
    return rows


def timings(run: Run) -> dict[str, Timing]:
    suite = cast(Mapping[str, Any], run).get("suite")
    calibrations = suite["calibration_s"] if suite else {}
    return {
        name: _timing(row, calibrations.get(row["name"], [])) for name, row in named(run).items()
    }


def _timing(row: Measurement, calibration_s: list[list[float]]) -> Timing:
    settings = {key: cast(Mapping[str, Any], row)[key] for key in _SETTINGS}
    conditions = {key: str(value) for key, value in settings.items() if value}
    conditions |= cast(Imported, row).get("conditions", {})
    if row["status"] != "ok":
        return Timing(row["status"], row["reason"], None, [], None, None, conditions)
    processes = [statistics.median(samples) for samples in row["samples_s"] if samples]
    if row["in_process"]:
        # Its heats all ran in one process, so they are not independent.
        processes = []
    paces = [statistics.median(rounds) for rounds in calibration_s if rounds]
    pace = statistics.geometric_mean(paces) if paces else None
    return Timing("ok", None, time_of(row), processes, _spread(row), pace, conditions)


def _spread(row: Measurement) -> tuple[float, float] | None:
    if summary := cast(Imported, row).get("summary_s"):
        low, high = summary["low"], summary["high"]
        return None if low is None or high is None else (low, high)
    samples, calls = list(chain.from_iterable(row["samples_s"])), row["calls_per_sample"]
    is_steady = calls >= FEWEST_FOR_A_SPREAD and calls * sum(samples) >= _STEADY_S
    is_enough = is_steady or len(samples) >= FEWEST_FOR_A_SPREAD
    return statistics.quartiles(samples) if is_enough else None
