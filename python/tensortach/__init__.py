"""Honest benchmarks for neural networks, and a fast engine for small ones."""

from tensortach.backend import HAS_C_BACKEND
from tensortach.mlp import MLP

__version__ = "0.1.0"

NeuralNetwork = MLP
_HAS_C_BACKEND = HAS_C_BACKEND

__all__ = ["HAS_C_BACKEND", "MLP", "NeuralNetwork", "__version__"]
