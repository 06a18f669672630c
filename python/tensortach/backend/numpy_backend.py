"""Implements the backend in NumPy, for installs without the extension."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensortach.backend.numpy_ops import NumpyOps
from tensortach.backend.numpy_training import NumpyMlpTrainer
from tensortach.backend.protocol import GraphEngine, Layer, MlpEngine
from tensortach.backend.training_protocol import MlpTrainer, TrainOptions
from tensortach.base.cgroups import cpu_quota
from tensortach.base.optional import thread_pool_controller

if TYPE_CHECKING:
    from tensortach.backend.program import Program


def _blas() -> Any:
    return thread_pool_controller().select(user_api="blas")


def _available_cpus() -> int:
    """Count as the C library does: the allowed CPUs, within the whole CPUs of a cgroup's quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cpus, int(cpu_quota() or cpus)))


class NumpyBackend:
    name = "numpy"
    isa = None
    ops = NumpyOps()

    def set_num_threads(self, n: int) -> None:
        _blas().limit(limits=n or _available_cpus())

    def get_num_threads(self) -> int:
        return max((int(pool["num_threads"]) for pool in _blas().info()), default=1)

    def gpu_memory(self) -> tuple[int, int]:
        return 0, 0

    def mlp_engine(self, layers: Sequence[Layer]) -> MlpEngine:
        # Here and below, so that `import tensortach` does not pay for the executor.
        from tensortach.backend.numpy_mlp import NumpyMlpEngine

        return NumpyMlpEngine(layers)

    def graph_engine(self, program: "Program") -> GraphEngine:
        from tensortach.backend.numpy_graph.engine import NumpyGraphEngine

        return NumpyGraphEngine(program)

    def mlp_trainer(self, layers: Sequence[Layer], options: TrainOptions) -> MlpTrainer:
        return NumpyMlpTrainer(self.ops, layers, options)
