"""Implements the backend on the C library."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensortach.backend import _core
from tensortach.backend.compiled_ops import CompiledOps, labels_or_rows
from tensortach.backend.ops_protocol import IndexArray
from tensortach.backend.protocol import GraphEngine, Layer, MlpEngine, numbered
from tensortach.backend.training_protocol import MlpTrainer, Score, TrainOptions
from tensortach.base.arrays import FloatArray

if TYPE_CHECKING:
    from tensortach.backend.program import Program


class CompiledMlpEngine:
    def __init__(self, layers: Sequence[Layer]) -> None:
        # The extension's function is used directly: a Python wrapper would be measurable at batch
        # 1.
        self.forward = _core.mlp_forward(numbered(layers))


class CompiledMlpTrainer:
    def __init__(self, layers: Sequence[Layer], options: TrainOptions) -> None:
        self._trainer = _core.Trainer(numbered(layers), options.numbered())

    def epoch(self, x: FloatArray, targets: IndexArray | FloatArray) -> Score:
        return Score(*self._trainer.run(True, x, *labels_or_rows(targets)))

    def evaluate(self, x: FloatArray, targets: IndexArray | FloatArray) -> Score:
        return Score(*self._trainer.run(False, x, *labels_or_rows(targets)))

    def parameters(self) -> tuple[list[FloatArray], list[FloatArray]]:
        return self._trainer.parameters()


class CompiledBackend:
    name = "compiled"
    ops = CompiledOps()

    @property
    def isa(self) -> str:
        return _core.get_isa()

    def set_num_threads(self, n: int) -> None:
        _core.set_num_threads(n)

    def get_num_threads(self) -> int:
        return _core.get_num_threads()

    def gpu_memory(self) -> tuple[int, int]:
        return _core.cuda.memory_in_use(), _core.cuda.reset_memory_peak()

    def mlp_engine(self, layers: Sequence[Layer]) -> MlpEngine:
        return CompiledMlpEngine(layers)

    def graph_engine(self, program: "Program") -> GraphEngine:
        from tensortach.backend.description import describe
        from tensortach.backend.graph_arguments import GraphArguments

        description = describe(program).encode()
        return _core.GraphEngine(description, program.constants, GraphArguments(program))

    def mlp_trainer(self, layers: Sequence[Layer], options: TrainOptions) -> MlpTrainer:
        return CompiledMlpTrainer(layers, options)
