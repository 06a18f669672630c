"""Times several tasks against each other, on the schedule.

The first process of each task also has its outputs checked and its other metrics measured. One
more process, which is never timed, then finds the task's peak memory, unless the plan gives that
job to a timed one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from tensortach.measure import task_workers
from tensortach.measure.schedule import HANG_FACTOR, Groups, Outcome, Plan, Schedule, Worker
from tensortach.measure.task import Task, TaskError
from tensortach.measure.task_workers import TaskWorker
from tensortach.results.measurement import Metrics

OutputCheck = Callable[[Mapping[int, Any]], Mapping[int, TaskError]]
"""Takes each loaded task's `inspect()` by its index, and returns the tasks to leave untimed."""

OutputComparison = Callable[[Mapping[int, Callable[[Any], Any]]], Mapping[int, TaskError]]
"""Likewise, but takes a function that calls each task's `outputs`, and may raise `TaskError`."""

_MOST_IDLE_GAPS = 20


def time_tasks(
    schedule: Schedule,
    tasks: Sequence[Task],
    check: OutputCheck | None = None,
    is_decided: Callable[[Sequence[Outcome]], bool] = lambda outcomes: False,
    compare: OutputComparison | None = None,
) -> list[Outcome]:
    """Return an outcome for each task. No worker outlives this call, however it ends.

    `is_decided` is asked after each set of processes, and can end the timing early.
    """
    outcomes, count = [Outcome() for _ in tasks], schedule.plan.processes
    without_metrics = [replace(task, metrics=None) for task in tasks]
    memory_process = schedule.plan.memory_process

    def start_processes(number: int) -> Groups:
        schedule.progress("starting workers", number / count)
        tracks_memory = number > 0 and number == memory_process
        later = [*map(_tracked, tasks)] if tracks_memory else without_metrics
        with _loaded(schedule, later if number else tasks, outcomes) as jobs:
            if number == 0:
                schedule.progress("checking outputs", 0.5 / count)
                _check_outputs(jobs, check, compare)
            if tracks_memory:
                _for_each(jobs, _Job.take_memory_and_warm_up)
            schedule.progress("timing", (number + 0.7) / count)
            yield _group(schedule.plan, [*_alive(jobs).values()])
            if number == 0:
                schedule.progress("measuring energy", 0.9 / count)
                _for_each(jobs, _Job.measure_metrics)

    def is_done(sets: int) -> bool:
        return all(outcome.status != "ok" for outcome in outcomes) or is_decided(outcomes)

    schedule.repeat(start_processes, is_done)
    if max(map(len, (o.blocks for o in outcomes)), default=0) <= (memory_process or count):
        schedule.progress("measuring memory", 1 - 0.1 / count)
        _add_memory(schedule, tasks, outcomes)
    return outcomes


@dataclass
class _Job:
    """A task, its worker in the present set of processes, and its results so far."""

    task: Task
    worker: TaskWorker
    outcome: Outcome

    def ask(self, activity: str, *request: object, extra_s: float = 0) -> Any:
        timeout_s = self.task.load_timeout_s + HANG_FACTOR * self.worker.call_s + extra_s
        return self.worker.ask(request, timeout_s, activity)

    def inspect(self) -> None:
        self.outcome.inspection = self.ask("being checked", "inspect")

    def measure_metrics(self) -> None:
        if request := self.task.metrics:
            gaps_s = _MOST_IDLE_GAPS * (request.idle_s or 0)
            self.outcome.metrics = self.ask("measuring energy", "measure_metrics", extra_s=gaps_s)

    def take_memory_and_warm_up(self) -> None:
        if metrics := self.outcome.metrics:
            _copy_memory(self.ask("measuring memory", "measure_metrics"), metrics)
            self.worker.call_s = self.ask("warming up", "warm_up")


