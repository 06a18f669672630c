"""Makes calls in another process, so that a crash or a hang costs only that call."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensortach.base.optional import require
from tensortach.measure.process import ChildProcess, Environment
from tensortach.measure.worker import IMPORT_MAIN


@dataclass
class IsolatedCaller:
    """Makes calls in a process that it keeps for the next, so that its imports are paid once.

    The function, its arguments and its result must pickle. A call that fails raises `TaskError`,
    and ends the process. `while_waiting` is called a few times a second, and may raise to cancel.
    """

    environment: Environment
    cpus: Sequence[int] | None = None
    while_waiting: Callable[[], None] | None = None
    _child: ChildProcess | None = None

    def start(self, modules: Sequence[str] = ()) -> ChildProcess:
        """Start the process, which imports what it can of `modules` while the caller goes on."""
        self._child, self._is_ready = ChildProcess(IMPORT_MAIN, self.environment), False
        self._child.send((_Callee, (modules,)))
        return self._child

    def call(self, function: Callable[..., Any], *arguments: object, timeout_s: float) -> Any:
        return self.begin(function, *arguments, timeout_s=timeout_s)()

    def begin(
        self, function: Callable[..., Any], *arguments: object, timeout_s: float
    ) -> Callable[[], Any]:
        """Start a call, and return a function that waits for it. Use that before the next call."""
        child = self._child if self._child and self._child.is_alive else self.start()
        receive = partial(child.receive, timeout_s, while_waiting=self.while_waiting)
        if not self._is_ready:
            receive("loading")
            self._is_ready = True
        child.send(("prepare", function, arguments))
        receive("loading")
        child.pin(self.cpus)
        child.send("call")
        return partial(receive, "running")

    def close(self) -> None:
        if self._child:
            self._child.close()


class _Callee:
    def __init__(self, modules: Sequence[str]) -> None:
        for module in modules:
            with suppress(Exception):  # The call that needs it will say what is wrong.
                require(module)

    def prepare(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._function, self._arguments = function, arguments

    def call(self) -> Any:
        return self._function(*self._arguments)


def call_isolated(
    function: Callable[..., Any],
    *arguments: object,
    environment: Environment | None = None,
    timeout_s: float = 60.0,
    cpus: Sequence[int] | None = None,
    while_waiting: Callable[[], None] | None = None,
) -> Any:
    """Return `function(*arguments)` from a fresh process pinned to `cpus`, or raise `TaskError`.

    The imports and the call each get `timeout_s`.
    """
    with closing(IsolatedCaller(environment or {}, cpus, while_waiting)) as caller:
        return caller.call(function, *arguments, timeout_s=timeout_s)
