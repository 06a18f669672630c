"""The adapter for OpenVINO on the CPU, tuned for latency."""

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensortach.base.errors import UnsupportedModelError, one_line
from tensortach.base.optional import require
from tensortach.data.inputs import Array, Feed, Rows, State
from tensortach.models.onnx_graph import file_precision
from tensortach.results.statistics import relative_error
from tensortach.runtimes import conversions
from tensortach.runtimes.adapter import Call, Calls, Runtime, Script, Session, Settings, Setup
from tensortach.runtimes.operators import OperatorTime
from tensortach.runtimes.profilers.open_vino import profile_nodes

_PRODUCTS = ("FullyConnected", "MatMul", "Convolution", "Deconvolution")
# Narrowest first: one narrow product is enough to say that the model is not float32.
_PRECISION_NAMES = {
    "i8": "int8",
    "u8": "int8",
    "bf16": "bfloat16",
    "f16": "float16",
    "f32": "float32",
}
_HINTS = {"bfloat16": ("bf16", "BF16"), "float16": ("f16", "FP16")}
_SUSPECT_ERROR = 0.1
# The parts of its error messages that are about its own C++ source, not about the cause.
_BOILERPLATE = re.compile(
    r"Exception from \S+:\d+:|Check '.*' failed at \S+:\d+:"
    r"|^(FrontEnd API failed|Model wasn't fully converted|-- \S+ with a message).*"
    r"|^(While validating node |Summary:|-- Conversion is failed).*"
    r"|Run workload with environment variable.*",
    re.MULTILINE,
)


class OpenVinoSession(Session):
    def __init__(self, path: Path, setup: Setup) -> None:
        self._openvino = require("openvino")
        self._core, self._path, self._file = self._openvino.Core(), path, setup.file
        hint, capability = _HINTS.get(setup.precision, ("f32", "FP32"))
        if capability not in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            raise UnsupportedModelError(f"OpenVINO has no {setup.precision} kernels for this CPU")
        self._config = {
            "PERFORMANCE_HINT": "LATENCY",
            # By default it picks bfloat16 wherever the CPU has that.
            "INFERENCE_PRECISION_HINT": hint,
            "INFERENCE_NUM_THREADS": setup.threads or 0,
            # The schedule chooses the CPUs, and its threads may use them all.
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        try:
            self._compiled = self._core.compile_model(str(path), "CPU", self._config)
        except RuntimeError as error:
            raise UnsupportedModelError(f"OpenVINO cannot load it: {_cause(error)}") from error
        self._request = self._compiled.create_infer_request()
        self._input_names = {name for port in self._compiled.inputs for name in port.get_names()}

    def bind(self, feed: Feed) -> Call:
        share_inputs = share_outputs = True
        return Call(self._request.infer, (self._used(feed), share_inputs, share_outputs))

    def _with_state(self, kept: Feed, state: State) -> Calls:
        infer, pairs = self._request.infer, list(state.items())

        def step(feed: Feed) -> Any:
            outputs = infer(feed | kept, True, True)
            for position, name in pairs:
                kept[name] = outputs[position].copy()  # The next call writes to the same buffer.
            return outputs

        return Calls(step, lambda feed: (self._named(feed),), self.outputs)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if _BOILERPLATE.search(str(error)):
                raise RuntimeError(_cause(error)) from error
            raise

    def outputs(self, result: Any) -> list[Array]:
        return list(result.to_tuple())

    def export(self, folder: Path) -> Script:
        conversions.copy_onnx(self._path, folder)
        body = f"""
            config = {self._config!r}
            compiled = openvino.Core().compile_model(str(HERE / "model.onnx"), "CPU", config)
            names = {{name for port in compiled.inputs for name in port.get_names()}}
            request = compiled.create_infer_request()

            def run(feed):
                used = {{name: array for name, array in feed.items() if name in names}}
                return list(request.infer(used, share_inputs=True).to_tuple())
        """
        return Script("import openvino", body)

    def read_back(self) -> Settings:
        layers = [node.get_rt_info() for node in self._compiled.get_runtime_model().get_ops()]
        used = {
            layer["runtimePrecision"].astype(str)
            for layer in layers
            if layer["layerType"].astype(str) in _PRODUCTS
        }
        if used.isdisjoint(_PRECISION_NAMES):
            used.add(self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())
        precision = next(name for short, name in _PRECISION_NAMES.items() if short in used)
        stored, quantizes_activations = self._file or file_precision(self._path)
        if not stored.endswith(("float16", "float32", "float64")):
            # Quantized weights with float activations are reported as float kernels.
            precision = precision if quantizes_activations and stored == "int8" else stored
        threads = int(self._compiled.get_property("INFERENCE_NUM_THREADS"))
        (device,) = self._compiled.get_property("EXECUTION_DEVICES")
        version = self._openvino.__version__.partition("-")[0]
        return Settings(precision, threads, version, device.lower())

    def profile(self, feed: Feed, calls: int) -> list[OperatorTime]:
        # Compiled from this object, so that the two have the same names for their nodes.
        source = self._core.read_model(str(self._path))
        compiled = self._core.compile_model(source, "CPU", self._config | {"PERF_COUNT": True})
        return profile_nodes(source, compiled, self._used(feed), calls)

    def _used(self, feed: Feed) -> Feed | Array:
        """Returns a lone input as an array, which is faster than a dict."""
        return next(iter(feed.values())) if len(feed) == 1 else self._named(feed)

    def _named(self, feed: Feed) -> Feed:
        """Leaves out the inputs that OpenVINO dropped."""
        return {name: array for name, array in feed.items() if name in self._input_names}


def _int8(path: Path, setup: Setup, rows: Rows, batch_size: int) -> Path:
    """Quantizes with per-channel scales, unless per-tensor scales are more accurate.

    On one thread, 2026.5 gets some fully connected layers with per-channel scales quite wrong.
    """

    def first_output(file: Path) -> Array:
        session = OpenVinoSession(file, setup._replace(precision="float32"))
        with session.running():
            return session.outputs(session.bind(rows.batch(batch_size)).run())[0].copy()

    file = conversions.calibrated_int8(path, setup, rows, batch_size)
    exact = first_output(path)
    error = relative_error(first_output(file), exact)
    if error > _SUSPECT_ERROR:
        other = conversions.calibrated_int8(path, setup, rows, batch_size, per_channel=False)
        return other if relative_error(first_output(other), exact) < error else file
    return file


def _cause(error: RuntimeError) -> str:
    if missing := re.search(r"(?:rule found for|the following ONNX) operations: (.+)", str(error)):
        return f"it lacks the operators {missing[1].strip()}"
    return one_line(RuntimeError(_BOILERPLATE.sub("", str(error))))


RUNTIME = Runtime(
    "openvino",
    ("onnx",),
    ("float32", "bfloat16", "float16", "int8"),
    ("openvino", "onnx"),
    OpenVinoSession,
    converters={"int8": _int8},
    opt_in=("bfloat16",) if platform.machine() in ("aarch64", "arm64") else ("float16",),
)
