"""Runs an MLP on the GPU, for host data, our tensors, PyTorch's tensors and DLPack arrays."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensortach.backend import Layer
from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.device import extension
from tensortach.backend.cuda.dlpack import borrow, is_off_host
from tensortach.backend.cuda.mlp import CudaMlp, Forward
from tensortach.base.errors import DeviceError, InputError
from tensortach.mlp.readout import Readout
from tensortach.nn._tensor import Tensor, wrap


def _is_torch_cuda_tensor(values: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(values, torch.Tensor) and values.is_cuda


def _on_gpu(values: Any, name: str) -> CudaArray | None:
    data: Any = values._data if isinstance(values, Tensor) else values
    if isinstance(data, CudaArray):
        return data
    return borrow(data, name) if is_off_host(data) else None


class _Support(CudaMlp):
    """Adds what the extension must know of `Tensor`, and of data that needs converting."""

    tensor_type = Tensor
    as_tensor = staticmethod(wrap)

    def convert_and_run(self, forward: Forward, x: Any, precision: str, out: Any) -> Any:
        """Run data that is on the host, or that must be borrowed through DLPack."""
        rows = _on_gpu(x, "x")
        into = None if out is None else _on_gpu(out, "out")
        if out is not None and (rows is None) != (into is None):
            places = ("host", "GPU") if rows is None else ("GPU", "host")
            raise InputError("x is on the {}, but out is on the {}".format(*places))
        if rows is None:
            return self.run_on_host_data(forward, x, precision, out)
        if out is None or isinstance(out, Tensor):
            return forward(rows, precision, out)
        if _is_torch_cuda_tensor(out):
            # An autograd graph that saved `out` must learn that it changes.
            sys.modules["torch"].autograd.graph.increment_version(out)
        forward(rows, precision, into)
        return out


def _make_forward(layers: Sequence[Layer]) -> Forward:
    forward: Forward = extension().cuda_mlp.make_forward(_Support(layers))
    return forward


class CudaEngine:
    """Runs fixed layers on the GPU. `forward` returns the same kind of array as it is given.

    Only `forward` needs the GPU, so a pickled model loads anywhere and can be moved to the CPU.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        try:
            self.forward = _make_forward(layers)
        except DeviceError:
            self.forward = lambda *arguments: _make_forward(layers)(*arguments)


def answers_beside(outputs: Any, readout: Readout) -> Any:
    """Return the predictions on the device of `outputs`.

    Labels that the GPU cannot hold, such as strings, stay on the host.
    """
    is_torch = _is_torch_cuda_tensor(outputs)
    on_gpu = None if is_torch else _on_gpu(outputs, "outputs")
    if not is_torch and on_gpu is None:
        return readout.answers(outputs)
    values = outputs.cpu().numpy() if on_gpu is None else on_gpu.download()
    answers = np.asarray(readout.answers(values))
    dtype = {"b": np.bool_, "i": np.int64, "u": np.int64}.get(answers.dtype.kind, values.dtype)
    if readout.labels is not None and not _holds(dtype, readout.labels):
        return answers
    answers = answers.astype(dtype)
    if is_torch:
        return sys.modules["torch"].from_numpy(answers).to(outputs.device)
    uploaded: Any = CudaArray.upload(answers)
    return wrap(uploaded)


def _holds(dtype: Any, labels: Any) -> bool:
    with np.errstate(over="ignore"):
        return labels.dtype.kind in "biuf" and np.array_equal(labels.astype(dtype), labels)
