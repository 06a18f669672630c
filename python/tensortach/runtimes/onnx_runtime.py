"""The adapter for ONNX Runtime, with its CPU, CUDA and TensorRT providers."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tensortach.base.errors import UnsupportedModelError, one_line
from tensortach.base.optional import require
from tensortach.data.inputs import Feed, State
from tensortach.models.onnx_graph import file_precision
from tensortach.runtimes import conversions
from tensortach.runtimes.adapter import Call, Calls, Runtime, Script, Session, Settings, Setup
from tensortach.runtimes.operators import OperatorTime
from tensortach.runtimes.profilers.onnx_runtime import profile_nodes

_CPU, _CUDA, _TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))


class OnnxRuntimeSession(Session):
    def __init__(self, path: Path, setup: Setup, tensorrt: bool = False) -> None:
        self._runtime = require("onnxruntime")
        self._path, self._setup = path, setup
        self._providers = _providers(setup, tensorrt)
        self._provider = self._providers[0][0]
        if self._provider not in self._runtime.get_available_providers():
            raise UnsupportedModelError(
                f"this ONNX Runtime has no {self._provider}: install onnxruntime-gpu in its place"
            )
        self._session = self._open(self._options(), path)
        self._input_names = [value.name for value in self._session.get_inputs()]
        self._output_names = [value.name for value in self._session.get_outputs()]

    def bind(self, feed: Feed) -> Call:
        return Call(self._session.run, (self._output_names, self._used(feed)))

    def _with_state(self, kept: Feed, state: State) -> Calls:
        run, names, pairs = self._session.run, self._output_names, list(state.items())

        def step(feed: Feed) -> Any:
            outputs = run(names, feed | kept)
            for position, name in pairs:
                kept[name] = outputs[position]
            return outputs

        return Calls(step, lambda feed: (self._used(feed),), self.outputs)

    def read_back(self) -> Settings:
        precision = (self._setup.file or file_precision(self._path)).weights
        options = self._session.get_provider_options().get(_TENSORRT, {})
        if precision == "float32" and options.get("trt_fp16_enable") in ("1", "True", "true"):
            precision = "float16"
        threads = self._session.get_session_options().intra_op_num_threads or None
        device = "cpu" if self._session.get_providers()[0] == _CPU else "cuda"
        return Settings(precision, threads, self._runtime.__version__, device)

    def export(self, folder: Path) -> Script:
        conversions.copy_onnx(self._path, folder)
        preload = "onnxruntime.preload_dlls()" if self._setup.device == "cuda" else ""
        body = f"""
            {preload}
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = {self._setup.threads or 0}
            options.inter_op_num_threads = 1
            session = onnxruntime.InferenceSession(
                str(HERE / "model.onnx"), options, providers={self._providers!r}
            )
            names = [value.name for value in session.get_inputs()]

            def run(feed):
                return session.run(None, {{name: feed[name] for name in names}})
        """
        return Script("import onnxruntime", body)

    def stages(self, feed: Feed) -> Mapping[str, Callable[[], object]]:
        if self._setup.device == "cpu":
            return {}
        arrays, binding = self._used(feed), self._session.io_binding()
        on_gpu = self._runtime.OrtValue.ortvalue_from_numpy
        values = {name: on_gpu(array, "cuda", 0) for name, array in arrays.items()}
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        for name in self._output_names:
            binding.bind_output(name, "cuda", 0)

        def to_gpu() -> None:
            for name, value in values.items():
                value.update_inplace(arrays[name])
            binding.synchronize_inputs()

        def compute() -> None:
            self._session.run_with_iobinding(binding)
            binding.synchronize_outputs()

        return {"to_gpu": to_gpu, "compute": compute, "to_cpu": binding.copy_outputs_to_cpu}

    def profile(self, feed: Feed, calls: int) -> list[OperatorTime]:
        on_gpu, can_save_graph = self._setup.device == "cuda", self._provider != _TENSORRT
        return profile_nodes(
            self._path, self._open, self._options(), self._used(feed), calls, on_gpu, can_save_graph
        )

    def _used(self, feed: Feed) -> Feed:
        """Leaves out the inputs that the exporter dropped because the model ignores them."""
        return {name: feed[name] for name in self._input_names}

    def _options(self) -> Any:
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads = self._setup.threads or 0
        options.inter_op_num_threads = self._setup.inter_op_threads
        if self._setup.inter_op_threads > 1:  # In its default mode the count has no effect.
            options.execution_mode = self._runtime.ExecutionMode.ORT_PARALLEL
        options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
        return options

    def _open(self, options: Any, path: Path) -> Any:
        if self._setup.device == "cuda" and hasattr(self._runtime, "preload_dlls"):
            self._runtime.preload_dlls()  # Finds CUDA's libraries where pip has put them.
        try:
            session = self._runtime.InferenceSession(str(path), options, providers=self._providers)
        except Exception as error:  # Its errors share no base class.
            cause = one_line(error).replace(f"Load model from {path} failed:", "")
            raise UnsupportedModelError(f"ONNX Runtime cannot load it: {cause}") from error
        # Otherwise it would fall back to the CPU with only a warning, at load or in a run.
        session.disable_fallback()
        if session.get_providers()[0] != self._provider:
            raise UnsupportedModelError(
                f"{self._provider} did not start: install the CUDA, cuDNN or TensorRT libraries "
                "that this ONNX Runtime was built for"
            )
        return session


def _providers(setup: Setup, tensorrt: bool) -> list[tuple[str, dict[str, Any]]]:
    if setup.device == "cpu":
        return [(_CPU, {})]
    # Its default, TF32, keeps only 10 bits of a float32's mantissa.
    providers: list[tuple[str, dict[str, Any]]] = [(_CUDA, {"use_tf32": "0"}), (_CPU, {})]
    flags = {
        "trt_fp16_enable": setup.precision != "float32",
        "trt_int8_enable": setup.precision == "int8",
    }
    return [(_TENSORRT, flags), *providers] if tensorrt else providers


RUNTIME = Runtime(
    "onnxruntime",
    ("onnx",),
    ("float32", "int8"),
    ("onnxruntime", "onnx"),
    OnnxRuntimeSession,
    cuda_precisions=("float32", "float16"),
    converters={"int8": conversions.int8_for_onnx_runtime, "float16": conversions.float16},
)
TENSORRT = Runtime(
    "tensorrt",
    ("onnx",),
    (),
    ("onnxruntime", "onnx"),
    partial(OnnxRuntimeSession, tensorrt=True),
    cuda_precisions=("float32", "float16", "int8"),
    converters={"int8": conversions.calibrated_int8},
)
