"""Our own engine: MLPs at every precision, and modules of tensortach.nn at float32."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import tensortach
from tensortach.backend import PRECISIONS
from tensortach.base.errors import UnsupportedModelError, UserError
from tensortach.mlp import MLP
from tensortach.models.eager import Eager, leaves
from tensortach.models.inputs import Array, Feed
from tensortach.models.modules import evaluating
from tensortach.nn import Tensor
from tensortach.profiling import Profiler, Timer
from tensortach.runtimes.adapter import Call, Runtime, Session, Settings, Setup, Timing, flat_rows
from tensortach.runtimes.operators import common_name
from tensortach.runtimes.threads import engine_threads
from tensortach.runtimes.watched_ops import watching


class EngineSession(Session):
    def __init__(self, model: Any, setup: Setup) -> None:
        self._model, self._setup = model, setup

    def bind(self, feed: Feed) -> Call:
        rows = flat_rows(feed, self._model.layer_sizes[0])
        return Call(self._model.forward, (rows, self._setup.precision))

    def running(self) -> AbstractContextManager[object]:
        return engine_threads(self._setup.threads)

    def read_back(self) -> Settings:
        # The engine runs the precision that it is given, or refuses.
        threads = tensortach.get_num_threads()
        return Settings(self._setup.precision, threads, tensortach.__version__)

    def profile(self, feed: Feed, calls: int) -> list[Timing]:
        """A layer is one kernel, with its bias and activation."""
        function, arguments = self.bind(feed)
        function(*arguments)
        profiler = Profiler(trace_events=0)
        with Timer(profiler, "calls"):
            for _ in range(calls):
                function(*arguments)
        layers = profiler.tree()[0].children
        return [Timing(layer.name, "MatMul", calls, layer.total_s, layer.flops) for layer in layers]


class ModuleSession(EngineSession):
    def bind(self, feed: Feed) -> Call:
        return Call(self._forward, tuple(feed.values()))

    @contextmanager
    def running(self) -> Iterator[None]:
        with super().running(), evaluating(self._model.function):
            yield

    def profile(self, feed: Feed, calls: int) -> list[Timing]:
        profiler = Profiler(kernels=False, trace_events=0)

        def timed(name: str, macs: int, operation: Callable[[], Any]) -> Any:
            with Timer(profiler, name):
                return operation()

        with watching(self._model, timed) as model:
            model(*map(Tensor, feed.values()))
            profiler.reset()
            for _ in range(calls):
                model(*map(Tensor, feed.values()))
        return [
            Timing(op.name, common_name(op.name) or op.name, op.calls, op.total_s)
            for op in profiler.tree()
        ]

    def _forward(self, *arrays: Array) -> list[Array]:
        result = self._model(*map(Tensor.from_numpy, arrays))
        return [leaf.data for leaf in leaves(result) if isinstance(leaf, Tensor)]


def _load(model: MLP | Eager, setup: Setup) -> Session:
    if isinstance(model, MLP):
        return EngineSession(model, setup)
    if setup.precision == "float32":
        return ModuleSession(model, setup)
    try:
        return EngineSession(MLP.from_model(model.function), setup)
    except UserError as error:
        raise UnsupportedModelError("only an MLP runs at a lower precision than float32") from error


RUNTIME = Runtime("tensortach", ("mlp", "nn"), PRECISIONS, (), _load)
