"""What the benchmark interfaces give: `BenchmarkInfo`, and two results that users dump as JSON."""

from typing import Any, TypedDict

from tensortach.results.readers import building
from tensortach.results.readers.shape import conformed
from tensortach.results.record import Run

BENCHMARK_INFO_VERSION = 1


class _Batch(TypedDict):
    batch_time: float


class _Result(TypedDict):
    results: list[_Batch]
    batch_times_median: float
    batch_times_std: float | None
    num_batches: int


class _Provider(TypedDict):
    properties: dict[str, Any]


class _Config(TypedDict):
    batch_size: int
    num_cores: int | None
    device: str
    inference_provider: _Provider


class _Info(TypedDict):
    framework: str
    package_versions: dict[str, str | None]
    benchmark: _Result
    config: _Config
    format_version: int


class _Metrics(TypedDict):
    seconds_per_batch_mean: float
    seconds_per_batch_std: float


class _Stage(TypedDict):
    metrics: _Metrics


class _Cpu(TypedDict):
    model: str | None
    architecture: str


class _Host(TypedDict):
    cpu: _Cpu


class _Benchmark(TypedDict):
    machine_info: _Host
    device: str
    timing: dict[str, dict[str, _Stage]]


def read_benchmark_info(document: dict[str, Any]) -> Run | None:
    if not {"benchmark", "config", "framework"} <= document.keys():
        return None
    building.check_version(document.get("format_version", 0), BENCHMARK_INFO_VERSION)
    info = conformed(document, _Info)
    result, config = info["benchmark"], info["config"]
    precision = str(config["inference_provider"]["properties"].get("precision") or "")
    # The file does not name its model, and two files must have a name in common.
    row = building.new_row("inference", info["framework"], precision, config["batch_size"] or 1)
    row["device"], row["threads"] = config["device"], config["num_cores"]
    if result["results"]:
        building.sampled(row, [batch["batch_time"] for batch in result["results"]])
    else:
        deviation = result["batch_times_std"] if result["num_batches"] > 1 else None
        building.with_deviation(row, result["batch_times_median"], deviation)
    packages = {name: version for name, version in info["package_versions"].items() if version}
    return building.new_run("BenchmarkInfo", [row], packages=packages)


def read_benchmark(document: dict[str, Any]) -> Run | None:
    """The dict of `tensortach.bench.benchmark`."""
    if not {"machine_info", "timing"} <= document.keys():
        return None
    result, rows = conformed(document, _Benchmark), []
    for batch, stages in result["timing"].items():
        digits = batch.removeprefix("batch_size_")
        size = int(digits) if digits.isdecimal() and len(digits) < 20 else 1
        for stage, figures in stages.items():
            row, metrics = building.new_row(f"{stage}, {batch}", "", "", size), figures["metrics"]
            row["device"] = result["device"]
            mean_s, deviation_s = (
                metrics["seconds_per_batch_mean"],
                metrics["seconds_per_batch_std"],
            )
            rows.append(building.with_deviation(row, mean_s, deviation_s or None))
    cpu = result["machine_info"]["cpu"]
    return building.new_run("benchmark", rows, cpu=cpu["model"], architecture=cpu["architecture"])


def read_side_by_side(document: dict[str, Any]) -> Run | None:
    """`Benchmark.results`: by backend, samples a second and three times in ms, or None."""
    timed = [figures for figures in document.values() if figures is not None]
    if not timed or not all(map(_is_backends_result, timed)):
        return None
    rows = []
    for name, figures in document.items():
        rows.append(row := building.new_row(name, name))
        if figures is None:
            row["status"] = "failed"
        else:
            _, sample_ms, batch_ms, deviation_ms = figures
            row["batch_size"] = max(1, round(batch_ms / sample_ms))
            building.with_deviation(row, batch_ms / 1000, deviation_ms / 1000 or None)
    return building.new_run("Benchmark.results", rows)


def _is_backends_result(figures: Any) -> bool:
    """It names no format, so it is known by its first figure being the second's reciprocal."""
    try:
        rate, sample_ms, _, _ = conformed(figures, list[float])
    except ValueError:
        return False
    return 990 < rate * sample_ms < 1010
