"""The backend that needs no compiler."""

from collections.abc import Sequence

from tensortach.backend.numpy_mlp import NumpyMlpEngine
from tensortach.backend.numpy_ops import NumpyOps
from tensortach.backend.numpy_training import NumpyMlpTrainer
from tensortach.backend.protocol import Layer, MlpEngine
from tensortach.backend.training_protocol import MlpTrainer, TrainOptions


class NumpyBackend:
    name = "numpy"
    isa = None
    ops = NumpyOps()

    def mlp_engine(self, layers: Sequence[Layer]) -> MlpEngine:
        return NumpyMlpEngine(layers)

    def mlp_trainer(self, layers: Sequence[Layer], options: TrainOptions) -> MlpTrainer:
        return NumpyMlpTrainer(self.ops, layers, options)
