"""The Python side of an MLP's forward pass on the GPU.

bindings/cuda_mlp.cpp checks the arguments and launches the kernels. It calls back here only to
pack weights, to allocate or copy an array, and to raise an error.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensortach.backend.arguments import check_width, forward_input, precision_index
from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.device import extension, require_gpu
from tensortach.backend.cuda.layout import Shape
from tensortach.backend.protocol import Layer, numbered
from tensortach.base.arrays import FloatArray

# It takes x, the precision and out.
Forward = Callable[[Any, str, Any], Any]


class ArrayLibrary(NamedTuple):
    """Describes a library whose GPU arrays the forward pass reads and writes without DLPack."""

    array_type: type
    float32: object
    float16: object
    empty: Callable[[Any, Shape], Any]  # makes the output for an input
    copy: Callable[[Any], Any]  # makes a row-major copy
    current_stream: Callable[[int], int] | None = None
    note_write: Callable[[Any], None] | None = None


class CudaMlp:
    """Holds fixed layers for the extension, which packs them at each precision's first use."""

    our_library = ArrayLibrary(
        CudaArray,
        np.dtype(np.float32),
        np.dtype(np.float16),
        empty=lambda x, shape: CudaArray.empty(shape),
        copy=CudaArray.copy,
    )

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = numbered(layers)
        self.inputs, self.outputs = len(layers[0].weights), len(layers[-1].bias)
        for *_, activation in self._layers:
            extension().cuda_mlp.check_activation(activation)

    @staticmethod
    def pytorch_library() -> ArrayLibrary | None:
        """Describe PyTorch's tensors, or return None while the program has not imported it."""
        torch = sys.modules.get("torch")
        if torch is None:
            return None
        # Triton launches with this private call too. The public one costs as much as a launch.
        raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        return ArrayLibrary(
            torch.Tensor,
            torch.float32,
            torch.float16,
            empty=torch.Tensor.new_empty,
            copy=lambda x: x.detach().clone(memory_format=torch.contiguous_format),
            current_stream=raw_stream or (lambda gpu: torch.cuda.current_stream(gpu).cuda_stream),
            note_write=torch.autograd.graph.increment_version,
        )

    def pack(self, precision: object) -> object:
        index = precision_index(precision)
        return require_gpu().cuda_mlp.pack(self._layers, index)

    def refuse_shape(self, shape: Shape) -> None:
        check_width(tuple(shape), self.inputs)

    def run_on_host_data(
        self, forward: Forward, x: Any, precision: str, out: FloatArray | None
    ) -> FloatArray:
        """Upload `x`, run it, and download the result."""
        rows = forward_input(x, out, self.inputs, self.outputs)
        y = CudaArray.empty((*rows.shape[:-1], self.outputs))
        forward(CudaArray.upload(rows), precision, y)
        if out is None:
            return y.download()
        require_gpu().cuda.download(out, y.address)
        return out
