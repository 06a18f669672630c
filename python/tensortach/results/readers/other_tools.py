"""The JSON of pytest-benchmark and of Google Benchmark. Each comes from one process."""

import re
from typing import Any, Literal, TypedDict

from tensortach.base.errors import InputError
from tensortach.results import units
from tensortach.results.readers import building
from tensortach.results.readers.shape import conformed
from tensortach.results.record import Git, Run
from tensortach.results.timing import FEWEST_FOR_A_SPREAD, Imported

PYTEST_BENCHMARK, GOOGLE_BENCHMARK = "pytest-benchmark", "google-benchmark"

_GOOGLE_SCHEMA = 1
_AGGREGATE = re.compile(r"(.*)_(mean|median|stddev|cv|BigO|RMS)", re.DOTALL)


class _Stats(TypedDict):
    median: float
    q1: float | None
    q3: float | None
    rounds: int
    iterations: int
    data: list[float]


class _Test(TypedDict):
    name: str
    fullname: str
    stats: _Stats


class _Cpu(TypedDict):
    brand_raw: str
    brand: str
    count: int | None


class _Host(TypedDict):
    machine: str
    system: str
    release: str
    python_version: str
    cpu: _Cpu


class _Commit(TypedDict):
    id: str
    dirty: bool


class _PytestFile(TypedDict):
    machine_info: _Host
    commit_info: _Commit
    datetime: str
    benchmarks: list[_Test]


class _Cache(TypedDict):
    level: int
    size: int


class _Context(TypedDict):
    date: str
    num_cpus: int
    caches: list[_Cache]
    json_schema_version: int


class _Row(TypedDict):
    name: str
    run_name: str
    family_index: int
    per_family_instance_index: int
    run_type: str
    aggregate_name: str
    error_occurred: bool
    error_message: str | None
    skipped: bool
    skip_message: str | None
    threads: int | None
    iterations: int
    # Checked where it is used: a `cv` of nothing is NaN, and a fitted curve has no time.
    real_time: Any
    time_unit: Literal["ns", "us", "ms", "s"] | None


def read_pytest_benchmark(document: dict[str, Any]) -> Run | None:
    if not {"benchmarks", "machine_info"} <= document.keys() and not _lists(document, "stats"):
        return None
    file = conformed(document, _PytestFile)
    host, commit = file["machine_info"], file["commit_info"]
    git: Git | None = None
    # Outside a repository the id is a word, such as "unversioned".
    if re.fullmatch(r"[0-9a-f]{7,64}", commit["id"]):
        git = {"sha": commit["id"], "dirty": commit["dirty"], "reason": None}
    return building.new_run(
        PYTEST_BENCHMARK,
        [_test(test) for test in file["benchmarks"]],
        file["datetime"],
        git,
        cpu=host["cpu"]["brand_raw"] or host["cpu"]["brand"] or None,
        architecture=host["machine"],
        logical_cpus=host["cpu"]["count"] or 0,
        system=f"{host['system']} {host['release']}".strip(),
        python=host["python_version"],
    )


def read_google_benchmark(document: dict[str, Any]) -> Run | None:
    if not {"benchmarks", "context"} <= document.keys() and not _lists(document, "real_time"):
        return None
    context = conformed(document.get("context"), _Context, "context")
    building.check_version(context["json_schema_version"], _GOOGLE_SCHEMA)
    groups: dict[tuple[str, int, int], list[_Row]] = {}
    for row in conformed(document["benchmarks"], list[_Row], "benchmarks"):
        name = row["run_name"] or row["name"]
        # Older releases tell an aggregate only by the end of its name.
        if not row["run_type"] and (found := _AGGREGATE.fullmatch(name)):
            name, row["aggregate_name"] = found.groups()
        if row["aggregate_name"] not in ("BigO", "RMS"):
            key = name, row["family_index"], row["per_family_instance_index"]
            groups.setdefault(key, []).append(row)
    # It does not name the CPU, but its caches tell most models apart.
    caches = ", ".join(f"L{c['level']} {units.size(c['size'])}" for c in context["caches"])
    return building.new_run(
        GOOGLE_BENCHMARK,
        [_repetitions(name, rows) for (name, _, _), rows in groups.items()],
        context["date"],
        cpu=f"a CPU with {caches}" if caches else None,
        logical_cpus=context["num_cpus"],
    )


def _lists(document: dict[str, Any], key: str) -> bool:
    rows = document.get("benchmarks")
    return isinstance(rows, list) and any(isinstance(row, dict) and key in row for row in rows)


def _test(test: _Test) -> Imported:
    row, stats = building.new_row(test["fullname"] or test["name"], PYTEST_BENCHMARK), test["stats"]
    if stats["data"]:
        return building.sampled(row, stats["data"], stats["iterations"])
    if stats["rounds"] < FEWEST_FOR_A_SPREAD:
        return building.summarized(row, stats["median"])
    return building.summarized(row, stats["median"], stats["q1"], stats["q3"])


def _repetitions(name: str, parts: list[_Row]) -> Imported:
    row = building.new_row(name, GOOGLE_BENCHMARK)
    row["threads"] = parts[0]["threads"]
    if failure := next((part for part in parts if part["error_occurred"]), None):
        row["status"], row["reason"] = "failed", failure["error_message"]
        return row
    if not (ran := [part for part in parts if not part["skipped"]]):
        row["status"], row["reason"] = "skipped", parts[0]["skip_message"]
        return row
    if timed := [p for p in ran if p["run_type"] != "aggregate" and not p["aggregate_name"]]:
        return building.sampled(row, [_seconds(part) for part in timed], timed[0]["iterations"])
    aggregates = {part["aggregate_name"]: part for part in ran}
    centre, deviation = aggregates.get("median") or aggregates.get("mean"), aggregates.get("stddev")
    if centre is None:
        raise InputError(f"{name[:100]!r} has no repetition, median or mean")
    return building.with_deviation(row, _seconds(centre), deviation and _seconds(deviation))


def _seconds(row: _Row) -> float:
    time = conformed(row["real_time"], float, f"the real_time of {row['name'][:100]!r}")
    return time * units.SECONDS[row["time_unit"] or "ns"]
