"""The one schedule: live workers take short turns on the same CPUs, in random order.

A machine's speed drifts, so rivals are compared only within a round. A process has luck of its
own (addresses, page placement), so every task gets several, one in each heat.
"""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from tensortach.measure.loop import Clock, Pace
from tensortach.measure.process import WorkerProcess
from tensortach.measure.task import Task, TaskError
from tensortach.results.record import Status

Judge = Callable[[Mapping[int, Any]], Mapping[int, TaskError]]
"""From what the loaded tasks' `inspect` gave, by index, to the tasks that must not be timed."""

Progress = Callable[[str, float], None]
"""Told what is going on, and the fraction that is done."""

_HANG_FACTOR = 30


class Worker(Protocol):
    """Each method but `close` may raise `TaskError`."""

    def wait_until_loaded(self, cpus: Sequence[int] | None, timeout_s: float) -> float: ...

    def inspect(self, timeout_s: float) -> Any: ...

    def block(self, timeout_s: float) -> list[float]: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Plan:
    """Heats and rounds beyond their minimum are run only while their budget lasts."""

    heats: int = 6
    min_heats: int = 4
    budget_s: float = 8.0
    rounds: int = 15
    min_rounds: int = 3
    rounds_budget_s: float = 2.0
    turn_timeout_s: float = 10.0
    seed: int = 0
    pace: Pace = field(default_factory=Pace)


@dataclass
class Outcome:
    """`blocks[heat][round]` holds seconds per call, and pairs with the same place in a rival's."""

    status: Status = "ok"
    reason: str | None = None
    inspection: Any = None
    blocks: list[list[list[float]]] = field(default_factory=list)


@dataclass(frozen=True)
class Schedule:
    plan: Plan
    cpus: Sequence[int] | None
    progress: Progress = lambda activity, fraction: None
    start_worker: Callable[[Task, Pace], Worker] = WorkerProcess
    clock: Clock = time.perf_counter_ns

    def run(self, tasks: Sequence[Task], judge: Judge | None = None) -> list[Outcome]:
        """An outcome for each task. No worker outlives this call, however it ends."""
        outcomes = [Outcome() for _ in tasks]
        order = random.Random(self.plan.seed)
        plan = self.plan
        for number in self._within_budget(plan.min_heats, plan.heats, plan.budget_s):
            with ExitStack() as cleanup:
                heat = _Heat(self, outcomes)
                self.progress("starting workers", number / plan.heats)
                heat.load(tasks, cleanup)
                if number == 0:
                    self.progress("checking outputs", 0.5 / plan.heats)
                    heat.inspect(tasks, judge)
                self.progress("timing", (number + 0.7) / plan.heats)
                for _ in self._within_budget(plan.min_rounds, plan.rounds, plan.rounds_budget_s):
                    heat.run_round(order)
        return outcomes

    def _within_budget(self, least: int, most: int, budget_s: float) -> Iterator[int]:
        """Count up to `most`, but from `least` on only while another step like the last fits."""
        start = previous = self.clock()
        for step in range(most):
            now = self.clock()
            if step >= least and (now - start) + (now - previous) > budget_s * 1e9:
                return
            previous = now
            yield step


class _Heat:
    """One fresh worker for each task that is still in the race."""

    def __init__(self, schedule: Schedule, outcomes: list[Outcome]) -> None:
        self._schedule = schedule
        self._outcomes = outcomes
        self._workers: dict[int, Worker] = {}
        self._slack_s: dict[int, float] = {}

    def load(self, tasks: Sequence[Task], cleanup: ExitStack) -> None:
        for index, outcome in enumerate(self._outcomes):
            if outcome.status == "ok":
                worker = self._schedule.start_worker(tasks[index], self._schedule.plan.pace)
                cleanup.callback(worker.close)
                self._workers[index] = worker
                outcome.blocks.append([])
        for index, worker in list(self._workers.items()):
            with self._failing_alone(index):
                call_s = worker.wait_until_loaded(self._schedule.cpus, tasks[index].load_timeout_s)
                self._slack_s[index] = _HANG_FACTOR * call_s

    def inspect(self, tasks: Sequence[Task], judge: Judge | None) -> None:
        for index, worker in list(self._workers.items()):
            with self._failing_alone(index):
                timeout_s = tasks[index].load_timeout_s + self._slack_s[index]
                self._outcomes[index].inspection = worker.inspect(timeout_s)
        if judge:
            inspections = {index: self._outcomes[index].inspection for index in self._workers}
            for index, error in judge(inspections).items():
                self._retire(index, error)

    def run_round(self, order: random.Random) -> None:
        for index in order.sample(list(self._workers), len(self._workers)):
            with self._failing_alone(index):
                timeout_s = self._schedule.plan.turn_timeout_s + self._slack_s[index]
                self._outcomes[index].blocks[-1].append(self._workers[index].block(timeout_s))

    @contextmanager
    def _failing_alone(self, index: int) -> Iterator[None]:
        try:
            yield
        except TaskError as error:
            self._retire(index, error)

    def _retire(self, index: int, error: TaskError) -> None:
        self._workers.pop(index).close()
        outcome = self._outcomes[index]
        outcome.status, outcome.reason, outcome.blocks = error.status, error.reason, []
