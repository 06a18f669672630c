"""What every runtime's adapter offers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensortach.base.arrays import FloatArray
from tensortach.models.inputs import Array, Feed
from tensortach.models.model import Form


class Call(NamedTuple):
    """The call that the runtime's user would write, NumPy in and out, with no wrapper of ours."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Settings(NamedTuple):
    """What a loaded runtime says that it uses. `threads` is None where it cannot be asked."""

    precision: str
    threads: int | None
    version: str


class Session(Protocol):
    """A model, loaded."""

    def bind(self, feed: Feed) -> Call: ...

    def outputs(self, result: Any) -> list[Array]:
        """The arrays in what the call returned. The next call may overwrite them."""

    def read_back(self) -> Settings: ...


@dataclass(frozen=True)
class Runtime:
    """`load(model, precision, threads)` takes an MLP or an ONNX file's path, as `form` says.

    It raises `UnsupportedModelError` for a model that the runtime cannot run.
    """

    name: str
    form: Form
    precisions: tuple[str, ...]
    packages: tuple[str, ...]
    load: Callable[[Any, str, int], Session]
    races_by_default: bool = True


def flat_rows(feed: Feed, width: int) -> FloatArray:
    """An MLP's one input, as the rows that it multiplies."""
    (array,) = feed.values()
    return np.ascontiguousarray(array, np.float32).reshape(-1, width)
