"""A fixed workload, whose time shows how fast the machine is at that moment."""

import numpy as np

from tensortach.measure.task import Task, Workload


class Calibration(Workload):
    """Half interpreter, half arithmetic on arrays. Stored times of it are compared: keep it so."""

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


# In the parent, where nothing that a suite does to its own process can slow it.
CALIBRATION = Task(Calibration, in_process=True)
