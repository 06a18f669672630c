"""The backend that needs no compiler."""

from collections.abc import Sequence

from tensortach.backend.numpy_mlp import NumpyMlpEngine
from tensortach.backend.protocol import Layer, MlpEngine


class NumpyBackend:
    name = "numpy"
    isa = None

    def mlp_engine(self, layers: Sequence[Layer]) -> MlpEngine:
        return NumpyMlpEngine(layers)
