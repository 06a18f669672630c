"""What a worker is asked to time, and how it can end."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from tensortach.base.errors import UserError, one_line


class Workload(Protocol):
    """`function(*arguments)` is what is timed, once `load` has run. Imports belong in __init__."""

    function: Callable[..., object]
    arguments: tuple[Any, ...] = ()

    def load(self) -> None:
        return None

    def after_first_call(self) -> None:
        """The last chance to change `function` and `arguments`."""
        return

    def running(self) -> AbstractContextManager[object]:
        """Holds the process's settings, such as threads, around calls, and then restores them."""
        return nullcontext()

    def inspect(self) -> Any:
        """Anything that pickles and that the caller wants to judge before timing starts."""
        return None

    def stages(self) -> Mapping[str, Callable[[], object]]:
        """The parts of a call that can be timed apart, such as the copies to and from a GPU."""
        return {}


@dataclass(frozen=True)
class Survey:
    """Asks for what is measured besides speed. `idle_s` is the gap before each cold call.

    Tracking memory slows a program, so the schedule sets `of_memory` for a load that is not timed.
    """

    device: str = "cpu"
    idle_s: float | None = None
    of_memory: bool = False


@dataclass(frozen=True)
class Task:
    """A worker times `build(*arguments)`. Both must pickle, unless the task is `in_process`.

    A `UserError` in the worker skips the task; any other error fails it.
    """

    build: Callable[..., Workload]
    arguments: tuple[Any, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    load_timeout_s: float = 60.0
    survey: Survey | None = None
    in_process: bool = False

    @property
    def loads_alone(self) -> bool:
        """A timed load needs the machine to itself, as does one whose GPU memory is read."""
        survey = self.survey
        return survey is not None and (not survey.of_memory or survey.device != "cpu")


class TaskError(Exception):
    """This task can go no further; the others can."""

    def __init__(self, status: Literal["skipped", "failed"], reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason

    @classmethod
    def caused_by(cls, error: Exception) -> "TaskError":
        if isinstance(error, UserError):
            return cls("skipped", one_line(error))
        return cls("failed", f"{type(error).__name__}: {one_line(error)}")
