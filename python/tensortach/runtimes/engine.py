"""Our own engine."""

import tensortach
from tensortach.backend import HAS_C_BACKEND, PRECISIONS
from tensortach.mlp import MLP
from tensortach.models.inputs import Array, Feed
from tensortach.runtimes.adapter import Call, Runtime, Settings, flat_rows
from tensortach.runtimes.numpy_mlp import blas_threads


class EngineSession:
    def __init__(self, mlp: MLP, precision: str, threads: int) -> None:
        self._mlp = mlp
        self._precision = precision

    def bind(self, feed: Feed) -> Call:
        return Call(self._mlp.forward, (flat_rows(feed, self._mlp.layer_sizes[0]), self._precision))

    def outputs(self, result: Array) -> list[Array]:
        return [result]

    def read_back(self) -> Settings:
        # The engine runs the precision that it is given or refuses, and starts no thread.
        threads = 1 if HAS_C_BACKEND else blas_threads()
        return Settings(self._precision, threads, tensortach.__version__)


RUNTIME = Runtime("tensortach", "mlp", PRECISIONS, (), EngineSession)
