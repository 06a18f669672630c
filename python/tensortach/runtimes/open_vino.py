"""OpenVINO on the CPU, tuned for latency."""

import re
from pathlib import Path
from typing import Any

from tensortach.base.errors import UnsupportedModelError, one_line
from tensortach.base.optional import require
from tensortach.models.inputs import Array, Feed
from tensortach.runtimes.adapter import Call, Runtime, Settings

_PRODUCTS = ("FullyConnected", "MatMul", "Convolution", "Deconvolution")
# Narrowest first: one narrow product is enough to say that the model is not float32.
_PRECISION_NAMES = {
    "i8": "int8",
    "u8": "int8",
    "bf16": "bfloat16",
    "f16": "float16",
    "f32": "float32",
}


class OpenVinoSession:
    def __init__(self, path: Path, precision: str, threads: int) -> None:
        self._openvino = require("openvino")
        config = {
            "PERFORMANCE_HINT": "LATENCY",
            # Left alone, it picks bfloat16 wherever the CPU has that.
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads,
            # The schedule chooses the CPUs, and its threads may use them all.
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        try:
            self._compiled = self._openvino.Core().compile_model(str(path), "CPU", config)
        except RuntimeError as error:
            raise UnsupportedModelError(f"OpenVINO cannot load it: {_cause(error)}") from error
        self._request = self._compiled.create_infer_request()

    def bind(self, feed: Feed) -> Call:
        inputs = feed if len(feed) > 1 else next(iter(feed.values()))
        share_inputs = share_outputs = True
        return Call(self._request.infer, (inputs, share_inputs, share_outputs))

    def outputs(self, result: Any) -> list[Array]:
        return list(result.to_tuple())

    def read_back(self) -> Settings:
        layers = [node.get_rt_info() for node in self._compiled.get_runtime_model().get_ops()]
        used = {
            layer["runtimePrecision"].astype(str)
            for layer in layers
            if layer["layerType"].astype(str) in _PRODUCTS
        }
        used.add(self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())
        precision = next(name for short, name in _PRECISION_NAMES.items() if short in used)
        threads = int(self._compiled.get_property("INFERENCE_NUM_THREADS"))
        return Settings(precision, threads, self._openvino.__version__.partition("-")[0])


def _cause(error: RuntimeError) -> str:
    """Its messages open with a trail of C++ source lines."""
    if missing := re.search(r"No conversion rule found for operations: (.+)", str(error)):
        return f"it lacks the operators {missing[1].strip()}"
    return one_line(RuntimeError(re.sub(r"(?m)^(Exception from|Check ').*:\d+:$", "", str(error))))


RUNTIME = Runtime("openvino", "onnx", ("float32",), ("openvino", "onnx"), OpenVinoSession)
