"""Our own engine: MLPs at every precision, and modules of tensortach.nn at float32."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import tensortach
from tensortach.backend import PRECISIONS
from tensortach.backend.recording.protocol import GPU_PREFIX
from tensortach.base.errors import UnsupportedModelError, UserError
from tensortach.data.inputs import Array, Feed
from tensortach.mlp import MLP
from tensortach.models.eager import ModelFunction, leaves
from tensortach.models.modules import evaluating, placed
from tensortach.nn import Tensor
from tensortach.profiling import Profiler, Timer
from tensortach.profiling.figures import RegionStats
from tensortach.runtimes.adapter import (
    Call,
    OperatorTime,
    Runtime,
    Session,
    Settings,
    Setup,
    flat_rows,
)
from tensortach.runtimes.operators import common_name
from tensortach.runtimes.threads import engine_threads


class EngineSession(Session):
    def __init__(self, model: Any, setup: Setup) -> None:
        self._model, self._setup = model, setup

    def bind(self, feed: Feed) -> Call:
        return Call(self._model.forward, (*self._arrays(feed), self._setup.precision))

    def running(self) -> AbstractContextManager[object]:
        return engine_threads(self._setup.threads)

    def read_back(self) -> Settings:
        # The engine runs the precision that it is given, or refuses.
        threads = tensortach.get_num_threads()
        return Settings(self._setup.precision, threads, tensortach.__version__, self._setup.device)

    def stages(self, feed: Feed) -> Mapping[str, Callable[[], object]]:
        if self._setup.device == "cpu":
            return {}
        arrays = self._arrays(feed)
        tensors = self._to_device(arrays)

        def waiting(function: Callable[..., object], *arguments: object) -> None:
            function(*arguments)
            tensortach.wait_for_gpu()

        return {
            "to_gpu": partial(waiting, self._to_device, arrays),
            "compute": partial(waiting, self._compute, *tensors),
            "to_cpu": partial(_to_host, self._compute(*tensors)),
        }

    def profile(self, feed: Feed, calls: int) -> list[OperatorTime]:
        """A layer is one kernel, with its bias and activation; on a GPU, so may all of them be."""
        function, arguments = self.bind(feed)
        function(*arguments)
        profiler = Profiler(trace_events=0)
        with Timer(profiler, "calls"):
            for _ in range(calls):
                function(*arguments)
        kernels = profiler.tree()[0].children
        return [self._timing(k.name.removeprefix(GPU_PREFIX), k, calls) for k in kernels]

    def _timing(self, name: str, kernel: RegionStats, calls: int) -> OperatorTime:
        return OperatorTime(name, "MatMul", calls, kernel.total_s, kernel.flops)

    def _arrays(self, feed: Feed) -> tuple[Array, ...]:
        return (flat_rows(feed, self._model.layer_sizes[0]),)

    def _to_device(self, arrays: tuple[Array, ...]) -> list[Tensor]:
        return [Tensor.from_numpy(array).to(self._setup.device) for array in arrays]

    def _compute(self, *tensors: Tensor) -> Any:
        return self._model.forward(*tensors, self._setup.precision)


class ModuleSession(EngineSession):
    def bind(self, feed: Feed) -> Call:
        return Call(self._forward, self._arrays(feed))

    @contextmanager
    def running(self) -> Iterator[None]:
        with super().running(), evaluating(self._model.function):
            yield

    def _timing(self, name: str, kernel: RegionStats, calls: int) -> OperatorTime:
        return OperatorTime(name, common_name(name) or name, kernel.calls, kernel.total_s)

    def _arrays(self, feed: Feed) -> tuple[Array, ...]:
        return tuple(feed.values())

    def _compute(self, *tensors: Tensor) -> Any:
        return self._model(*tensors)

    def _forward(self, *arrays: Array) -> list[Array]:
        return _to_host(self._model(*self._to_device(arrays)))


def _to_host(result: Any) -> list[Array]:
    return [leaf.to("cpu").data for leaf in leaves(result) if isinstance(leaf, Tensor)]


def _load(model: MLP | ModelFunction, setup: Setup) -> Session:
    if isinstance(model, MLP):
        return EngineSession(placed(model, setup.device), setup)
    if setup.precision == "float32":
        module: Any = model.function
        return ModuleSession(
            dataclasses.replace(model, function=placed(module, setup.device)), setup
        )
    try:
        mlp = MLP.from_model(model.function)
    except UserError as error:
        raise UnsupportedModelError("only an MLP runs at a lower precision than float32") from error
    return EngineSession(mlp.to(setup.device), setup)


RUNTIME = Runtime(
    "tensortach", ("mlp", "nn"), PRECISIONS, (), _load, cuda_precisions=("float32", "float16")
)
