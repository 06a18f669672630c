"""The `BenchmarkRunner` for every runtime that has an adapter."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

from tensortach.base.checks import one_of, whole_number
from tensortach.base.errors import InputError
from tensortach.compat.in_process import located, open_session, rows_for
from tensortach.compat.sparseml.results import (
    BatchBenchmarkResult,
    Framework,
    FrameworkInferenceProviderInfo,
    FrameworkInfo,
)
from tensortach.compat.sparseml.runner import BenchmarkRunner
from tensortach.measure.cpus import usable_cpus
from tensortach.measure.loop import time_calls
from tensortach.measure.machine import describe_machine
from tensortach.models.loading import load_model
from tensortach.models.model import Model
from tensortach.models.samples import copied
from tensortach.models.shapes import Shapes
from tensortach.racing.arguments import checked_device
from tensortach.racing.candidates import NATIVE_RUNTIME
from tensortach.results import statistics
from tensortach.runtimes import RUNTIMES
from tensortach.runtimes.adapter import PRECISIONS, Session, Settings, Setup

_RUNTIME_OF = {
    "onnx": "onnxruntime",
    "pytorch": "torch",
    "openvino": "openvino",
    "tensortach": "tensortach",
}
_FRAMEWORK_OF = {runtime: name for name, runtime in _RUNTIME_OF.items()} | {"tensorrt": "onnx"}
_ARGUMENTS = ("precision", "threads", "inter_op_threads", "shapes")


class RuntimeBenchmarkRunner(BenchmarkRunner):
    """Runs anything that `race` takes. The framework, provider and device default to the model's.

    `provider` is cpu, cuda, or a runtime's name, such as tensorrt, numpy or a registered one.
    `framework_args` may hold `precision`, `threads`, `inter_op_threads` and `shapes`.
    """

    def __init__(
        self,
        model: Any,
        batch_size: int = 1,
        iterations: int = 0,
        warmup_iterations: int = 0,
        framework: str | None = None,
        provider: str | None = None,
        device: str | None = None,
        framework_args: Mapping[str, Any] | None = None,
    ) -> None:
        self._model = located(model)
        self._batch_size = whole_number("batch_size", batch_size)
        self._iterations = whole_number("iterations", iterations, 0)
        self._warm_ups = whole_number("warmup_iterations", warmup_iterations, 0)
        self._provider, place = _provider_and_device(provider, device)
        self._asked_runtime = _runtime_for(framework, self._provider)
        self._arguments = dict(framework_args or {})
        self._setup = _setup_from(self._arguments, checked_device(place))
        self._loaded: Model | None = None
        self._session: Session | None = None
        self._layout: object = None
        self._rows = 0
        self._settings: Settings | None = None

    def run_batch(self, batch: Any, *args: Any, **kwargs: Any) -> BatchBenchmarkResult:
        """Time the runtime's call on one batch. A new shape first reloads the model, untimed."""
        if args or kwargs:
            raise InputError("the built-in runtimes take their options in framework_args")
        if self._session is None or _layout_of(batch) != self._layout:
            model = self._loaded or self._load_for(batch, None)
            rows = rows_for(model, batch, "batch")
            batch = rows.batch(len(rows))
            if self._session is None or _layout_of(batch) != self._layout:
                self._session = open_session(model, rows, len(rows), self._runtime, self._setup)
                self._layout, self._rows = _layout_of(batch), len(rows)
                with self._session.running():
                    self._settings = self._session.read_back()
        with self._session.running():
            # A copy, since the model may write to a batch that comes round again.
            samples = time_calls(*self._session.bind(copied(batch)), 1)
        return BatchBenchmarkResult.from_result(statistics.readable(samples)[0], self._rows)

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def device(self) -> str:
        return "cpu" if self._setup.device == "cpu" else "gpu"

    @property
    def framework(self) -> Framework:
        return Framework(_FRAMEWORK_OF.get(self._runtime, "unknown"))

    @property
    def framework_args(self) -> dict[str, Any]:
        return dict(self._arguments)

    @property
    def framework_info(self) -> FrameworkInfo:
        return FrameworkInfo(
            framework=self.framework,
            package_versions=self.package_versions,
            inference_providers=[self.inference_provider],
        )

    @property
    def inference_provider(self) -> FrameworkInferenceProviderInfo:
        """The provider. After a run, its `properties` are the runtime's reported settings."""
        return FrameworkInferenceProviderInfo(
            name=self._provider,
            description=f"{self._runtime} on the {self.device.upper()}",
            device=self.device,
            available=True,
            properties=self._settings._asdict() if self._settings else {},
            warnings=list(self._loaded.notes) if self._loaded else [],
        )

    @property
    def iterations(self) -> int:
        return self._iterations

    @property
    def model(self) -> Any:
        return self._model

    @property
    def num_cores(self) -> int:
        used = self._settings.threads if self._settings else None
        return used or self._setup.threads or len(usable_cpus())

    @property
    def package_versions(self) -> dict[str, str | None]:
        machine = describe_machine(None)
        return {**machine["packages"], "numpy": machine["numpy"]}

    @property
    def warmup_iterations(self) -> int:
        return self._warm_ups

    @property
    def _runtime(self) -> str:
        if self._asked_runtime:
            return self._asked_runtime
        return NATIVE_RUNTIME[(self._loaded or self._load_for(None, None)).native_format]

    def _load_for(self, data: Any, shapes: Shapes | None) -> Model:
        self._loaded = load_model(self._model, data, shapes or self._arguments.get("shapes"))
        self._session = None
        return self._loaded


