"""Reads the results of the interfaces in `compat/`: `BenchmarkInfo`, and two dicts as JSON."""

from typing import Any

from pydantic import Field

from tensortach.results.readers import building
from tensortach.results.readers.validation import FileModel, check_version, validated
from tensortach.results.record import Amount, Count, Run

BENCHMARK_INFO_VERSION = 1


class _Batch(FileModel):
    batch_time: Amount


class _Result(FileModel):
    results: list[_Batch] = Field(default=[])
    batch_times_median: Amount
    batch_times_std: Amount | None = None
    num_batches: Count = 0


class _Provider(FileModel):
    properties: dict[str, Any] = Field(default={})


class _Config(FileModel):
    batch_size: Count = 1
    num_cores: Count | None = None
    device: str = ""
    inference_provider: _Provider = Field(default_factory=_Provider)


class _Info(FileModel):
    framework: str = ""
    package_versions: dict[str, str | None] = Field(default={})
    benchmark: _Result
    config: _Config


class _Metrics(FileModel):
    seconds_per_batch_mean: Amount
    seconds_per_batch_std: Amount


class _Stage(FileModel):
    metrics: _Metrics


class _Cpu(FileModel):
    model: str | None = None
    architecture: str = ""


class _Host(FileModel):
    cpu: _Cpu = Field(default_factory=_Cpu)


class _Benchmark(FileModel):
    machine_info: _Host = Field(default_factory=_Host)
    device: str = ""
    timing: dict[str, dict[str, _Stage]]


def read_benchmark_info(document: dict[str, Any]) -> Run | None:
    if not {"benchmark", "config", "framework"} <= document.keys():
        return None
    check_version(document.get("format_version"), BENCHMARK_INFO_VERSION)
    info = validated(document, _Info)
    result, config = info.benchmark, info.config
    precision = str(config.inference_provider.properties.get("precision") or "")
    # The file does not name its model, and two files must have a name in common.
    row = building.new_row("inference", info.framework, precision, config.batch_size or 1)
    row["device"], row["threads"] = config.device, config.num_cores
    if result.results:
        building.sampled(row, [batch.batch_time for batch in result.results])
    else:
        deviation = result.batch_times_std if result.num_batches > 1 else None
        building.with_deviation(row, result.batch_times_median, deviation)
    packages = {name: version for name, version in info.package_versions.items() if version}
    return building.new_run("BenchmarkInfo", [row], packages=packages)


def read_benchmark(document: dict[str, Any]) -> Run | None:
    """Read the dict that `tensortach.bench.benchmark` returns."""
    if not {"machine_info", "timing"} <= document.keys():
        return None
    result, rows = validated(document, _Benchmark), []
    for batch, stages in result.timing.items():
        digits = batch.removeprefix("batch_size_")
        size = int(digits) if digits.isdecimal() and len(digits) < 20 else 1
        for name, stage in stages.items():
            row, metrics = building.new_row(f"{name}, {batch}", "", "", size), stage.metrics
            row["device"], deviation_s = result.device, metrics.seconds_per_batch_std or None
            rows.append(building.with_deviation(row, metrics.seconds_per_batch_mean, deviation_s))
    cpu = result.machine_info.cpu
    return building.new_run("benchmark", rows, cpu=cpu.model, architecture=cpu.architecture)


def read_side_by_side(document: dict[str, Any]) -> Run | None:
    """Read `Benchmark.results`: for each backend, a rate and three times in ms, or None."""
    timed = [figures for figures in document.values() if figures is not None]
    if not timed or not all(map(_is_backends_result, timed)):
        return None
    rows = []
    for name, figures in document.items():
        rows.append(row := building.new_row(name, name))
        if figures is None:
            row["status"] = "failed"
        else:
            _, sample_ms, batch_ms, deviation_ms = map(float, figures)
            row["batch_size"] = max(1, round(batch_ms / sample_ms))
            building.with_deviation(row, batch_ms / 1000, deviation_ms / 1000 or None)
    return building.new_run("Benchmark.results", rows)


def _is_backends_result(figures: Any) -> bool:
    """Recognize this unmarked format by its first figure being the second's reciprocal."""
    try:
        rate, sample_ms, _, _ = validated(figures, list[Amount])
    except ValueError:
        return False
    return 990 < rate * sample_ms < 1010
