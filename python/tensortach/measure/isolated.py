"""Makes one call in a fresh process, so that a crash or a hang costs only that call."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from tensortach.measure.process import ChildProcess, Environment
from tensortach.measure.worker import IMPORT_MAIN


def call_isolated(
    function: Callable[..., Any],
    *arguments: object,
    environment: Environment | None = None,
    timeout_s: float = 60.0,
    cpus: Sequence[int] | None = None,
    while_waiting: Callable[[], None] | None = None,
) -> Any:
    """Return `function(*arguments)` from a fresh process pinned to `cpus`, or raise `TaskError`.

    The function, its arguments and its result must pickle. The imports and the call each get
    `timeout_s`. `while_waiting` is called a few times a second, and may raise to cancel the call.
    """
    with closing(ChildProcess(IMPORT_MAIN, environment or {})) as child:
        child.send((partial, (function, *arguments)))
        child.receive(timeout_s, "loading", while_waiting)
        child.pin(cpus)
        child.send("__call__")
        return child.receive(timeout_s, "running", while_waiting)
