"""Honest benchmarks for neural networks, and a fast engine for small ones."""

from tensortach import nn
from tensortach.backend import HAS_C_BACKEND
from tensortach.backend.threads import get_num_threads, set_num_threads
from tensortach.mlp import MLP
from tensortach.nn import GELU, AdamW, Linear, Tensor, Transformer, manual_seed, no_grad
from tensortach.profiling import MemoryTracker, Profiler, Timer, get_profiler, timeit

__version__ = "0.1.0"

NeuralNetwork = MLP
_HAS_C_BACKEND = HAS_C_BACKEND

__all__ = [
    "GELU",
    "HAS_C_BACKEND",
    "MLP",
    "AdamW",
    "Linear",
    "MemoryTracker",
    "NeuralNetwork",
    "Profiler",
    "Tensor",
    "Timer",
    "Transformer",
    "__version__",
    "get_num_threads",
    "get_profiler",
    "manual_seed",
    "nn",
    "no_grad",
    "set_num_threads",
    "timeit",
]
