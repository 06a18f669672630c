"""The schedule's workers for a `Task`: one in a fresh process, and one in the caller's."""

from collections.abc import Sequence
from typing import Any

from tensortach.measure.cpus import pinned
from tensortach.measure.loop import BlockOptions
from tensortach.measure.process import ChildProcess
from tensortach.measure.task import Task, as_task_error
from tensortach.measure.worker import IMPORT_MAIN, answer
from tensortach.measure.workload_runner import WorkloadRunner


class TaskWorker:
    """Drives a `WorkloadRunner` in this process, where it cannot end a hang or survive a crash.

    Every method but `close` may raise `TaskError`.
    """

    call_s = 0.0

    def __init__(self, task: Task, options: BlockOptions) -> None:
        self._task, self._options = task, options
        self._runner: WorkloadRunner | None = None
        self._cpus: Sequence[int] | None = None

    def wait_until_built(self, timeout_s: float) -> None:
        """Wait for the imports, and for the load too unless the task loads alone."""
        with as_task_error():
            self._runner = WorkloadRunner(self._task, self._options)

    def load(self, cpus: Sequence[int] | None, timeout_s: float) -> None:
        """Finish loading, and pin only then, so that the load can use every CPU."""
        self.call_s = self.ask("load", timeout_s, "loading")
        self.pin(cpus)

    def block(self, timeout_s: float) -> list[float]:
        return list(self.ask("block", timeout_s, "being timed"))

    def ask(self, request: object, timeout_s: float, activity: str) -> Any:
        with as_task_error(), pinned(self._cpus):
            return answer(self._runner, request)

    def pin(self, cpus: Sequence[int] | None) -> None:
        self._cpus = cpus

    def close(self) -> None:
        self._runner = None


class ProcessWorker(ChildProcess, TaskWorker):
    """Drives it in a fresh process, so `ask`, `pin` and `close` are those of `ChildProcess`."""

    def __init__(self, task: Task, options: BlockOptions) -> None:
        super().__init__(IMPORT_MAIN, task.environment)
        self.send((WorkloadRunner, (task, options)))

    def wait_until_built(self, timeout_s: float) -> None:
        self.receive(timeout_s, "loading")


def start_worker(task: Task, options: BlockOptions) -> TaskWorker:
    return TaskWorker(task, options) if task.in_process else ProcessWorker(task, options)
