"""The backend that runs on the C library."""

from collections.abc import Sequence

from tensortach.backend import _core
from tensortach.backend.numpy_ops import NumpyOps
from tensortach.backend.numpy_training import NumpyMlpTrainer
from tensortach.backend.protocol import ACTIVATIONS, Layer, MlpEngine
from tensortach.backend.training_protocol import MlpTrainer, TrainOptions


class CompiledMlpEngine:
    def __init__(self, layers: Sequence[Layer]) -> None:
        # The extension's own function, since a Python method around it would show at batch 1.
        self.forward = _core.mlp_forward(
            [(weights, bias, ACTIVATIONS.index(name)) for weights, bias, name in layers]
        )


class CompiledBackend:
    name = "compiled"
    ops = NumpyOps()

    @property
    def isa(self) -> str:
        return _core.get_isa()

    def mlp_engine(self, layers: Sequence[Layer]) -> MlpEngine:
        return CompiledMlpEngine(layers)

    def mlp_trainer(self, layers: Sequence[Layer], options: TrainOptions) -> MlpTrainer:
        return NumpyMlpTrainer(self.ops, layers, options)
