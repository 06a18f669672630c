"""The loop over fresh processes, in which workers take short turns in random order.

A machine's speed drifts, so workers are compared only within a round. Timings from one process
are correlated, through its addresses and page placement, so each thing timed gets several
processes. `race`, `run` and `gate` all use this loop, and differ in the workers that they supply.
"""

import random
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from tensortach.measure.loop import BlockOptions, Clock
from tensortach.measure.task import TaskError
from tensortach.results.measurement import Metrics
from tensortach.results.record import Status

Progress = Callable[[str, float], None]
"""Receives the current activity, and the fraction of the work that is done."""

HANG_FACTOR = 30
"""Each time limit is extended by the duration of this many calls."""


class Worker(Protocol):
    """A warmed-up call, which takes about `call_s` seconds."""

    call_s: float

    def block(self, timeout_s: float) -> list[float]:
        """Return the seconds of each call of one block, or raise `TaskError`."""


@dataclass
class Outcome:
    """The results of one timed thing, over all of its processes.

    `blocks[process][round]` holds seconds per call. It was taken next to the block at the same
    indices in the other outcomes of its group.
    """

    status: Status = "ok"
    reason: str | None = None
    inspection: Any = None
    metrics: Metrics | None = None
    blocks: list[list[list[float]]] = field(default_factory=list)

    def fail(self, error: TaskError) -> None:
        self.status, self.reason, self.blocks = error.status, error.reason, []

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """Let a `TaskError` end this outcome, and no other."""
        try:
            yield
        except TaskError as error:
            self.fail(error)


Groups = Generator[Sequence[tuple[Worker, Outcome]], None, None]
"""Yields each group of workers that take turns, and resumes when that group has been timed."""


@dataclass(frozen=True)
class Plan:
    """How many processes and rounds to use. Those beyond a minimum must fit in their budget.

    `memory_process` numbers a set that measures memory while it loads, and is timed once the
    tracking has stopped. By default one more set is started for that, and is never timed.
    """

    processes: int = 6
    min_processes: int = 4
    budget_s: float = 8.0
    rounds: int = 15
    min_rounds: int = 3
    rounds_budget_s: float = 2.0
    turn_timeout_s: float = 10.0
    seed: int = 0
    block: BlockOptions = field(default_factory=BlockOptions)
    memory_process: int | None = None


@dataclass(frozen=True)
class Schedule:
    """A plan, with the CPUs that all workers are pinned to."""

    plan: Plan
    cpus: Sequence[int] | None
    progress: Progress = lambda activity, fraction: None
    clock: Clock = time.perf_counter_ns

    def with_processes(self, count: int, **changes: Any) -> "Schedule":
        """Return a schedule that runs `count` sets of processes, whatever its budget."""
        plan = replace(self.plan, processes=count, min_processes=count, **changes)
        return replace(self, plan=plan)

    def repeat(
        self, start_processes: Callable[[int], Groups], is_done: Callable[[int], bool]
    ) -> None:
        """Time the groups of `start_processes(0)`, then those of `start_processes(1)`, and so on.

        Each generator owns its processes, and is closed however this ends. `is_done` is then told
        how many have finished, and can stop the loop early.
        """
        plan, order = self.plan, random.Random(self.plan.seed)
        for number in self._within_budget(plan.min_processes, plan.processes, plan.budget_s):
            with closing(start_processes(number)) as groups:
                for group in groups:
                    self._take_turns(group, order)
            if is_done(number + 1):
                return

    def _take_turns(self, group: Sequence[tuple[Worker, Outcome]], order: random.Random) -> None:
        plan = self.plan
        for _, outcome in group:
            outcome.blocks.append([])
        for _ in self._within_budget(plan.min_rounds, plan.rounds, plan.rounds_budget_s):
            alive = [(worker, outcome) for worker, outcome in group if outcome.status == "ok"]
            for worker, outcome in order.sample(alive, len(alive)):
                with outcome.recording_failure():
                    timeout_s = plan.turn_timeout_s + HANG_FACTOR * worker.call_s
                    outcome.blocks[-1].append(worker.block(timeout_s))

    def _within_budget(self, least: int, most: int, budget_s: float) -> Iterator[int]:
        """Count up to `most`, but from `least` on only while another step like the last fits."""
        start = previous = self.clock()
        for step in range(most):
            now = self.clock()
            if step >= least and (now - start) + (now - previous) > budget_s * 1e9:
                return
            previous = now
            yield step
