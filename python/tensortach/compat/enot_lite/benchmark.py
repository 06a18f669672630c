"""`Benchmark` times one model on several backends, one after the other."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from enum import Enum
from typing import Any

from tensortach.base.checks import whole_number
from tensortach.base.errors import InputError, UserError, one_line
from tensortach.base.optional import is_instance
from tensortach.base.text import printable
from tensortach.compat.enot_lite.runners import (
    BUILT_IN,
    FACTORY,
    THREAD_COUNTS,
    BackendRunner,
    EnotBackendRunner,
    TorchCpuRunner,
    TorchCudaRunner,
)
from tensortach.compat.in_process import located, rows_for
from tensortach.measure.asynchronous import AwaitedCall
from tensortach.measure.loop import time_calls
from tensortach.measure.machine import describe_machine
from tensortach.models.loading import load_model
from tensortach.models.samples import leading_sizes, to_device
from tensortach.results import statistics, units
from tensortach.runtimes.as_given import AsGivenSession, device_of

Result = tuple[float, float, float, float]

_COLUMNS = (
    "backend",
    "FPS",
    "normalized time per sample (ms)",
    "mean time per batch (ms)",
    "stdev (ms)",
)


class Backends(Enum):
    """The built-in backends, by device."""

    ALL = "all"
    CPU = "cpu"
    CUDA = "cuda"


class BackendBenchmark:
    """Times a runner: `warmup` calls, then `repeat` groups of `number`."""

    def __init__(self, warmup: int, repeat: int, number: int) -> None:
        self._warmup = whole_number("warmup", warmup, 0)
        self._repeat = whole_number("repeat", repeat)
        self._number = whole_number("number", number)

    def benchmark(self, backend_runner: BackendRunner) -> tuple[float, float]:
        """Return a call's mean time and its deviation between the groups, in milliseconds."""
        with getattr(backend_runner, "_running", nullcontext)():
            run = AwaitedCall(backend_runner.run)
            time_calls(run.function, (), self._warmup)
            groups = [time_calls(run.function, (), self._number) for _ in range(self._repeat)]
        mean_s, deviation_s = statistics.mean_and_deviation(groups)
        return 1000 * mean_s, 1000 * deviation_s


