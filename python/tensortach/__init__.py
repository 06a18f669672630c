"""Honest benchmarks for neural networks, and a fast engine for small ones."""

from tensortach.backend import HAS_C_BACKEND
from tensortach.mlp import MLP
from tensortach.profiling import MemoryTracker, Profiler, Timer, get_profiler, timeit

__version__ = "0.1.0"

NeuralNetwork = MLP
_HAS_C_BACKEND = HAS_C_BACKEND

__all__ = [
    "HAS_C_BACKEND",
    "MLP",
    "MemoryTracker",
    "NeuralNetwork",
    "Profiler",
    "Timer",
    "__version__",
    "get_profiler",
    "timeit",
]
