"""Loads, times and measures one workload, inside whichever process runs it."""

import time
from typing import Any

from tensortach.measure import metrics
from tensortach.measure.loop import BlockOptions, BlockTimer, Clock, time_calls, time_each
from tensortach.measure.memory import load_and_track
from tensortach.measure.task import Task
from tensortach.results.measurement import Metrics


class WorkloadRunner:
    """Its public methods are the requests that a `TaskWorker` makes."""

    def __init__(
        self, task: Task, options: BlockOptions, clock: Clock = time.perf_counter_ns
    ) -> None:
        self._request, self._options, self._clock = task.metrics, options, clock
        self._workload = task.build(*task.arguments)
        self._metrics, self._call_s = Metrics(), 0.0
        self._is_loaded = False
        if not task.loads_alone:
            self.load()

    def load(self) -> float:
        """Load and warm up if that is still to do. Return about how many seconds a call takes."""
        if not self._is_loaded:
            self._is_loaded = True
            if self._request and self._request.of_memory:
                self._metrics = load_and_track(self._workload, self._request.device)
            else:
                (load_s,) = time_calls(self._workload.load, (), 1, self._clock)
                self.warm_up()
                self._metrics.startup_s = {"load": load_s, "first_call": self._first_call_s}
        return self._call_s

    def warm_up(self) -> float:
        """Make a loaded workload ready to be timed. Return about how many seconds a call takes."""
        workload, clock = self._workload, self._clock
        with workload.running():
            (self._first_call_s,) = time_calls(workload.function, workload.arguments, 1, clock)
            workload.after_first_call()
            self._timer = BlockTimer(workload.function, workload.arguments, self._options, clock)
            self._call_s = self._timer.warm_up_after(self._first_call_s, None)
        return self._call_s

    def inspect(self) -> Any:
        with self._workload.running():
            return self._workload.inspect()

    def block(self) -> list[float]:
        with self._workload.running():
            return self._timer.block()

    def traffic_block(self, start: int, count: int) -> list[float]:
        with self._workload.running():
            calls = self._workload.traffic(start, count)
            self._timer.rewarm(1)
            return time_each(self._workload.function, calls, self._clock)

    def outputs(self, inputs: Any) -> Any:
        with self._workload.running():
            return self._workload.outputs(inputs)

    def measure_metrics(self) -> Metrics:
        workload, found, request = self._workload, self._metrics, self._request
        if request is None or request.of_memory:
            return found
        call = workload.function, workload.arguments
        with workload.running():
            usage = metrics.usage_of_calls(*call, self._call_s, request.device)
            found.cpu_percent, found.energy = usage.cpu_percent, usage.energy
            found.unmeasured |= usage.unmeasured
            found.stages_s = metrics.time_stages(workload.stages(), self._clock)
            if request.idle_s is not None:
                found.idle = metrics.time_after_idle(*call, request.idle_s, self._clock)
        return found