def _alive(jobs: Mapping[int, _Job]) -> dict[int, _Job]:
    return {index: job for index, job in jobs.items() if job.outcome.status == "ok"}


def _for_each(jobs: Mapping[int, _Job], step: Callable[[_Job], None]) -> None:
    """Take a step with each job that is alive. A failure ends only its own job."""
    for job in _alive(jobs).values():
        with job.outcome.recording_failure():
            step(job)


@contextmanager
def _loaded(
    schedule: Schedule, tasks: Sequence[Task], outcomes: Sequence[Outcome]
) -> Iterator[dict[int, _Job]]:
    """Start all workers together, since imports take longest. Timed loads then go one by one."""
    with ExitStack() as cleanup:
        jobs = {}
        for index, (task, outcome) in enumerate(zip(tasks, outcomes, strict=True)):
            if outcome.status == "ok":
                worker = task_workers.start_worker(task, schedule.plan.block)
                jobs[index] = _Job(task, cleanup.enter_context(closing(worker)), outcome)
        _for_each(jobs, lambda job: job.worker.wait_until_built(job.task.load_timeout_s))
        _for_each(jobs, lambda job: job.worker.load(schedule.cpus, job.task.load_timeout_s))
        yield jobs


def _check_outputs(
    jobs: Mapping[int, _Job], check: OutputCheck | None, compare: OutputComparison | None
) -> None:
    def refuse(errors: Mapping[int, TaskError]) -> None:
        for index, error in errors.items():
            jobs[index].outcome.fail(error)
            jobs[index].worker.close()

    _for_each(jobs, _Job.inspect)
    if check:
        refuse(check({index: job.outcome.inspection for index, job in _alive(jobs).items()}))
    if compare:
        runs = {i: partial(job.ask, "being checked", "outputs") for i, job in _alive(jobs).items()}
        refuse(compare(runs))


class _TrafficWorker:
    """Times the next `count` calls of a task's traffic, after those of its earlier processes."""

    def __init__(self, job: _Job, count: int) -> None:
        self._job, self._count, self.call_s = job, count, job.worker.call_s
        self._position = sum(len(block) for process in job.outcome.blocks for block in process)

    def block(self, timeout_s: float) -> list[float]:
        request = ("traffic_block", self._position, self._count)
        self._position += self._count
        timeout_s += self._job.task.load_timeout_s  # A new shape may make a runtime compile again.
        return list(self._job.worker.ask(request, timeout_s, "being timed"))


def _group(plan: Plan, jobs: Sequence[_Job]) -> list[tuple[Worker, Outcome]]:
    """Return the workers that take turns. A turn of traffic is as long as the budget allows."""
    all_calls_s = max(sum(job.worker.call_s for job in jobs), 1e-9)
    count = max(1, min(plan.block.max_calls, int(plan.rounds_budget_s / plan.rounds / all_calls_s)))
    return [
        (_TrafficWorker(job, count) if job.task.has_traffic else job.worker, job.outcome)
        for job in jobs
    ]


def _tracked(task: Task) -> Task:
    return replace(task, metrics=task.metrics and replace(task.metrics, of_memory=True))


def _copy_memory(source: Metrics, target: Metrics) -> None:
    target.memory = source.memory
    target.unmeasured |= source.unmeasured


def _add_memory(schedule: Schedule, tasks: Sequence[Task], outcomes: Sequence[Outcome]) -> None:
    """Add each task's peak memory. A failure here loses that figure, and keeps the timings."""
    results = [Outcome(outcome.status if outcome.metrics else "skipped") for outcome in outcomes]
    with _loaded(schedule, [*map(_tracked, tasks)], results) as jobs:
        _for_each(jobs, _Job.measure_metrics)
    for index in jobs:
        result, metrics = results[index], cast(Metrics, outcomes[index].metrics)
        if result.metrics:
            _copy_memory(result.metrics, metrics)
        else:
            metrics.unmeasured["memory"] = str(result.reason)
