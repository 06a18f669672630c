"""Runners, which join a backend and its input into one call to time, and their factory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from tensortach.base.checks import one_of
from tensortach.base.errors import InputError
from tensortach.base.optional import is_instance, require
from tensortach.compat.enot_lite.backends import Backend
from tensortach.models.eager import ModelFunction
from tensortach.models.samples import (
    call_spread,
    copied,
    differs,
    first_call,
    to_device,
    warn_of_copies,
)
from tensortach.runtimes.adapter import Setup
from tensortach.runtimes.pytorch import TorchSession
from tensortach.runtimes.threads import torch_threads

BUILT_IN: dict[str, type[Backend]] = {kind.__name__: kind for kind in Backend.__subclasses__()}
THREAD_COUNTS = ("inter_op_num_threads", "intra_op_num_threads", "openvino_num_threads")


class BackendRunner(ABC):
    """The base class of the runners that `BackendBenchmark` times."""

    @abstractmethod
    def run(self) -> None:
        """Run one inference."""

    def _running(self) -> AbstractContextManager[object]:
        """Returns a context that is entered once around all timed calls, and is not timed."""
        return nullcontext()


class EnotBackendRunner(BackendRunner):
    """Runs an ONNX backend. Override `backend_run`, not `run`."""

    def __init__(self, backend_instance: Backend, onnx_input: Mapping[str, Any]) -> None:
        self._backend, self._onnx_input = backend_instance, onnx_input

    def run(self) -> None:
        self.backend_run(self._backend, self._onnx_input)

    def backend_run(self, backend: Backend, onnx_input: Mapping[str, Any]) -> Any:
        return backend.run(onnx_input)

    def _running(self) -> AbstractContextManager[object]:
        backend = getattr(self, "_backend", None)
        return backend._running() if isinstance(backend, Backend) else nullcontext()


class _TorchRunner(BackendRunner):
    """Runs a module in eval mode without gradients. A module on another device is copied."""

    _device: str
    _threads: int | None = None

    def __init__(self, torch_model: Any, torch_input: Any) -> None:
        self._session = TorchSession(
            ModelFunction(torch_model), Setup(threads=None, device=self._device)
        )
        self._model, self._input = self._session.module, torch_input
        self._is_running = self._needs_copies = False
        self._is_spread: bool | None = None

    def torch_run(self, model: Any, inputs: Any) -> Any:
        """Call `model(inputs)`, or unpack a tuple or dict as arguments if that fails."""
        if self._is_spread is None:
            self._is_spread, result = first_call(model, trial := copied(inputs))
            self._needs_copies = differs(trial, inputs)
            if self._needs_copies:
                warn_of_copies()
            return result
        if self._needs_copies:
            inputs = copied(inputs)
        return call_spread(model, inputs) if self._is_spread else model(inputs)

    def run(self) -> None:
        if self._is_running:
            self._infer()
        else:
            with self._running():
                self._infer()

    def _infer(self) -> None:
        self.torch_run(self._model, self._input)

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._is_running = True
        try:
            with self._session.running(), torch_threads(self._threads):
                yield
        finally:
            self._is_running = False


class TorchCpuRunner(_TorchRunner):
    """Runs a PyTorch module on the CPU. Override `torch_run`, not `run`."""

    _device = "cpu"


class TorchCudaRunner(_TorchRunner):
    """Runs a PyTorch module on the GPU, with both transfers. Override the `torch_` methods."""

    _device = "cuda"

    def torch_input_to_cuda(self, torch_input: Any) -> Any:
        return to_device(torch_input, "cuda")

    def torch_output_to_cpu(self, torch_output: Any) -> None:
        if is_instance(torch_output, "torch", "Tensor"):
            torch_output.cpu()
        elif isinstance(torch_output, Iterable) and not isinstance(torch_output, str):
            parts = torch_output.values() if isinstance(torch_output, Mapping) else torch_output
            for part in parts:
                self.torch_output_to_cpu(part)
        else:
            raise RuntimeError(
                f"cannot bring a {type(torch_output).__name__} to the CPU: "
                "override torch_output_to_cpu"
            )

    def _infer(self) -> None:
        self.torch_output_to_cpu(self.torch_run(self._model, self.torch_input_to_cuda(self._input)))
        # An override may copy nothing back, and so wait for nothing.
        require("torch").cuda.synchronize()


class BackendRunnerFactory:
    """Builders of runners, by backend name. `FACTORY` is the one that `Benchmark` uses."""

    def __init__(self) -> None:
        self._builders: dict[str, Callable[..., Any]] = {}

    def register_builder(self, backend_name: str, builder: Callable[..., Any]) -> None:
        """Add or replace a backend. `builder` is a callable, or a class of callable objects."""
        if not callable(builder):
            raise InputError(f"the builder of {backend_name!r} must be callable")
        self._builders[backend_name] = builder

    def create(self, backend_name: str, **kwargs: Any) -> BackendRunner:
        builder: Any = self._builder(backend_name)
        if isinstance(builder, type) and not issubclass(builder, BackendRunner):
            builder = builder()
        runner: BackendRunner = builder(**kwargs)
        return runner

    def _builder(self, name: str) -> Callable[..., Any]:
        return self._builders[one_of("backend", name, self._builders)]


def _build_onnx(kind: type[Backend], onnx_model: Any, onnx_input: Any, **given: Any) -> Any:
    backend = kind(onnx_model, *map(given.get, THREAD_COUNTS))
    runner = given.get("enot_backend_runner") or EnotBackendRunner
    return runner(backend, backend._bind(onnx_input))


def _build_torch(kind: type[Backend], torch_model: Any, torch_input: Any, **given: Any) -> Any:
    if kind._device == "cuda":
        return (given.get("torch_cuda_runner") or TorchCudaRunner)(torch_model, torch_input)
    runner = (given.get("torch_cpu_runner") or TorchCpuRunner)(torch_model, torch_input)
    runner._threads = given.get("intra_op_num_threads")
    return runner


FACTORY = BackendRunnerFactory()
for _name, _kind in BUILT_IN.items():
    FACTORY.register_builder(
        _name, partial(_build_torch if _kind._runtime == "torch" else _build_onnx, _kind)
    )
