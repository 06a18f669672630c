"""The files that name their format: the records, and the profiler's JSON."""

import re
import reprlib
from itertools import chain
from typing import Any, TypedDict, cast

from tensortach.base.errors import InputError
from tensortach.profiling import document as profiler
from tensortach.results import record, statistics
from tensortach.results.measurement import new_measurement
from tensortach.results.readers import building
from tensortach.results.readers.shape import conformed
from tensortach.results.record import Measurement, Profile, Record, Run, SuiteRecord


class _Region(TypedDict):
    name: str
    calls: int
    avg_s: float


def read(document: dict[str, Any]) -> Run | None:
    if "format" not in document:
        return None
    kind, version = document["format"], document.get("version")
    if kind == profiler.FORMAT:
        building.check_version(version, profiler.VERSION)
        return _regions(conformed(document.get("profiler"), list[_Region], "profiler"))
    if kind == record.PROFILE_FORMAT:
        building.check_version(version, record.PROFILE_VERSION)
        row = _measurement(document.get("measurement"), "measurement")
        run = cast(Run, {**conformed(document | {"measurement": row}, Profile)})
        run["measurements"] = [row]
    elif kind == record.FORMAT:
        building.check_version(version, record.VERSION)
        rows = conformed(document.get("measurements"), list[Any], "measurements")
        shape = SuiteRecord if "suite" in document else Record if "model" in document else Run
        run = conformed(document | {"measurements": []}, shape)
        run["measurements"] = [_measurement(r, f"measurements[{at}]") for at, r in enumerate(rows)]
    else:
        raise InputError(f"its format is {reprlib.repr(kind)}, which is not that of a run")
    if not re.fullmatch(r"\w*", run["git"]["sha"] or ""):
        raise InputError(f"git.sha is {reprlib.repr(run['git']['sha'])}, which names no commit")
    return run


def _measurement(given: Any, place: str) -> Measurement:
    """The latency is worked out again, so that it cannot contradict the samples."""
    fields = conformed(given, dict[str, Any], place)
    row = conformed(
        {**new_measurement("", "", "", 1), **fields, "latency_s": None}, Measurement, place
    )
    if not row["name"]:
        raise InputError(f"{place} has no name")
    counts = [len(samples) for samples in row["samples_s"]]
    if counts != [sum(rounds) for rounds in row["samples_per_round"]]:
        row["samples_per_round"] = [[count] for count in counts]
    if sum(counts):
        row["latency_s"] = statistics.latency(list(chain.from_iterable(row["samples_s"])))
    elif row["status"] == "ok":
        raise InputError(f"{place} is marked ok, but has no samples_s")
    return row


def _regions(regions: list[_Region]) -> Run:
    rows = [
        building.sampled(building.new_row(r["name"], "profiler"), [r["avg_s"]], r["calls"])
        for r in regions
        if r["calls"]
    ]
    return building.new_run(profiler.FORMAT, rows)
