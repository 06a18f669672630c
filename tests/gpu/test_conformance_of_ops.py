"""tests/python/backend/test_ops.py, with each array mirrored on the GPU in the same layout."""

import numpy as np
import pytest

import test_ops
from float64_reference import ACTIVATIONS, GPU_ACTIVATIONS
from tensortach.backend.cuda import layout
from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.ops import CudaOps
from tensortach.backend.ops_protocol import Attention

globals().update({name: test for name, test in vars(test_ops).items() if name.startswith("test_")})
CPU_ONLY = {*ACTIVATIONS} - {*GPU_ACTIVATIONS}


class Mirror:
    """An array's whole stretch of memory, gaps included, so that stray reads and writes show."""

    def __init__(self, array):
        strides = tuple(stride // array.itemsize for stride in array.strides)
        low, high = layout.span(array.shape, strides)
        lowest = array[(*(slice(None, None, -1 if step < 0 else 1) for step in strides), ...)]
        self.stretch = np.lib.stride_tricks.as_strided(lowest, (high - low,), (array.itemsize,))
        self.copy = CudaArray.upload(self.stretch)
        self.array = self.copy.view(array.shape, strides, -low)

    def write_back(self):
        if self.stretch.flags.writeable:
            self.stretch[:] = self.copy.download()
        else:
            np.testing.assert_array_equal(self.copy.download(), self.stretch)


class OnNumpyArrays:
    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        def call(*arguments):
            if any(isinstance(word, str) and word in CPU_ONLY for word in arguments):
                pytest.skip("the GPU lacks this activation")
            mirrors = []
            result = getattr(self.target, name)(*sent(arguments, mirrors))
            for mirror in mirrors:
                mirror.write_back()
            return OnNumpyArrays(result) if name == "pack_linear" else received(result)

        return call


def sent(value, mirrors):
    if isinstance(value, np.ndarray):
        mirrors.append(Mirror(value))
        return mirrors[-1].array
    if isinstance(value, OnNumpyArrays):
        return value.target
    if type(value) not in (tuple, Attention):
        return value
    items = tuple(sent(item, mirrors) for item in value)
    return items if type(value) is tuple else type(value)(*items)


def received(value):
    if isinstance(value, CudaArray):
        assert value.flags.carray
        return value.download()
    return tuple(map(received, value)) if isinstance(value, tuple) else value


@pytest.fixture
def ops(request, emulated, monkeypatch):
    if emulated:
        name = request.node.name
        if name.startswith("test_attention_and") and not name.endswith("[True-True]"):
            pytest.skip("needs a GPU; the emulator runs the case with both masks")
        monkeypatch.setattr(test_ops, "WIDTHS", [1, 2, 3, 4, 5, 7, 16, 31, 32, 33, 64, 65, 1031])
    return OnNumpyArrays(CudaOps())
