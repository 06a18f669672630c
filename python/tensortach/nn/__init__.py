"""Tensors with autograd, layers, losses and optimizers, named as in PyTorch."""

from tensortach.nn._graph import no_grad
from tensortach.nn._layers import (
    GELU,
    Dropout,
    Embedding,
    Identity,
    LayerNorm,
    Linear,
    ReLU,
    Sequential,
    Sigmoid,
    SiLU,
    Softmax,
    Tanh,
)
from tensortach.nn._losses import cross_entropy, mse_loss
from tensortach.nn._module import Module
from tensortach.nn._optimizers import SGD, AdamW
from tensortach.nn._random import manual_seed
from tensortach.nn._tensor import Parameter, Tensor, cat, stack, where
from tensortach.nn._transformer import MultiheadAttention, Transformer

__all__ = [
    "GELU",
    "SGD",
    "AdamW",
    "Dropout",
    "Embedding",
    "Identity",
    "LayerNorm",
    "Linear",
    "Module",
    "MultiheadAttention",
    "Parameter",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "Tensor",
    "Transformer",
    "cat",
    "cross_entropy",
    "manual_seed",
    "mse_loss",
    "no_grad",
    "stack",
    "where",
]
