"""An MLP on the GPU: tells the kinds of data apart, and answers each in kind."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensortach.backend import Layer
from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.dlpack import borrow, is_off_host
from tensortach.backend.cuda.mlp import CudaMlp
from tensortach.base.errors import InputError
from tensortach.mlp.readout import Readout
from tensortach.nn._tensor import Tensor, wrap


def _is_pytorchs_on_gpu(values: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(values, torch.Tensor) and values.is_cuda


def _on_gpu(values: Any, name: str) -> CudaArray | None:
    data: Any = values._data if isinstance(values, Tensor) else values
    if isinstance(data, CudaArray):
        return data
    return borrow(data, name) if is_off_host(data) else None


class CudaEngine:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._mlp = CudaMlp(layers)

    def forward(self, x: Any, precision: str, out: Any, /) -> Any:
        if out is not None and getattr(out, "requires_grad", False):
            raise InputError("out requires a gradient, which an MLP's forward does not record")
        is_pytorchs = type(x) is not Tensor and _is_pytorchs_on_gpu(x)
        into_pytorchs = out is not None and type(out) is not Tensor and _is_pytorchs_on_gpu(out)
        if into_pytorchs:
            # A graph that saved `out` must learn that it changes.
            sys.modules["torch"].autograd.graph.increment_version(out)
        if is_pytorchs and (out is None or into_pytorchs):
            return self._mlp.on_pytorch(x, precision, out)
        rows = _on_gpu(x, "x")
        into = None if out is None else _on_gpu(out, "out")
        if out is not None and (rows is None) != (into is None):
            places = ("host", "GPU") if rows is None else ("GPU", "host")
            raise InputError("x is on the {}, but out is on the {}".format(*places))
        if rows is None:
            return self._mlp.on_host(x, precision, out)
        y: Any = self._mlp.on_array(rows, precision, into)
        if out is None:
            return wrap(y)
        if isinstance(out, Tensor):
            out._writes.count += 1
        return out


def answers_beside(outputs: Any, readout: Readout) -> Any:
    """The answers, where `outputs` are. Labels that the GPU cannot hold stay on the host."""
    is_pytorchs = _is_pytorchs_on_gpu(outputs)
    on_gpu = None if is_pytorchs else _on_gpu(outputs, "outputs")
    if not is_pytorchs and on_gpu is None:
        return readout.answers(outputs)
    values = outputs.cpu().numpy() if on_gpu is None else on_gpu.download()
    answers = np.asarray(readout.answers(values))
    dtype = {"b": np.bool_, "i": np.int64, "u": np.int64}.get(answers.dtype.kind, values.dtype)
    if readout.labels is not None and not _holds(dtype, readout.labels):
        return answers
    answers = answers.astype(dtype)
    if is_pytorchs:
        return sys.modules["torch"].from_numpy(answers).to(outputs.device)
    uploaded: Any = CudaArray.upload(answers)
    return wrap(uploaded)


def _holds(dtype: Any, labels: Any) -> bool:
    with np.errstate(over="ignore"):
        return labels.dtype.kind in "biuf" and np.array_equal(labels.astype(dtype), labels)
