"""Reads the files that name their format: our records, and the profiler's JSON."""

import re
import reprlib
from collections.abc import Mapping
from itertools import chain
from typing import Any, cast

from tensortach.base.errors import InputError
from tensortach.profiling import document as profiler
from tensortach.results import record, statistics
from tensortach.results.measurement import new_measurement
from tensortach.results.readers import building
from tensortach.results.readers.validation import FileModel, check_version, validated
from tensortach.results.record import Amount, Count, Measurement, Profile, Record, Run, SuiteRecord

# A record that another program has trimmed or written needs only its names and timings.
_DEFAULTS = {
    "version": record.VERSION,
    "created": "",
    "machine": building.unknown_machine(),
    "git": dict.fromkeys(("sha", "dirty", "reason")),
    "notes": [],
    "model": {"name": "", "random_weights": False, "inputs": [], "data": None},
    "verdicts": [],
    "suite": {"paths": [], "filter": None, "calibration_s": {}},
}


class _Region(FileModel):
    name: str
    calls: Count = 0
    avg_s: Amount


def read(document: dict[str, Any]) -> Run | None:
    if "format" not in document:
        return None
    kind, version = document["format"], document.get("version")
    if kind == profiler.FORMAT:
        check_version(version, profiler.VERSION)
        return _regions(validated(document.get("profiler"), list[_Region], "profiler"))
    whole = _with_defaults(document, _DEFAULTS)
    if kind == record.PROFILE_FORMAT:
        check_version(version, record.PROFILE_VERSION)
        row = _measurement(document.get("measurement"), "measurement")
        run = cast(Run, {**validated(whole | {"measurement": row}, Profile)})
        run["measurements"] = [row]
    elif kind == record.FORMAT:
        check_version(version, record.VERSION)
        rows = validated(document.get("measurements"), list[Any], "measurements")
        shape = SuiteRecord if "suite" in document else Record if "model" in document else Run
        run = validated(whole | {"measurements": []}, shape)
        run["measurements"] = [_measurement(r, f"measurements[{at}]") for at, r in enumerate(rows)]
    else:
        raise InputError(f"its format is {reprlib.repr(kind)}, which is not that of a run")
    if not re.fullmatch(r"\w*", run["git"]["sha"] or ""):
        raise InputError(f"git.sha is {reprlib.repr(run['git']['sha'])}, which names no commit")
    return run


def _with_defaults(given: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in the keys that are missing or null, in nested objects too."""
    whole = dict(given)
    for key, default in defaults.items():
        if given.get(key) is None:
            whole[key] = default
        elif isinstance(given[key], dict) and isinstance(default, dict) and key != "unmeasured":
            whole[key] = _with_defaults(given[key], default)
    return whole


def _measurement(given: Any, place: str) -> Measurement:
    """Read a measurement, and compute its latency again so that it agrees with its timings."""
    fields = _with_defaults(validated(given, dict[str, Any], place), new_measurement("", "", "", 1))
    row = validated(fields | {"latency_s": None}, Measurement, place)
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
        building.sampled(building.new_row(region.name, "profiler"), [region.avg_s], region.calls)
        for region in regions
        if region.calls
    ]
    return building.new_run(profiler.FORMAT, rows)
