"""Describes what a worker is asked to time, and the error that ends one such task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from tensortach.base.errors import UserError, one_line


class Workload(Protocol):
    """The code that a worker times: `function(*arguments)`, once `load` has run.

    A subclass inherits a default for every method. Imports belong in `__init__`, which is untimed.
    """

    function: Callable[..., object]
    arguments: tuple[Any, ...] = ()

    def load(self) -> None:
        return None

    def after_first_call(self) -> None:
        """May replace `function` and `arguments`, which are fixed from then on."""
        return

    def running(self) -> AbstractContextManager[object]:
        """Applies process-wide settings, such as the thread count, around the calls."""
        return nullcontext()

    def inspect(self) -> Any:
        """Returns whatever the caller wants to check before timing starts. It must pickle."""
        return None

    def outputs(self, inputs: Any) -> Any:
        """Returns the results for inputs that the caller sends. Both must pickle."""
        return None

    def traffic(self, start: int, count: int) -> Sequence[tuple[Any, ...]]:
        """Returns the arguments of `count` timed calls, from call number `start` on."""
        return [self.arguments] * count

    def stages(self) -> Mapping[str, Callable[[], object]]:
        """Returns the parts of a call that can be timed separately, such as copies to a GPU."""
        return {}


@dataclass(frozen=True)
class MetricsRequest:
    """Asks for the metrics besides latency. `idle_s` is the pause before each cold call.

    Tracking memory slows a program, so `of_memory` is set only for a worker whose load is untimed.
    """

    device: str = "cpu"
    idle_s: float | None = None
    of_memory: bool = False


@dataclass(frozen=True)
class Task:
    """Tells a worker to time `build(*arguments)`. Both must pickle, unless `in_process` is set.

    A `UserError` in the worker skips the task; any other error fails it. Tasks with
    `has_traffic` make the same numbered calls of `Workload.traffic` in each round.
    """

    build: Callable[..., Workload]
    arguments: tuple[Any, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    load_timeout_s: float = 60.0
    metrics: MetricsRequest | None = None
    in_process: bool = False
    has_traffic: bool = False

    @property
    def loads_alone(self) -> bool:
        """Whether other workers must wait during the load, whose time or GPU memory is measured."""
        request = self.metrics
        return request is not None and (not request.of_memory or request.device != "cpu")


class TaskError(Exception):
    """Ends one task. The other tasks go on."""

    def __init__(self, status: Literal["skipped", "failed"], reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason

    @classmethod
    def caused_by(cls, error: Exception) -> "TaskError":
        if isinstance(error, UserError):
            return cls("skipped", one_line(error))
        return cls("failed", f"{type(error).__name__}: {one_line(error)}")


@contextmanager
def as_task_error() -> Iterator[None]:
    """Report an error of the user's code in this process as a worker process would."""
    try:
        yield
    except Exception as error:
        raise TaskError.caused_by(error) from error
