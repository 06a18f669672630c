"""The caller's side of a worker: converts a model for each candidate, in a scratch folder."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from tensortach.base.errors import UnsupportedModelError, UserError
from tensortach.measure.cpus import thread_variables
from tensortach.measure.isolated import IsolatedCaller, call_isolated
from tensortach.measure.task import MetricsRequest, Task, TaskError
from tensortach.models.macs import Count
from tensortach.models.model import Model, ModelFormat
from tensortach.models.onnx_graph import file_precision
from tensortach.models.onnx_nodes import SourceNode, source_nodes
from tensortach.models.onnx_rewrite import ConversionTarget
from tensortach.models.python_files import Stored, store
from tensortach.racing.candidates import Candidate
from tensortach.racing.workload import ModelWorkload, WorkerSpec, convert_for
from tensortach.runtimes.adapter import Setup

# Loading may take this much longer for each byte of the model and its batch.
_LOAD_S_PER_BYTE = 1e-6
# TensorRT tries out kernels for minutes.
_GPU_LOAD_S = 1200


class ModelConverter:
    """Converts a model for one batch size, once for each format. Failures are `UserError`s.

    With `any_batch_size` the batch axis stays dynamic, so that smaller batches run too.
    """

    def __init__(
        self,
        model: Model,
        batch_size: int,
        threads: int,
        device: str,
        scratch: Path,
        any_batch_size: bool = False,
    ) -> None:
        self.model, self.batch_size, self.device = model, batch_size, device
        self.threads, self._scratch = threads, scratch
        self._target = ConversionTarget(
            model.rows, batch_size, scratch, self.isolate, any_batch_size
        )
        self._rows = store(model.rows, scratch / "rows.pickle")
        self._batch = store(self._target.batch(), scratch / "batch.pickle")
        self._formats: dict[ModelFormat, Stored | UserError] = {}
        self._specs_made = 0
        self._file_precision = functools.cache(file_precision)
        self._count: Count | None = None
        self._caller: IsolatedCaller | None = None
        self._running: tuple[Candidate, Callable[[], Path]] | None = None
        self._finished: dict[Candidate, Path | TaskError] = {}
        self._has_traffic = bool(model.rows.state) or model.rows.lengths_differ()

    @contextmanager
    def one_worker(self, candidates: Sequence[Candidate]) -> Iterator[None]:
        """Lets the conversions for these candidates share a worker, and so its imports.

        The first one starts at once, and runs while this process prepares the other candidates.
        """
        first = next((c for c in candidates if c.precision in c.runtime.converters), None)
        with closing(IsolatedCaller(self._environment(self.threads))) as self._caller:
            if first:
                self._caller.start(["onnxruntime.quantization", convert_for.__module__])
                with suppress(UserError, TaskError):  # `spec` will meet the error, and raise it.
                    arguments = first.runtime.converters[first.precision], self._unconverted(first)
                    wait = self._caller.begin(convert_for, *arguments, timeout_s=self._timeout_s())
                    self._running = first, wait
            yield
        self._caller = self._running = None

    def spec(self, candidate: Candidate) -> WorkerSpec:
        spec = self._unconverted(candidate)
        if convert := candidate.runtime.converters.get(candidate.precision):
            self._finish_running()
            path = self._finished.pop(candidate, None) or self.isolate(convert_for, convert, spec)
            if isinstance(path, TaskError):
                raise UnsupportedModelError(path.reason) from path
            spec = dataclasses.replace(spec, model=Stored(path))
        if candidate.runtime.format_for(self.model.native_format) == "onnx":
            file = self._file_precision(spec.model.load())
            spec = dataclasses.replace(spec, setup=spec.setup._replace(file=file))
        return spec

    def _finish_running(self) -> None:
        if self._running:
            (candidate, wait), self._running = self._running, None
            try:
                self._finished[candidate] = wait()
            except TaskError as error:
                self._finished[candidate] = error

    def _unconverted(self, candidate: Candidate) -> WorkerSpec:
        """Returns the spec with the model in the runtime's format, at its own precision."""
        candidate.check_available(self.device)
        self._specs_made += 1
        runtime = store(candidate.runtime, self._scratch / f"runtime{self._specs_made}.pickle")
        model = self._converted(candidate.runtime.format_for(self.model.native_format))
        threads, is_dynamic = candidate.threads or self.threads, bool(self._target.free_axes())
        setup = Setup(candidate.precision, threads, self.device, dynamic_shapes=is_dynamic)
        return WorkerSpec(
            runtime, model, setup, self.batch_size, self._batch, self._rows, self.model.rows.state
        )

    def task(self, spec: WorkerSpec, metrics: MetricsRequest | None = None) -> Task:
        in_process = spec.why_not_picklable is not None
        environment = self._environment(spec.setup.threads or self.threads)
        timeout_s = self._timeout_s() + spec.runtime.load().compile_s
        return Task(
            ModelWorkload, (spec,), environment, timeout_s, metrics, in_process, self._has_traffic
        )

    def count(self) -> Count:
        try:
            self._count = self._count or self.model.count(self._target)
        except Exception as error:  # It may be the user's code.
            raise UnsupportedModelError(TaskError.caused_by(error).reason) from error
        return self._count

    def source_nodes(self, module_prefix: str) -> list[SourceNode]:
        """Lists the nodes of the ONNX file that runtimes load, or that their own is made from."""
        path, feed = self._converted("onnx").load(), self._batch.load()
        nodes: list[SourceNode] = self.isolate(source_nodes, path, feed, module_prefix)
        return nodes

    def isolate(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Calls a function in a worker, where a crash costs only this call."""
        self._finish_running()
        environment, timeout_s = self._environment(self.threads), self._timeout_s()
        try:
            if self._caller:
                return self._caller.call(function, *arguments, timeout_s=timeout_s)
            return call_isolated(function, *arguments, environment=environment, timeout_s=timeout_s)
        except TaskError as error:
            raise UnsupportedModelError(error.reason) from error

    def _converted(self, model_format: ModelFormat) -> Stored:
        if model_format not in self._formats:
            try:
                model = self.model.as_format(model_format, self._target)
                self._formats[model_format] = store(model, self._scratch / f"{model_format}.pickle")
            except UserError as error:
                self._formats[model_format] = error
        converted = self._formats[model_format]
        if isinstance(converted, UserError):
            raise converted
        return converted

    def _environment(self, threads: int) -> dict[str, str]:
        # Temporary files go in the scratch folder, since a killed worker cannot delete its own.
        variables = {"TMPDIR": os.fspath(self._scratch), "NVIDIA_TF32_OVERRIDE": "0"}
        # Workers share what torch.compile builds, so only the first compiles.
        cache = os.environ.get("TORCHINDUCTOR_CACHE_DIR", os.fspath(self._scratch / "inductor"))
        return thread_variables(threads) | variables | {"TORCHINDUCTOR_CACHE_DIR": cache}

    def _timeout_s(self) -> float:
        size = 0
        for file in (file for file in self._scratch.iterdir() if file != self._rows.path):
            with suppress(FileNotFoundError):  # A running conversion deletes its temporary files.
                size += file.stat().st_size
        timeout_s = _GPU_LOAD_S if self.device == "cuda" else Task.load_timeout_s
        return timeout_s + _LOAD_S_PER_BYTE * size
