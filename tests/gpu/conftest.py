"""These tests run on whichever driver loads: NVIDIA's, or the emulator that `make test` gives."""

import ctypes
import importlib.util
import sys
from pathlib import Path

import pytest

from tensortach.base.cuda_driver import visible_gpu

# The settings and fixtures of the other tests hold here too.
_spec = importlib.util.spec_from_file_location(
    "cpu_conftest", Path(__file__).parents[1] / "python/conftest.py"
)
_cpu = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_cpu)
globals().update({name: value for name, value in vars(_cpu).items() if not name.startswith("_")})

# Some tests here run those of these folders again, on the GPU.
sys.path += [str(Path(__file__).parents[1] / "python" / folder) for folder in ("backend", "nn")]

EMULATED = visible_gpu().name == "GPU emulator"


class Emulator:
    """Functions go by their symbols, such as cuMemcpyHtoDAsync_v2."""

    def __init__(self):
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.driver.emulator_recover.restype = ctypes.c_char_p
        self.driver.emulator_call_count.restype = ctypes.c_long

    def call_count(self, function):
        return self.driver.emulator_call_count(function.encode())

    def fail_call(self, function, nth=1, error=701):
        self.driver.emulator_fail_call(function.encode(), ctypes.c_long(nth), error)

    def recover(self):
        return self.driver.emulator_recover().decode()


@pytest.fixture(autouse=True)
def _no_kernel_faults():
    yield
    if EMULATED:
        assert Emulator().recover() == ""


@pytest.fixture
def emulated():
    """For a test that takes smaller sizes there."""
    return EMULATED


@pytest.fixture
def emulator():
    if not EMULATED:
        pytest.skip("needs the emulator")
    return Emulator()


@pytest.fixture
def torch_cuda():
    """PyTorch, on a real GPU."""
    if EMULATED:
        pytest.skip("needs a GPU")
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch's CUDA build")
    return torch
