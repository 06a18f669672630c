"""The public benchmarks."""

import importlib
from typing import TYPE_CHECKING, Any

from tensortach.bench._benchmark import benchmark
from tensortach.bench._count import count
from tensortach.bench._race import race
from tensortach.bench._sweep import benchmark_one_setup, run_benchmarks
from tensortach.bench.backend_runners import (
    FACTORY,
    BackendRunner,
    BackendRunnerFactory,
    EnotBackendRunner,
    TorchCpuRunner,
    TorchCudaRunner,
)
from tensortach.bench.lineup import register_runtime
from tensortach.bench.side_by_side import BackendBenchmark, Backends, Benchmark
from tensortach.bench.sweep_case import (
    make_synthetic_data,
    measure_batch_throughput,
    measure_inference_latency_per_sample,
    measure_training_time_per_epoch,
)

if TYPE_CHECKING:
    from tensortach.bench.dataset_runner import BenchmarkRunner
    from tensortach.bench.runtime_runner import RuntimeBenchmarkRunner
    from tensortach.bench.saved import (
        load_and_run_benchmark,
        load_benchmark_info,
        save_benchmark_results,
    )
    from tensortach.bench.serialization import (
        BatchBenchmarkResult,
        BenchmarkConfig,
        BenchmarkInfo,
        BenchmarkResult,
        Framework,
        FrameworkInferenceProviderInfo,
        FrameworkInfo,
    )

__all__ = [
    "FACTORY",
    "BackendBenchmark",
    "BackendRunner",
    "BackendRunnerFactory",
    "Backends",
    "BatchBenchmarkResult",
    "Benchmark",
    "BenchmarkConfig",
    "BenchmarkInfo",
    "BenchmarkResult",
    "BenchmarkRunner",
    "EnotBackendRunner",
    "Framework",
    "FrameworkInferenceProviderInfo",
    "FrameworkInfo",
    "RuntimeBenchmarkRunner",
    "TorchCpuRunner",
    "TorchCudaRunner",
    "benchmark",
    "benchmark_one_setup",
    "count",
    "load_and_run_benchmark",
    "load_benchmark_info",
    "make_synthetic_data",
    "measure_batch_throughput",
    "measure_inference_latency_per_sample",
    "measure_training_time_per_epoch",
    "race",
    "register_runtime",
    "run_benchmarks",
    "save_benchmark_results",
]

# These import pydantic, which nothing else should wait for.
_ON_DEMAND = ("serialization", "dataset_runner", "runtime_runner", "saved")


def __getattr__(name: str) -> Any:
    for module in _ON_DEMAND if name in __all__ else ():
        names = vars(importlib.import_module(f"{__name__}.{module}"))
        if name in names:
            return names[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
