"""Reads the JSON of pytest-benchmark and of Google Benchmark. Each comes from one process."""

import re
from typing import Any, Literal

from pydantic import Field

from tensortach.base.errors import InputError
from tensortach.results import units
from tensortach.results.readers import building
from tensortach.results.readers.validation import FileModel, check_version, validated
from tensortach.results.record import Amount, Count, Git, Run
from tensortach.results.timing import FEWEST_FOR_A_SPREAD, Imported

PYTEST_BENCHMARK, GOOGLE_BENCHMARK = "pytest-benchmark", "google-benchmark"

_GOOGLE_SCHEMA = 1
_AGGREGATE = re.compile(r"(.*)_(mean|median|stddev|cv|BigO|RMS)", re.DOTALL)


class _Stats(FileModel):
    median: Amount
    q1: Amount | None = None
    q3: Amount | None = None
    rounds: Count = 0
    iterations: Count = 1
    data: list[Amount] = Field(default=[])


class _Test(FileModel):
    name: str = ""
    fullname: str = ""
    stats: _Stats


class _Cpu(FileModel):
    brand_raw: str = ""
    brand: str = ""
    count: Count = 0


class _Host(FileModel):
    machine: str = ""
    system: str = ""
    release: str = ""
    python_version: str = ""
    cpu: _Cpu = Field(default_factory=_Cpu)


class _Commit(FileModel):
    id: str = ""
    dirty: bool = False


class _PytestFile(FileModel):
    machine_info: _Host = Field(default_factory=_Host)
    commit_info: _Commit = Field(default_factory=_Commit)
    datetime: str = ""
    benchmarks: list[_Test]


class _Cache(FileModel):
    level: Count = 0
    size: Count = 0


class _Context(FileModel):
    date: str = ""
    num_cpus: Count = 0
    caches: list[_Cache] = Field(default=[])
    json_schema_version: Count = 0


class _Row(FileModel):
    name: str = ""
    run_name: str = ""
    family_index: Count = 0
    per_family_instance_index: Count = 0
    run_type: str = ""
    aggregate_name: str = ""
    error_occurred: bool = False
    error_message: str | None = None
    skipped: bool = False
    skip_message: str | None = None
    threads: Count | None = None
    iterations: Count = 1
    # This is checked only where it is used: a `cv` can be NaN, and a fitted curve has no time.
    real_time: Any = None
    time_unit: Literal["ns", "us", "ms", "s"] = "ns"


def read_pytest_benchmark(document: dict[str, Any]) -> Run | None:
    if not {"benchmarks", "machine_info"} <= document.keys() and not _lists(document, "stats"):
        return None
    file = validated(document, _PytestFile)
    host, commit = file.machine_info, file.commit_info
    git: Git | None = None
    # Outside a repository the id is a word, such as "unversioned".
    if re.fullmatch(r"[0-9a-f]{7,64}", commit.id):
        git = {"sha": commit.id, "dirty": commit.dirty, "reason": None}
    return building.new_run(
        PYTEST_BENCHMARK,
        [_test(test) for test in file.benchmarks],
        file.datetime,
        git,
        cpu=host.cpu.brand_raw or host.cpu.brand or None,
        architecture=host.machine,
        logical_cpus=host.cpu.count,
        system=f"{host.system} {host.release}".strip(),
        python=host.python_version,
    )


def read_google_benchmark(document: dict[str, Any]) -> Run | None:
    if not {"benchmarks", "context"} <= document.keys() and not _lists(document, "real_time"):
        return None
    context = validated(document.get("context") or {}, _Context, "context")
    check_version(context.json_schema_version, _GOOGLE_SCHEMA)
    groups: dict[tuple[str, int, int], list[_Row]] = {}
    for row in validated(document["benchmarks"], list[_Row], "benchmarks"):
        name = row.run_name or row.name
        # Older releases mark an aggregate only by the end of its name.
        if not row.run_type and (found := _AGGREGATE.fullmatch(name)):
            name, row.aggregate_name = found.groups()
        if row.aggregate_name not in ("BigO", "RMS"):
            groups.setdefault((name, row.family_index, row.per_family_instance_index), []).append(
                row
            )
    # The file does not name the CPU, but its caches tell most models apart.
    caches = ", ".join(f"L{cache.level} {units.size(cache.size)}" for cache in context.caches)
    return building.new_run(
        GOOGLE_BENCHMARK,
        [_repetitions(name, rows) for (name, _, _), rows in groups.items()],
        context.date,
        cpu=f"a CPU with {caches}" if caches else None,
        logical_cpus=context.num_cpus,
    )


def _lists(document: dict[str, Any], key: str) -> bool:
    rows = document.get("benchmarks")
    return isinstance(rows, list) and any(isinstance(row, dict) and key in row for row in rows)


def _test(test: _Test) -> Imported:
    row, stats = building.new_row(test.fullname or test.name, PYTEST_BENCHMARK), test.stats
    if stats.data:
        return building.sampled(row, stats.data, stats.iterations)
    if stats.rounds < FEWEST_FOR_A_SPREAD:
        return building.summarized(row, stats.median)
    return building.summarized(row, stats.median, stats.q1, stats.q3)


def _repetitions(name: str, parts: list[_Row]) -> Imported:
    row = building.new_row(name, GOOGLE_BENCHMARK)
    row["threads"] = parts[0].threads
    if failure := next((part for part in parts if part.error_occurred), None):
        row["status"], row["reason"] = "failed", failure.error_message
        return row
    if not (ran := [part for part in parts if not part.skipped]):
        row["status"], row["reason"] = "skipped", parts[0].skip_message
        return row
    if timed := [part for part in ran if part.run_type != "aggregate" and not part.aggregate_name]:
        return building.sampled(row, [_seconds(part) for part in timed], timed[0].iterations)
    aggregates = {part.aggregate_name: part for part in ran}
    centre, deviation = aggregates.get("median") or aggregates.get("mean"), aggregates.get("stddev")
    if centre is None:
        raise InputError(f"{name[:100]!r} has no repetition, median or mean")
    deviation_s = _seconds(deviation) if deviation else None
    return building.with_deviation(row, _seconds(centre), deviation_s)


def _seconds(row: _Row) -> float:
    time = validated(row.real_time, Amount, f"the real_time of {row.name[:100]!r}")
    return time * units.SECONDS[row.time_unit]