def _layout_of(batch: Any) -> object:
    if not isinstance(batch, dict):
        return None
    return [(k, type(v), getattr(v, "shape", 0), getattr(v, "dtype", 0)) for k, v in batch.items()]


def _provider_and_device(provider: str | None, device: str | None) -> tuple[str, str]:
    places = {"cpu": "cpu", "gpu": "cuda", "cuda": "cuda"}
    place = None if device is None else places.get(str(device).lower().removesuffix(":0"))
    if device is not None and place is None:
        raise InputError(f"unknown device {device!r}: choose from {', '.join(places)}")
    if provider is None:
        return place or "cpu", place or "cpu"
    name = provider if provider in RUNTIMES else str(provider).lower()
    name = name.removesuffix("executionprovider")
    if name not in (choices := ["cpu", "cuda", *RUNTIMES]):
        raise InputError(f"unknown provider {provider!r}: choose from {', '.join(choices)}")
    implied = "cuda" if name == "tensorrt" else places.get(name)
    if place and implied and place != implied:
        raise InputError(f"provider {provider!r} does not run on device {device!r}")
    return name, place or implied or "cpu"


def _runtime_for(framework: str | None, provider: str) -> str | None:
    """Returns the runtime's name, or None for the model's own."""
    name = "unknown" if framework is None else str(getattr(framework, "value", framework)).lower()
    if name != "unknown" and name not in _RUNTIME_OF:
        lack = "tensortach cannot run the" if name in Framework.__members__ else "unknown"
        raise InputError(f"{lack} framework {name!r}: choose from {', '.join(_RUNTIME_OF)}")
    if provider not in RUNTIMES:
        return _RUNTIME_OF.get(name)
    if name not in ("unknown", "onnx", _FRAMEWORK_OF.get(provider, name)):
        raise InputError(f"provider {provider!r} does not belong to framework {name!r}")
    return provider


def _setup_from(arguments: dict[str, Any], device: str) -> Setup:
    try:
        json.dumps(arguments, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"framework_args cannot be saved as JSON: {error}") from error
    if unused := [key for key in arguments if key not in _ARGUMENTS]:
        known = ", ".join(_ARGUMENTS)
        warnings.warn(f"framework_args {unused} are saved, but only {known} act", stacklevel=3)
    threads = arguments.get("threads")
    return Setup(
        one_of("precision", arguments.get("precision", "float32"), PRECISIONS, "framework_args: "),
        None if threads is None else whole_number("framework_args: threads", threads),
        device,
        whole_number("framework_args: inter_op_threads", arguments.get("inter_op_threads", 1)),
    )
