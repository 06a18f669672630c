"""The interface that each runtime's adapter implements: `Runtime` and `Session`."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensortach.base.arrays import FloatArray
from tensortach.base.errors import UnsupportedModelError
from tensortach.data.inputs import Array, Feed, Rows, State
from tensortach.models.eager import as_numpy, leaves
from tensortach.models.onnx_graph import FilePrecision
from tensortach.runtimes.operators import OperatorTime

if TYPE_CHECKING:  # Every worker loads this file, and none needs the readers of data.
    from tensortach.models.model import ModelFormat

PRECISIONS = ("float32", "bfloat16", "float16", "int8")
DEVICES = ("cpu", "cuda")


class Call(NamedTuple):
    """The timed call, as the runtime's user would write it: NumPy in and out, and no wrapper."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def run(self) -> Any:
        return self.function(*self.arguments)


class Calls(NamedTuple):
    """Calls on one batch after another: `function(*arguments(feed))`, which keeps any state.

    `outputs(result)` gives the arrays of the latest call, with the state among them.
    """

    function: Callable[..., Any]
    arguments: Callable[[Feed], tuple[Any, ...]]
    outputs: Callable[[Any], list[Array]]


class Setup(NamedTuple):
    """The settings that a runtime is asked for. With `threads` None, it chooses the count.

    `file` describes an ONNX file, if that is known, which spares a worker the slow import of onnx.
    """

    precision: str = "float32"
    threads: int | None = 1
    device: str = "cpu"
    inter_op_threads: int = 1
    dynamic_shapes: bool = False
    file: FilePrecision | None = None


class Settings(NamedTuple):
    """The settings that a loaded runtime reports; None for those that it does not report."""

    precision: str | None
    threads: int | None
    version: str | None
    device: str = "cpu"


class Script(NamedTuple):
    """The body of an exported `load(PARAMETERS)`, which defines `run(feed)`, and its imports.

    `run` returns a list of outputs. Unless it `keeps_state`, the state is among both. With
    `needs_pooling`, it runs the user's own encoder, without any pooling that the race added.
    """

    imports: str
    body: str
    parameters: str = ""
    keeps_state: bool = False
    needs_pooling: bool = False


class Session:
    """A model loaded on a runtime. Call it only inside `running()`."""

    def bind(self, feed: Feed) -> Call:
        """Returns the call to time for these inputs."""
        raise NotImplementedError

    def calls(self, first: Feed, state: State) -> Calls:
        """Returns calls whose state starts from its values in `first`, and is then fed back.

        Each result of this method has a state of its own. That in later feeds is ignored.
        """
        if state:
            return self._with_state({name: first[name] for name in state.values()}, state)
        return Calls(self.bind(first).function, lambda f: self.bind(f).arguments, self.outputs)

    def _with_state(self, kept: Feed, state: State) -> Calls:
        """Serves any runtime. An adapter overrides it where its own user's loop would be faster."""

        def step(feed: Feed) -> list[Array]:
            function, arguments = self.bind(feed | kept)
            outputs = self.outputs(function(*arguments))
            for position, name in state.items():
                kept[name] = outputs[position]
            return outputs

        return Calls(step, lambda feed: (feed,), list)

    def read_back(self) -> Settings:
        """Asks the runtime for the settings that it really uses."""
        raise NotImplementedError

    def running(self) -> AbstractContextManager[object]:
        """Applies settings of the process or of the caller's model, and restores them after."""
        return nullcontext()

    def outputs(self, result: Any) -> list[Array]:
        """Returns the arrays in a call's result. The next call may overwrite them."""
        return [as_numpy(leaf) for leaf in leaves(result)]

    def export(self, folder: Path) -> Script:
        """Writes the model's files as they are loaded, and returns the code that loads them.

        The folder already holds a feed, as sample.npz.
        """
        raise UnsupportedModelError("it has no file to ship")

    def stages(self, feed: Feed) -> Mapping[str, Callable[[], object]]:
        """On a GPU, returns the steps "to_gpu", "compute" and "to_cpu". Each waits for it."""
        return {}

    def profile(self, feed: Feed, calls: int) -> list[OperatorTime]:
        """Returns the nodes in the order that they run, from `calls` calls after a warm-up."""
        raise UnsupportedModelError("this runtime has no profiler")


Convert = Callable[[Path, Setup, Rows, int], Path]
"""`convert(path, setup, calibration samples, batch size)` returns the ONNX file to load."""


@dataclass(frozen=True)
class Runtime:
    """Describes a runtime, and how to load a model on it.

    `load(model, setup)` gets the model in its native format if that is among `formats`, and else in
    the first. It raises `UnsupportedModelError` for a model that the runtime cannot run.
    `converters` has, by precision, a conversion that is done once, before any load. On the CPU,
    `opt_in` precisions race only when they are asked for. `compile_s` adds to the time limit of a
    load.
    """

    name: str
    formats: tuple["ModelFormat", ...]
    precisions: tuple[str, ...]
    packages: tuple[str, ...]
    load: Callable[[Any, Setup], Session]
    races_by_default: bool = True
    cuda_precisions: tuple[str, ...] = ()
    converters: Mapping[str, Convert] = field(default_factory=dict, compare=False)
    opt_in: tuple[str, ...] = ()
    compile_s: float = 0

    def precisions_on(self, device: str) -> tuple[str, ...]:
        return self.precisions if device == "cpu" else self.cuda_precisions

    def format_for(self, native_format: "ModelFormat") -> "ModelFormat":
        return native_format if native_format in self.formats else self.formats[0]


def eager_run(keywords: tuple[str, ...], name: str, context: str, on_host: str) -> str:
    """Returns a script's `run` for the user's code `name`, whose arguments `as_input` makes."""
    return f"""
            def arrays_in(result):
                if hasattr(result, "__dataclass_fields__"):
                    result = [getattr(result, name) for name in result.__dataclass_fields__]
                result = list(result.values()) if isinstance(result, dict) else result
                if isinstance(result, list | tuple) and not all(map(np.isscalar, result)):
                    return [array for part in result for array in arrays_in(part)]
                return [] if result is None else [np.asarray({on_host})]

            def run(feed):
                values = {{name: as_input(feed[name]) for name in INPUTS}}
                named = {{name: values.pop(name) for name in {keywords!r}}}
                with {context}:
                    return arrays_in({name}(*values.values(), **named))
        """


def flat_rows(feed: Feed, width: int) -> FloatArray:
    """Returns an MLP's one input as a matrix with `width` columns."""
    (array,) = feed.values()
    return np.ascontiguousarray(array, np.float32).reshape(-1, width)
