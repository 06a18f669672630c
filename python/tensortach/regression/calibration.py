"""A fixed workload, whose time shows how fast the machine is at that moment."""

from collections.abc import Sequence

import numpy as np

from tensortach.measure.loop import BlockOptions
from tensortach.measure.task import Task, Workload
from tensortach.measure.task_workers import TaskWorker


class Calibration(Workload):
    """Half interpreter, half array arithmetic. Do not change it: stored runs hold its times."""

    def __init__(self) -> None:
        self._values = np.linspace(1, 2, 32_768)
        self._results = np.empty_like(self._values)
        self.function = self._work

    def _work(self) -> None:
        total = 0
        for number in range(2000):
            total += number * number % 7
        for _ in range(4):
            np.multiply(self._values, self._values, out=self._results)
            np.add(self._results, self._values, out=self._results)


def calibration_worker(options: BlockOptions, cpus: Sequence[int] | None) -> TaskWorker:
    """Load the workload in this process, where nothing that a suite does to its own can slow it."""
    worker = TaskWorker(Task(Calibration), options)
    worker.wait_until_built(Task.load_timeout_s)
    worker.load(cpus, Task.load_timeout_s)
    return worker
