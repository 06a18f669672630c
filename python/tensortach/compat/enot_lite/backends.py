"""The backends that `Benchmark` compares. Each names a runtime, a precision and a device."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from operator import is_
from typing import Any, ClassVar

import numpy as np

from tensortach.base.errors import InputError
from tensortach.compat.in_process import located, open_session, rows_for
from tensortach.data.inputs import Array
from tensortach.models.loading import load_model
from tensortach.racing.arguments import checked_device
from tensortach.runtimes.adapter import Session, Setup


class Backend:
    """Runs a model on one runtime. It loads, and calibrates for int8, on its first input."""

    _runtime: ClassVar[str] = "onnxruntime"
    _precision: ClassVar[str] = "float32"
    _device: ClassVar[str] = "cpu"

    def __init__(
        self,
        model: Any,
        inter_op_num_threads: int | None = None,
        intra_op_num_threads: int | None = None,
        openvino_num_threads: int | None = None,
    ) -> None:
        threads, lanes = intra_op_num_threads, inter_op_num_threads or 1
        if self._runtime == "openvino":
            threads = openvino_num_threads or threads
        if checked_device(self._device) != "cpu":
            threads, lanes = None, 1
        self._setup = Setup(self._precision, threads, self._device, lanes)
        self._model = load_model(located(model))
        self._session: Session | None = None
        self._shapes: list[tuple[int, ...]] = []
        self._names: list[str] = []
        self._bound: list[Any] = []
        self._function: Callable[..., Any]

    def run(self, output_names: Any = None, input_feed: Any = None) -> list[Array]:
        """Return all outputs, for `run(inputs)` or, as in ONNX Runtime, `run(None, inputs)`."""
        if input_feed is None:
            input_feed = output_names
        elif output_names is not None:
            raise InputError("a backend gives all the outputs: output_names must be None")
        bound = self._bound
        is_dict = type(input_feed) is dict
        if not (is_dict and len(input_feed) == len(bound) > 0) or not all(
            map(is_, map(input_feed.get, self._names), bound)
        ):
            self._bind(input_feed)
        result = self._function(*self._arguments)
        if type(result) is list:
            return result
        assert self._session is not None
        return [result] if type(result) is np.ndarray else self._session.outputs(result)

    def __call__(self, *inputs: Any, **named: Any) -> list[Array]:
        return self.run(named or (inputs[0] if len(inputs) == 1 else inputs))

    def _bind(self, given: Any) -> Any:
        """Prepares the call. Returns `given`, or its converted arrays if it needed converting."""
        rows = rows_for(self._model, given, "onnx_input")
        feed = rows.batch(len(rows))
        if (shapes := [array.shape for array in feed.values()]) != self._shapes:
            self._session = open_session(self._model, rows, len(rows), self._runtime, self._setup)
            self._shapes = shapes
        assert self._session is not None
        if type(given) is dict and _fits(given, feed):
            # Bound in place, so that the call sees what is later written into the arrays.
            feed = {name: given[name] for name in feed}
        else:
            given = feed
        self._function, self._arguments = self._session.bind(feed)
        self._names, self._bound = list(given), list(given.values())
        return given

    def _running(self) -> AbstractContextManager[object]:
        return self._session.running() if self._session else nullcontext()


def _fits(given: Mapping[str, Any], feed: Mapping[str, Array]) -> bool:
    return given.keys() == feed.keys() and all(
        type(array) is np.ndarray
        and array.flags.c_contiguous
        and (array.shape, array.dtype) == (feed[name].shape, feed[name].dtype)
        for name, array in given.items()
    )


class OrtCpuBackend(Backend):
    """ONNX Runtime on the CPU."""


class OrtOpenvinoFloatBackend(Backend):
    """OpenVINO itself, at float32."""

    _runtime = "openvino"


class OrtOpenvinoInt8Backend(Backend):
    """OpenVINO itself, at int8."""

    _runtime, _precision = "openvino", "int8"


class TensortachCpu(Backend):
    """Our engine on the CPU."""

    _runtime = "tensortach"


class TorchCpu(Backend):
    """Eager PyTorch on the CPU."""

    _runtime = "torch"


class OrtCudaBackend(Backend):
    """ONNX Runtime's CUDA provider."""

    _device = "cuda"


class OrtTensorrtFloatBackend(Backend):
    """ONNX Runtime's TensorRT provider, at float32."""

    _runtime, _device = "tensorrt", "cuda"


class OrtTensorrtFloatOptimBackend(Backend):
    """ONNX Runtime's TensorRT provider, at float16."""

    _runtime, _precision, _device = "tensorrt", "float16", "cuda"


class OrtTensorrtInt8Backend(Backend):
    """ONNX Runtime's TensorRT provider, at int8."""

    _runtime, _precision, _device = "tensorrt", "int8", "cuda"


class TensortachCuda(Backend):
    """Our engine on the GPU."""

    _runtime, _device = "tensortach", "cuda"


class TorchCuda(Backend):
    """Eager PyTorch on the GPU."""

    _runtime, _device = "torch", "cuda"
