"""What a worker is asked to time, and how it can end."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol


class Workload(Protocol):
    """`function(*arguments)` is what is timed."""

    @property
    def function(self) -> Callable[..., object]: ...

    @property
    def arguments(self) -> tuple[Any, ...]: ...

    def inspect(self) -> Any:
        """Anything that pickles and that the caller wants to judge before timing starts."""


@dataclass(frozen=True)
class Task:
    """A worker times `build(*arguments)`. Both must pickle, so `build` must be importable.

    A `UserError` in the worker skips the task; any other error fails it.
    """

    build: Callable[..., Workload]
    arguments: tuple[Any, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    load_timeout_s: float = 60.0


class TaskError(Exception):
    """This task can go no further; the others can."""

    def __init__(self, status: Literal["skipped", "failed"], reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
