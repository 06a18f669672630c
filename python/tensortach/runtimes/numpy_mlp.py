"""Runs an MLP in plain NumPy, in place wherever possible, as a careful user would write it."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from tensortach.backend.numpy_activations import ACTIVATE
from tensortach.base.arrays import FloatArray
from tensortach.data.inputs import Feed
from tensortach.mlp import MLP
from tensortach.runtimes.adapter import Call, Runtime, Session, Settings, Setup, flat_rows
from tensortach.runtimes.threads import Pools

_ZERO = np.zeros((), np.float32)


def _softmax(x: FloatArray) -> FloatArray:
    x -= np.maximum.reduce(x, 1, keepdims=True)
    np.exp(x, out=x)
    x /= np.add.reduce(x, 1, keepdims=True)
    return x


_ACTIVATE: dict[str, Callable[[FloatArray], FloatArray]] = ACTIVATE | {
    "relu": lambda x: np.maximum(x, _ZERO, out=x),
    "tanh": lambda x: np.tanh(x, out=x),
    "softmax": _softmax,
}


class NumpySession(Session):
    def __init__(self, mlp: MLP, setup: Setup) -> None:
        self._threads, self._pools = setup.threads, Pools()
        self._width = mlp.layer_sizes[0]
        self._layers = [
            (weights.copy(), bias.copy(), _ACTIVATE[name])
            for weights, bias, name in zip(mlp.weights, mlp.biases, mlp.activations, strict=True)
        ]

    def bind(self, feed: Feed) -> Call:
        return Call(self._forward, (flat_rows(feed, self._width),))

    def running(self) -> AbstractContextManager[object]:
        return self._pools.limited(self._threads)

    def read_back(self) -> Settings:
        return Settings(self._layers[0][0].dtype.name, self._pools.blas_threads(), np.__version__)

    def _forward(self, x: FloatArray) -> FloatArray:
        for weights, bias, activate in self._layers:
            x = x.dot(weights)
            x += bias
            x = activate(x)
        return x


RUNTIME = Runtime("numpy", ("mlp",), ("float32",), (), NumpySession, races_by_default=False)
