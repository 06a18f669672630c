"""One call in a worker of its own, where a crash or a hang costs that call only."""

from collections.abc import Callable, Sequence
from typing import Any

from tensortach.measure.loop import Pace
from tensortach.measure.schedule import start_worker
from tensortach.measure.task import Task, Workload


class Job(Workload):
    """A workload with nothing to time, whose inspection is `function(*arguments)`."""

    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        self.function = int
        self._job = function, arguments

    def inspect(self) -> Any:
        function, arguments = self._job
        return function(*arguments)


def run_job(task: Task, cpus: Sequence[int] | None = None) -> Any:
    """The result of a task that builds a `Job`; or a `TaskError`."""
    worker = start_worker(task, Pace(warm_up_s=0))
    try:
        worker.wait_until_loaded(cpus, task.load_timeout_s)
        return worker.inspect(task.load_timeout_s)
    finally:
        worker.close()