class Benchmark:
    """Times an ONNX model, a PyTorch module, or both, on each of `backends`.

    `backends` is one of `Backends`, or lists names and classes of `tensortach.bench.backend` and
    names registered with `FACTORY`. `batch_size` must be that of the inputs, or None for 1.
    """

    def __init__(
        self,
        batch_size: int | None,
        onnx_model: Any = None,
        onnx_input: Mapping[str, Any] | None = None,
        enot_backend_runner: type[BackendRunner] | None = EnotBackendRunner,
        torch_model: Any = None,
        torch_input: Any = None,
        torch_cpu_runner: type[BackendRunner] | None = TorchCpuRunner,
        torch_cuda_runner: type[BackendRunner] | None = TorchCudaRunner,
        backends: Iterable[str | type] | Backends = Backends.ALL,
        warmup: int = 50,
        repeat: int = 50,
        number: int = 50,
        inter_op_num_threads: int | None = None,
        intra_op_num_threads: int | None = None,
        openvino_num_threads: int | None = None,
    ) -> None:
        self._batch_size = 1 if batch_size is None else whole_number("batch_size", batch_size)
        self._timer = BackendBenchmark(warmup, repeat, number)
        counts = inter_op_num_threads, intra_op_num_threads, openvino_num_threads
        self._given: dict[str, Any] = {
            "onnx_model": onnx_model,
            "onnx_input": onnx_input,
            "enot_backend_runner": enot_backend_runner or EnotBackendRunner,
            "torch_model": torch_model,
            "torch_input": torch_input,
            "torch_cpu_runner": torch_cpu_runner or TorchCpuRunner,
            "torch_cuda_runner": torch_cuda_runner or TorchCudaRunner,
            # 0 is the runtimes' own word for "choose".
            **{
                name: None if count is None else whole_number(name, count, 0) or None
                for name, count in zip(THREAD_COUNTS, counts, strict=True)
            },
        }
        for name, runner in self._given.items():
            if name.endswith("_runner") and not callable(runner):
                raise InputError(f"{name} must be a BackendRunner class, not {runner!r}")
        self._names = [name for name in _names_of(backends) if self._has_model_for(name)]
        if not self._names and onnx_model is None and torch_model is None:
            raise InputError("there is no model to benchmark: give onnx_model or torch_model")
        for side in sorted({_side_of(name) for name in self._names if name in BUILT_IN}):
            self._check(side, batch_size)
        self._results: dict[str, Result | None] = {}
        self._failures: dict[str, str] = {}

    def run(self) -> None:
        """Time each backend. One that fails gets None, and Ctrl-C keeps the finished results."""
        self._results, self._failures = {}, {}
        for name in self._names:
            try:
                mean, deviation = self._timer.benchmark(FACTORY.create(name, **self._given))
            except Exception as error:  # It is a runtime's code, or the user's.
                kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
                self._results[name], self._failures[name] = None, kind + one_line(error)
            else:
                size = self._batch_size
                self._results[name] = 1000 * size / mean, mean / size, mean, deviation

    @property
    def results(self) -> dict[str, Result | None]:
        """For each backend: samples/s, ms per sample, ms per batch, and the last's deviation."""
        return dict(self._results)

    @property
    def failures(self) -> dict[str, str]:
        """The reason for each result that is None."""
        return dict(self._failures)

    def print_results(self) -> None:
        on_gpu = any(
            result and name in BUILT_IN and BUILT_IN[name]._device == "cuda"
            for name, result in self._results.items()
        )
        machine = describe_machine(None, "cuda" if on_gpu else "cpu")
        print(f"CPU: {machine['cpu'] or machine['architecture']}, {machine['usable_cpus']} usable")
        if gpu := machine["gpu"]:
            print(f"GPU: {gpu['name']}")
        print(f"System: {machine['system']}, Python {machine['python']}")
        print("Packages:", ", ".join(map(" ".join, machine["packages"].items())))
        print(f"Batch size: {self._batch_size}\n")
        rows = [list(_COLUMNS)]
        for name, result in self._results.items():
            rows.append([name, *(map(_figure, result) if result else ["failed", *"---"])])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *cells in rows:
            print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
        for name, reason in self._failures.items():
            print(printable(f"{name} failed: {reason}"))

    def _has_model_for(self, name: str) -> bool:
        return name not in BUILT_IN or self._given[f"{_side_of(name)}_model"] is not None

    def _check(self, side: str, batch_size: int | None) -> None:
        model, inputs = self._given[f"{side}_model"], self._given[f"{side}_input"]
        if inputs is None:
            raise InputError(f"{side}_model was given without {side}_input")
        sizes = leading_sizes(inputs)
        runners = self._given["torch_cpu_runner"], self._given["torch_cuda_runner"]
        if side == "onnx":
            rows = rows_for(load_model(located(model, "onnx_model")), inputs, "onnx_input")
            if rows.unbatched != set(rows.arrays):
                # A first axis may also be a lone sample's features, or a shared table's.
                sizes = [len(rows)]
        elif not is_instance(model, "torch.nn", "Module"):
            raise InputError(f"torch_model must be a torch.nn.Module, not {type(model).__name__}")
        elif runners == (TorchCpuRunner, TorchCudaRunner):  # These pass the input on unchanged.
            session = AsGivenSession(model, device_of(model), to_device)
            with session.running():
                self._given["torch_input"] = session.try_sample(inputs, "torch_input")
        # A list may also be the batch itself, as a detector's list of images is.
        is_listed = isinstance(inputs, list) and len(inputs) == batch_size
        if batch_size is not None and sizes and batch_size not in sizes and not is_listed:
            raise InputError(
                f"batch_size is {batch_size}, but {side}_input has {sizes[0]} rows: "
                "pass None if it has no batch axis"
            )


def _side_of(name: str) -> str:
    return "torch" if BUILT_IN[name]._runtime == "torch" else "onnx"


def _names_of(backends: Iterable[str | type] | Backends) -> list[str]:
    if isinstance(backends, str) and backends in [group.value for group in Backends]:
        backends = Backends(backends)
    if isinstance(backends, Backends):
        return [name for name, kind in BUILT_IN.items() if backends.value in ("all", kind._device)]
    is_one = isinstance(backends, str) or not isinstance(backends, Iterable)
    listed: list[object] = [backends] if is_one else list(backends)
    if not listed:
        raise InputError("backends is empty: name at least one, or pass Backends.ALL")
    names = [str(getattr(entry, "__name__", entry)) for entry in listed]
    for name in names:
        FACTORY._builder(name)
    return list(dict.fromkeys(names))


def _figure(value: float) -> str:
    return f"{value:.2f}" if value >= 1 else units.three_digits(value)
