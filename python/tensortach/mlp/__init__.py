"""The multilayer perceptron, its importers and its ONNX export."""

from tensortach.mlp.model import MLP

__all__ = ["MLP"]
