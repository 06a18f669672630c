"""Our own engine: MLPs, graphs, and modules of tensortach.nn."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tensortach
from tensortach.backend import PRECISIONS
from tensortach.backend.graph_arguments import CPU_ONLY
from tensortach.base.errors import UnsupportedModelError
from tensortach.data.inputs import Array, Feed, State
from tensortach.graph.graph import Graph
from tensortach.mlp import MLP
from tensortach.model_file.graph import write_graph
from tensortach.models.eager import ModelFunction, leaves, own_code
from tensortach.models.for_engine import import_mlp
from tensortach.models.modules import evaluating, placed
from tensortach.nn import Tensor
from tensortach.runtimes.adapter import (
    Call,
    Calls,
    Runtime,
    Script,
    Session,
    Settings,
    Setup,
    eager_run,
    flat_rows,
)
from tensortach.runtimes.operators import OperatorTime
from tensortach.runtimes.profilers.engine import profile_graph, profile_mlp, profile_module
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

    def export(self, folder: Path) -> Script:
        precision, threads, device = self._setup[:3]
        self._model.save(folder / "model.safetensors", precision)
        body = f"""
            tensortach.set_num_threads({threads})
            mlp = tensortach.MLP.load(HERE / "model.safetensors").to({device!r})

            def run(feed):
                return [mlp.forward(feed[INPUTS[0]].reshape(-1, mlp.layer_sizes[0]), {precision!r})]
        """
        return Script("import tensortach", body)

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
        call = self.bind(feed)
        return profile_mlp(call.run, calls, len(call.arguments[0]), self._model.layer_sizes)

    def _arrays(self, feed: Feed) -> tuple[Array, ...]:
        return (flat_rows(feed, self._model.layer_sizes[0]),)

    def _to_device(self, arrays: tuple[Array, ...]) -> list[Tensor]:
        return [Tensor.from_numpy(array).to(self._setup.device) for array in arrays]

    def _compute(self, *tensors: Tensor) -> Any:
        return self._model.forward(*tensors, self._setup.precision)


class GraphSession(EngineSession):
    """A graph with state runs as a stream, which keeps that state."""

    def __init__(self, model: Graph | None, setup: Setup) -> None:
        if setup.device != "cpu":
            raise UnsupportedModelError(f"it is not an MLP, and {CPU_ONLY}")
        super().__init__(model, setup)

    def bind(self, feed: Feed) -> Call:
        arrays, precision = tuple(self._inputs(feed).values()), self._setup.precision
        if self._model.state:
            function, arguments, _ = self._with_state(feed, {})
            return Call(function, arguments(feed))
        graph = self._model if precision == "float32" else partial(self._model, precision=precision)
        return Call(graph, arrays)

    def export(self, folder: Path) -> Script:
        graph, precision = self._model, self._setup.precision
        write_graph(folder / "model.safetensors", graph._program, precision, round_tables=False)
        start = f"""
            tensortach.set_num_threads({self._setup.threads})
            graph = tensortach.Graph.load(HERE / "model.safetensors")
            names = {self._feed_names()!r}"""
        if not graph.state:
            body = f"""{start}

            def run(feed):
                result = graph(*(feed[name] for name in names), {precision=})
                return list(result) if isinstance(result, tuple) else [result]
            """
            return Script("import tensortach", body)
        body = f"""{start}
            stream = graph.stream({precision!r})
            stream.state = first_state()

            def run(feed):
                result = stream(*(feed[name] for name in names))
                outputs = list(result) if isinstance(result, tuple) else [result]
                return outputs or list(stream.state.values())
        """
        return Script("import tensortach", body, keeps_state=True)

    def _feed_names(self) -> list[str]:
        state = self._model.state.values()
        return [name for name, _, _ in self._model.inputs if name not in state]

    def _with_state(self, kept: Feed, state: State) -> Calls:
        if self._model is None or not self._model.state:
            return super()._with_state(kept, state)
        stream, pairs = self._model.stream(self._setup.precision), self._model.state
        stream.state = {name: kept[name] for name in pairs.values()}

        def arguments(feed: Feed) -> tuple[Array, ...]:
            return tuple(a for name, a in self._inputs(feed).items() if name not in pairs.values())

        def outputs(result: Any) -> list[Array]:
            plain, now = iter(self.outputs(result) if len(pairs) < len(names) else ()), stream.state
            return [now[pairs[name]] if name in pairs else next(plain) for name in names]

        names = [output.name for output in self._model.outputs]
        return Calls(stream, arguments, outputs)

    def _inputs(self, feed: Feed) -> Feed:
        """The feed may also hold inputs that became constants. A lone input may have any name."""
        inputs = self._model.inputs
        arrays = feed if len(feed) > 1 else {inputs[0].name: next(iter(feed.values()))}
        return {name: np.require(arrays[name], dtype, "C") for name, dtype, _ in inputs}

    def profile(self, feed: Feed, calls: int) -> list[OperatorTime]:
        call = self.bind(feed).run  # This imports a module that has no graph yet.
        return profile_graph(call, calls, self._model._program, self._inputs(feed))


class ModuleSession(EngineSession):
    def bind(self, feed: Feed) -> Call:
        return Call(self._forward, self._arrays(feed))

    def export(self, folder: Path) -> Script:
        model = own_code(self._model)
        model.function.save(folder / "weights.safetensors")  # type: ignore[attr-defined]
        body = f"""
            tensortach.set_num_threads({self._setup.threads})
            module = module.load(HERE / "weights.safetensors").eval().to({self._setup.device!r})

            def as_input(array):
                return tensortach.nn.Tensor.from_numpy(array).to({self._setup.device!r})
        """
        run = eager_run(model.keywords, "module", "tensortach.nn.no_grad()", "result.cpu()")
        return Script("import tensortach.nn", body + run, "module", needs_pooling=True)

    @contextmanager
    def running(self) -> Iterator[None]:
        with super().running(), evaluating(self._model.function):
            yield

    def profile(self, feed: Feed, calls: int) -> list[OperatorTime]:
        return profile_module(self.bind(feed).run, calls, self._model.function)

    def _arrays(self, feed: Feed) -> tuple[Array, ...]:
        return tuple(feed.values())

    def _compute(self, *tensors: Tensor) -> Any:
        return self._model(*tensors)

    def _forward(self, *arrays: Array) -> list[Array]:
        return _to_host(self._model(*self._to_device(arrays)))


class ModuleGraphSession(GraphSession):
    """A module at a lower precision than float32. Its first feed is the sample for its import."""

    def __init__(self, model: ModelFunction, setup: Setup) -> None:
        super().__init__(None, setup)
        self._function = model

    def _inputs(self, feed: Feed) -> Feed:
        if self._model is None:
            sample = feed if self._function.keywords else tuple(feed.values())
            self._model = Graph.from_model(self._function.function, sample)
        names, self._names = [name for name, _, _ in self._model.inputs], list(feed)
        return super()._inputs(dict(zip(names, feed.values(), strict=True)))

    def _feed_names(self) -> list[str]:
        return self._names


def _to_host(result: Any) -> list[Array]:
    return [leaf.to("cpu").data for leaf in leaves(result) if isinstance(leaf, Tensor)]


def _load(model: MLP | Graph | ModelFunction, setup: Setup) -> Session:
    if isinstance(model, ModelFunction):
        module: Any = model.function
        if setup.precision == "float32":
            on_device = dataclasses.replace(model, function=placed(module, setup.device))
            return ModuleSession(on_device, setup)
        if isinstance(mlp := import_mlp(module), str):
            return ModuleGraphSession(model, setup)
        model = mlp
    if isinstance(model, Graph):
        return GraphSession(model, setup)
    return EngineSession(placed(model, setup.device), setup)


RUNTIME = Runtime(
    "tensortach",
    ("engine", "mlp", "graph", "nn"),
    PRECISIONS,
    (),
    _load,
    cuda_precisions=("float32", "float16"),
)
