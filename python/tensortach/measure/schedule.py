"""The one schedule: live workers take short turns on the same CPUs, in random order.

A machine's speed drifts, so rivals are compared only within a round. A process has luck of its
own (addresses, page placement), so every task gets several, one in each heat. The first heat
also checks outputs and takes the surveys, and a last load of each task finds its peak memory.
"""

import dataclasses
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from tensortach.measure.loop import Clock, Pace
from tensortach.measure.process import WorkerProcess
from tensortach.measure.station import LocalWorker
from tensortach.measure.task import Task, TaskError
from tensortach.results.measurement import Findings
from tensortach.results.record import Status

Judge = Callable[[Mapping[int, Any]], Mapping[int, TaskError]]
"""From what the loaded tasks' `inspect` gave, by index, to the tasks that must not be timed."""

Progress = Callable[[str, float], None]
"""Told what is going on, and the fraction that is done."""

_HANG_FACTOR = 30
_MOST_IDLE_GAPS = 20


class Worker(Protocol):
    """Each method but `close` may raise `TaskError`."""

    def wait_until_quiet(self, timeout_s: float) -> None:
        """For a task that loads alone: its imports are done, and its load has not begun."""

    def wait_until_loaded(self, cpus: Sequence[int] | None, timeout_s: float) -> float: ...

    def inspect(self, timeout_s: float) -> Any: ...

    def block(self, timeout_s: float) -> list[float]: ...

    def survey(self, timeout_s: float) -> Findings: ...

    def close(self) -> None: ...


def start_worker(task: Task, pace: Pace) -> Worker:
    return LocalWorker(task, pace) if task.in_process else WorkerProcess(task, pace)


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
    findings: Findings | None = None
    blocks: list[list[list[float]]] = field(default_factory=list)


@dataclass(frozen=True)
class Schedule:
    plan: Plan
    cpus: Sequence[int] | None
    progress: Progress = lambda activity, fraction: None
    start_worker: Callable[[Task, Pace], Worker] = start_worker
    clock: Clock = time.perf_counter_ns

    def run(self, tasks: Sequence[Task], judge: Judge | None = None) -> list[Outcome]:
        """An outcome for each task. No worker outlives this call, however it ends."""
        outcomes = [Outcome() for _ in tasks]
        order = random.Random(self.plan.seed)
        plan = self.plan
        plain = [dataclasses.replace(task, survey=None) for task in tasks]
        for number in self.within_budget(plan.min_heats, plan.heats, plan.budget_s):
            with ExitStack() as cleanup:
                heat = _Heat(self, outcomes)
                self.progress("starting workers", number / plan.heats)
                heat.load(plain if number else tasks, cleanup)
                if number == 0:
                    self.progress("checking outputs", 0.5 / plan.heats)
                    heat.inspect(tasks, judge)
                self.progress("timing", (number + 0.7) / plan.heats)
                heat.run_rounds(order)
                if number == 0:
                    self.progress("measuring energy", 0.9 / plan.heats)
                    heat.survey(tasks)
        self.progress("measuring memory", 1 - 0.1 / plan.heats)
        self._add_memory(tasks, outcomes)
        return outcomes

    def run_heat(
        self, workers: Sequence[Worker], order: random.Random, load_timeout_s: float
    ) -> list[Outcome]:
        """One heat, for a caller that starts and ends the workers, and decides on further heats."""
        outcomes = [Outcome() for _ in workers]
        heat = _Heat(self, outcomes)
        for index in order.sample(range(len(workers)), len(workers)):
            heat.admit(index, workers[index])
            heat.wait_until_loaded(index, load_timeout_s)
        heat.run_rounds(order)
        return outcomes

    def _add_memory(self, tasks: Sequence[Task], outcomes: Sequence[Outcome]) -> None:
        """Trouble here costs the figure, and not the timings."""
        tracked, surveyed = [], []
        for task, outcome in zip(tasks, outcomes, strict=True):
            if task.survey and outcome.findings and outcome.status == "ok":
                survey = dataclasses.replace(task.survey, of_memory=True)
                tracked.append(dataclasses.replace(task, survey=survey))
                surveyed.append(outcome.findings)
        results = [Outcome() for _ in tracked]
        with ExitStack() as cleanup:
            heat = _Heat(self, results)
            heat.load(tracked, cleanup)
            heat.survey(tracked)
        for findings, result in zip(surveyed, results, strict=True):
            if result.findings:
                findings.memory = result.findings.memory
                findings.unmeasured |= result.findings.unmeasured
            else:
                findings.unmeasured["memory"] = str(result.reason)

    def within_budget(self, least: int, most: int, budget_s: float) -> Iterator[int]:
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
        """All start together, since imports take longest. Timed loads then go one at a time."""
        for index, outcome in enumerate(self._outcomes):
            if outcome.status == "ok":
                worker = self._schedule.start_worker(tasks[index], self._schedule.plan.pace)
                cleanup.callback(worker.close)
                self.admit(index, worker)
        for index in [index for index in self._workers if tasks[index].loads_alone]:
            with self._failing_alone(index):
                self._workers[index].wait_until_quiet(tasks[index].load_timeout_s)
        for index in sorted(self._workers, key=lambda index: tasks[index].loads_alone):
            self.wait_until_loaded(index, tasks[index].load_timeout_s)

    def admit(self, index: int, worker: Worker) -> None:
        self._workers[index] = worker
        self._outcomes[index].blocks.append([])

    def wait_until_loaded(self, index: int, timeout_s: float) -> None:
        with self._failing_alone(index):
            call_s = self._workers[index].wait_until_loaded(self._schedule.cpus, timeout_s)
            self._slack_s[index] = _HANG_FACTOR * call_s

    def survey(self, tasks: Sequence[Task]) -> None:
        for index, worker in list(self._workers.items()):
            if survey := tasks[index].survey:
                gaps_s = _MOST_IDLE_GAPS * (survey.idle_s or 0)
                with self._failing_alone(index):
                    timeout_s = tasks[index].load_timeout_s + self._slack_s[index] + gaps_s
                    self._outcomes[index].findings = worker.survey(timeout_s)

    def inspect(self, tasks: Sequence[Task], judge: Judge | None) -> None:
        for index, worker in list(self._workers.items()):
            with self._failing_alone(index):
                timeout_s = tasks[index].load_timeout_s + self._slack_s[index]
                self._outcomes[index].inspection = worker.inspect(timeout_s)
        if judge:
            inspections = {index: self._outcomes[index].inspection for index in self._workers}
            for index, error in judge(inspections).items():
                self._retire(index, error)

    def run_rounds(self, order: random.Random) -> None:
        plan = self._schedule.plan
        for _ in self._schedule.within_budget(plan.min_rounds, plan.rounds, plan.rounds_budget_s):
            self._run_round(order)

    def _run_round(self, order: random.Random) -> None:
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
