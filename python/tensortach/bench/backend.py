"""The backends that `Benchmark` compares. Each names a runtime, a precision and a device."""

from tensortach.compat.enot_lite.backends import (
    Backend,
    OrtCpuBackend,
    OrtCudaBackend,
    OrtOpenvinoFloatBackend,
    OrtOpenvinoInt8Backend,
    OrtTensorrtFloatBackend,
    OrtTensorrtFloatOptimBackend,
    OrtTensorrtInt8Backend,
    TensortachCpu,
    TensortachCuda,
    TorchCpu,
    TorchCuda,
)

__all__ = [
    "Backend",
    "OrtCpuBackend",
    "OrtCudaBackend",
    "OrtOpenvinoFloatBackend",
    "OrtOpenvinoInt8Backend",
    "OrtTensorrtFloatBackend",
    "OrtTensorrtFloatOptimBackend",
    "OrtTensorrtInt8Backend",
    "TensortachCpu",
    "TensortachCuda",
    "TorchCpu",
    "TorchCuda",
]
