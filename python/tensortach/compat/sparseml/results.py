"""The results of a benchmark over a data set, as pydantic models."""

from __future__ import annotations

import builtins
import json
from collections.abc import Iterable
from enum import Enum
from typing import Annotated, Any

from pydantic import BaseModel, Field

from tensortach.base.checks import number_below, whole_number
from tensortach.base.errors import InputError
from tensortach.results import statistics
from tensortach.results.readers.compat import BENCHMARK_INFO_VERSION

_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_AtLeastOne = Annotated[int, Field(ge=1)]
_Count = Annotated[int, Field(ge=0)]


class Framework(str, Enum):
    """The frameworks that a saved result may name. Only the first five can be run."""

    unknown = "unknown"
    onnx = "onnx"
    pytorch = "pytorch"
    openvino = "openvino"
    tensortach = "tensortach"
    deepsparse = "deepsparse"
    keras = "keras"
    tensorflow_v1 = "tensorflow_v1"


class _Model(BaseModel):
    """A pydantic model that keeps pydantic 1's `dict` and `json` methods."""

    def dict(self, **options: Any) -> builtins.dict[str, Any]:
        return self.model_dump(**options)

    def json(self, *, indent: int | None = None, sort_keys: bool = False, **options: Any) -> str:
        plain = self.model_dump(mode="json", **options)
        return json.dumps(plain, indent=indent, sort_keys=sort_keys)


class FrameworkInferenceProviderInfo(_Model):
    """What ran the model, and on which device: cpu or gpu."""

    name: str
    description: str
    device: str
    supported_sparsification: builtins.dict[str, Any] | None = None
    available: bool = False
    properties: builtins.dict[str, Any] = {}
    warnings: list[str] | None = None


class FrameworkInfo(_Model):
    framework: Framework
    package_versions: builtins.dict[str, str | None]
    inference_providers: list[FrameworkInferenceProviderInfo]


class BatchBenchmarkResult(_Model):
    """One timed batch. `batch_time` is in seconds."""

    batch_time: _Positive
    batches_per_second: _Positive
    items_per_second: _Positive
    ms_per_batch: _Positive
    ms_per_item: _Positive
    batch_size: _AtLeastOne

    @classmethod
    def from_result(cls, batch_time: float, batch_size: int) -> BatchBenchmarkResult:
        if (batch_time := number_below("batch_time", batch_time)) == 0:
            raise InputError("batch_time must be above 0")
        batch_size = whole_number("batch_size", batch_size)
        return cls(
            batch_time=batch_time,
            batch_size=batch_size,
            **_rates(batch_time, batches=1, items=batch_size),
        )


class BenchmarkResult(_Model):
    """The summary of a benchmark's batches, with times in seconds.

    `batch_times_median_90` is the median of the fastest 90%; `batch_times_p90` is a percentile.
    """

    results: list[BatchBenchmarkResult] = []
    batch_times_mean: _Positive
    batch_times_median: _Positive
    batch_times_std: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    batch_times_median_90: _Positive
    batch_times_median_95: _Positive
    batch_times_median_99: _Positive
    items_per_second: _Positive
    batches_per_second: _Positive
    ms_per_batch: _Positive
    ms_per_item: _Positive
    num_items: _AtLeastOne
    num_batches: _AtLeastOne
    batch_times_p90: _Positive | None = None
    batch_times_p95: _Positive | None = None
    batch_times_p99: _Positive | None = None

    @classmethod
    def from_results(
        cls, results: Iterable[BatchBenchmarkResult | float], batch_size: int | None = None
    ) -> BenchmarkResult:
        """Summarize timed batches, given as results or as seconds with one `batch_size`."""
        batches = []
        for result in results:
            if isinstance(result, BatchBenchmarkResult):
                batches.append(result)
            elif batch_size is None:
                raise TypeError("results that are times need a batch_size")
            else:
                batches.append(BatchBenchmarkResult.from_result(result, batch_size))
        if not batches:
            raise InputError("results is empty: it needs at least one batch")
        times = [batch.batch_time for batch in batches]
        items, spread = sum(batch.batch_size for batch in batches), statistics.spread(times)
        figures = _rates(sum(times), len(batches), items)
        for percent in (90, 95, 99):
            figures[f"batch_times_median_{percent}"] = statistics.median_of_fastest(times, percent)
            figures[f"batch_times_p{percent}"] = statistics.percentile(times, percent)
        return cls(
            results=batches,
            batch_times_mean=spread.mean,
            batch_times_median=statistics.median_of_fastest(times, 100),
            batch_times_std=spread.std,
            num_items=items,
            num_batches=len(batches),
            **figures,
        )


class BenchmarkConfig(_Model):
    """How a benchmark was run. 0 `iterations` is one pass over the data."""

    batch_size: _AtLeastOne = 1
    iterations: _Count = 1
    warmup_iterations: _Count = 0
    num_cores: _AtLeastOne = 1
    device: str
    framework_args: builtins.dict[str, Any] = {}
    inference_provider: FrameworkInferenceProviderInfo


class BenchmarkInfo(_Model):
    """The contents of a saved result file."""

    framework: Framework
    package_versions: builtins.dict[str, str | None]
    benchmark: BenchmarkResult
    config: BenchmarkConfig
    format_version: Annotated[int, Field(le=BENCHMARK_INFO_VERSION)] = BENCHMARK_INFO_VERSION


def _rates(seconds: float, batches: int, items: int) -> dict[str, float]:
    return {
        "batches_per_second": batches / seconds,
        "items_per_second": items / seconds,
        "ms_per_batch": 1000 * seconds / batches,
        "ms_per_item": 1000 * seconds / items,
    }
