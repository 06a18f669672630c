"""A workload with its timer: what a worker does, in a process of its own or in the caller's."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

from tensortach.measure import passes
from tensortach.measure.cpus import pinned
from tensortach.measure.loop import BlockTimer, Clock, Pace, time_calls
from tensortach.measure.memory import load_and_track
from tensortach.measure.task import Task, TaskError
from tensortach.results.measurement import Findings


class Station:
    def __init__(self, task: Task, pace: Pace, clock: Clock = time.perf_counter_ns) -> None:
        self._survey, self._pace, self._clock = task.survey, pace, clock
        self._workload = task.build(*task.arguments)
        self._findings = Findings()

    def load(self) -> float:
        """Load and warm up, and return about how many seconds a call takes."""
        workload = self._workload
        if self._survey and self._survey.of_memory:
            self._findings = load_and_track(workload, self._survey.device)
            return 0.0
        (load_s,) = time_calls(workload.load, (), 1, self._clock)
        with workload.running():
            (first_call_s,) = time_calls(workload.function, workload.arguments, 1, self._clock)
            workload.after_first_call()
            self._timer = BlockTimer(workload.function, workload.arguments, self._pace, self._clock)
            self._call_s = self._timer.warm_up_after(first_call_s, None)
        self._findings.startup_s = {"load": load_s, "first_call": first_call_s}
        return self._call_s

    def inspect(self) -> Any:
        with self._workload.running():
            return self._workload.inspect()

    def block(self) -> list[float]:
        with self._workload.running():
            return self._timer.block()

    def survey(self) -> Findings:
        workload, found, survey = self._workload, self._findings, self._survey
        if survey is None or survey.of_memory:
            return found
        call = workload.function, workload.arguments
        with workload.running():
            usage = passes.usage_of_calls(*call, self._call_s, survey.device)
            found.cpu_percent, found.energy = usage.cpu_percent, usage.energy
            found.unmeasured |= usage.unmeasured
            found.stages_s = passes.time_stages(workload.stages(), self._clock)
            if survey.idle_s is not None:
                found.idle = passes.time_after_idle(*call, survey.idle_s, self._clock)
        return found


class LocalWorker:
    """A task that cannot be sent away. Nothing here can end a hang, or survive a crash."""

    def __init__(self, task: Task, pace: Pace) -> None:
        self._task, self._pace = task, pace
        self._cpus: Sequence[int] | None = None

    def wait_until_quiet(self, timeout_s: float) -> None:
        pass

    def wait_until_loaded(self, cpus: Sequence[int] | None, timeout_s: float) -> float:
        with self._turn():
            self._station = Station(self._task, self._pace)
            call_s = self._station.load()
        # Only now, since threads that a runtime starts would stay pinned for good.
        self._cpus = cpus
        return call_s

    def inspect(self, timeout_s: float) -> Any:
        with self._turn():
            return self._station.inspect()

    def block(self, timeout_s: float) -> list[float]:
        with self._turn():
            return self._station.block()

    def survey(self, timeout_s: float) -> Findings:
        with self._turn():
            return self._station.survey()

    def close(self) -> None:
        vars(self).pop("_station", None)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            with pinned(self._cpus):
                yield
        except Exception as error:
            raise TaskError.caused_by(error) from error
