"""What every runtime's adapter offers."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensortach.base.arrays import FloatArray
from tensortach.base.errors import UnsupportedModelError
from tensortach.data.inputs import Array, Feed, Rows
from tensortach.models.eager import as_numpy, leaves
from tensortach.models.model import Form

PRECISIONS = ("float32", "bfloat16", "float16", "int8")
DEVICES = ("cpu", "cuda")


class Call(NamedTuple):
    """The call that the runtime's user would write, NumPy in and out, with no wrapper of ours."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Setup(NamedTuple):
    """What a runtime is asked for. Without `threads`, it chooses for itself."""

    precision: str = "float32"
    threads: int | None = 1
    device: str = "cpu"
    inter_op_threads: int = 1


class Settings(NamedTuple):
    """What a loaded runtime says that it uses; None where it cannot be asked."""

    precision: str | None
    threads: int | None
    version: str | None
    device: str = "cpu"


class Timing(NamedTuple):
    """Runs of one operator, from a runtime's profiler. `kind` is its name on every runtime."""

    name: str
    kind: str
    runs: float
    seconds: float
    flops: int = 0


class Session:
    """A model, loaded. Calls belong inside `running()`."""

    def bind(self, feed: Feed) -> Call:
        raise NotImplementedError

    def read_back(self) -> Settings:
        raise NotImplementedError

    def running(self) -> AbstractContextManager[object]:
        """Sets what belongs to the process or to the caller's model, and restores it."""
        return nullcontext()

    def outputs(self, result: Any) -> list[Array]:
        """The arrays in what the call returned. The next call may overwrite them."""
        return [as_numpy(leaf) for leaf in leaves(result)]

    def stages(self, feed: Feed) -> Mapping[str, Callable[[], object]]:
        """On a GPU: "to_gpu", "compute" and "to_cpu", each of which waits for the GPU."""
        return {}

    def profile(self, feed: Feed, calls: int) -> list[Timing]:
        """Totals over so many calls, after warming up."""
        raise UnsupportedModelError("this runtime has no profiler")


Convert = Callable[[Path, Setup, Rows, int], Path]
"""From an ONNX file, with rows to calibrate on and the batch size, to the file that is loaded."""


@dataclass(frozen=True)
class Runtime:
    """`load(model, setup)` takes the model in one of `forms`, the model's own if it is there.

    It raises `UnsupportedModelError` for a model that the runtime cannot run. `converts` has, by
    precision, the work that is done once, before any load. Precisions that are `rare` on the CPU
    race only when they are asked for.
    """

    name: str
    forms: tuple[Form, ...]
    precisions: tuple[str, ...]
    packages: tuple[str, ...]
    load: Callable[[Any, Setup], Session]
    races_by_default: bool = True
    cuda_precisions: tuple[str, ...] = ()
    converts: Mapping[str, Convert] = field(default_factory=dict, compare=False)
    rare: tuple[str, ...] = ()

    def precisions_on(self, device: str) -> tuple[str, ...]:
        return self.precisions if device == "cpu" else self.cuda_precisions

    def form_for(self, own_form: Form) -> Form:
        return own_form if own_form in self.forms else self.forms[0]


def flat_rows(feed: Feed, width: int) -> FloatArray:
    """An MLP's one input, as the rows that it multiplies."""
    (array,) = feed.values()
    return np.ascontiguousarray(array, np.float32).reshape(-1, width)
