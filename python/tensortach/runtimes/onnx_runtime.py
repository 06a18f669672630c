"""ONNX Runtime on the CPU: the file as it is, or dynamically quantized."""

from pathlib import Path
from typing import Any

import numpy as np

from tensortach.base.errors import UnsupportedModelError, one_line
from tensortach.base.onnx_file import read_onnx
from tensortach.base.optional import require
from tensortach.models.inputs import Array, Feed
from tensortach.models.onnx_graph import graph_precision
from tensortach.runtimes.adapter import Call, Runtime, Settings


class OnnxRuntimeSession:
    def __init__(self, path: Path, precision: str, threads: int) -> None:
        self._runtime = runtime = require("onnxruntime")
        self._path = _quantized(path) if precision == "int8" else path
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
        try:
            self._session = runtime.InferenceSession(
                str(self._path), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # Its errors share no base class.
            cause = one_line(error).replace(f"Load model from {self._path} failed:", "")
            raise UnsupportedModelError(f"ONNX Runtime cannot load it: {cause}") from error
        self._output_names = [output.name for output in self._session.get_outputs()]

    def bind(self, feed: Feed) -> Call:
        return Call(self._session.run, (self._output_names, feed))

    def outputs(self, result: list[Any]) -> list[Array]:
        return [np.asarray(output) for output in result]

    def read_back(self) -> Settings:
        threads = self._session.get_session_options().intra_op_num_threads
        return Settings(graph_precision(read_onnx(self._path)), threads, self._runtime.__version__)


def _quantized(path: Path) -> Path:
    """An int8 copy beside `path`, made once for all the processes that will load it."""
    target = path.with_suffix(".int8.onnx")
    if target.exists():
        return target
    model = read_onnx(path)
    if (precision := graph_precision(model)) != "float32":
        raise UnsupportedModelError(f"only float32 can be quantized, and the file is {precision}")
    try:
        # reduce_range keeps the 16-bit sums of CPUs without VNNI from saturating.
        require("onnxruntime.quantization").quantize_dynamic(
            path,
            target,
            per_channel=True,
            reduce_range=True,
            use_external_data_format=path.with_name(f"{path.name}.data").exists(),
        )
    except Exception as error:
        raise UnsupportedModelError(f"quantize_dynamic failed: {one_line(error)}") from error
    if graph_precision(read_onnx(target)) != "int8":
        target.unlink()
        raise UnsupportedModelError("quantize_dynamic finds no product to quantize in this graph")
    return target


RUNTIME = Runtime(
    "onnxruntime", "onnx", ("float32", "int8"), ("onnx", "onnxruntime"), OnnxRuntimeSession
)
