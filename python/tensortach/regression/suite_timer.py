"""Times a pytest suite in one or two source trees, on the schedule.

Each tree gets one fresh pytest process at a time, and these go through the tests in step.
"""

import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from tensortach.measure.schedule import Groups, Outcome, Schedule, Worker
from tensortach.measure.task import TaskError
from tensortach.regression.calibration import calibration_worker
from tensortach.regression.pytest_worker.messages import (
    BenchmarkReport,
    Collection,
    RoundProfile,
    SourceTree,
    result_of_file,
)
from tensortach.regression.session import Session, SessionOptions

UNSTABLE_ID = "; if its id differs between processes, give it a fixed one"


@dataclass
class BenchmarkOutcome(Outcome):
    """The results of one test in one tree. `profiles` has one for each profiled round."""

    is_rerun: bool = False
    report: BenchmarkReport | None = None
    calibration: Outcome = field(default_factory=Outcome)
    profiles: list[RoundProfile] = field(default_factory=list)


SuiteOutcomes = dict[str, list[BenchmarkOutcome]]
"""Outcomes by the test's name, and then by tree."""


@dataclass
class SuiteTimer:
    """`calibrates` times the calibration next to each test.

    The tests in `sampling_s` are also profiled in each round, and sampled for that long.
    """

    trees: Sequence[SourceTree]
    options: SessionOptions
    schedule: Schedule
    calibrates: bool = False
    sampling_s: Mapping[str, float] = field(default_factory=dict)
    start_session: Callable[[SourceTree, SessionOptions], Session] = Session

    def __post_init__(self) -> None:
        self._order = random.Random(self.schedule.plan.seed)
        self._sessions: dict[int, Session] = {}
        self._cleanup = ExitStack()

    def with_processes(self, count: int, **changes: Any) -> "SuiteTimer":
        return replace(self, schedule=self.schedule.with_processes(count, **changes))

    def start_session_or_reuse(self, tree: SourceTree, options: SessionOptions) -> Session:
        """Serve as another timer's `start_session`, handing it our unused processes first."""
        alive = (s for side, s in self._sessions.items() if self.trees[side] == tree and s.is_alive)
        return next(alive, None) or self.start_session(tree, options)

    def time(
        self,
        choose: Callable[[list[Collection]], SuiteOutcomes],
        is_done: Callable[[int], bool] = lambda count: False,
    ) -> None:
        """In each set of fresh processes, time the tests that `choose` returns, if still `ok`."""

        def start_processes(number: int) -> Groups:
            activity = f"{'pair' if len(self.trees) > 1 else 'process'} {number + 1}"
            self.schedule.progress(activity, number / self.schedule.plan.processes)
            with self.fresh_processes() as collections:
                chosen = choose(collections)
                queues = [self._queue(side, chosen) for side in range(len(self.trees))]
                for position, (name, sides) in enumerate(chosen.items()):
                    done = (number + position / len(chosen)) / self.schedule.plan.processes
                    self.schedule.progress(f"{activity}: {position + 1} of {len(chosen)}", done)
                    following = {side: q[name] for side, q in enumerate(queues) if name in q}
                    yield from self._time_with_reruns(name, sides, following)

        self.schedule.repeat(start_processes, is_done)

    @contextmanager
    def fresh_processes(self) -> Iterator[list[Collection]]:
        """Start the processes together, since imports take longest. None outlives the block."""
        # String hashes affect speed, so their seed varies, but is the same within a pair.
        seed = os.environ.get("PYTHONHASHSEED") or str(self._order.randrange(1, 2**32))
        environment = {**self.options.environment, "PYTHONHASHSEED": seed}
        self.options = replace(self.options, environment=environment)
        sides = range(len(self.trees))
        with self._cleanup:
            for side in self._order.sample(sides, len(sides)):
                self._start(side)
            yield [self._sessions[side].collection() for side in sides]
            for session in self._sessions.values():
                session.begin_to_finish()
            for session in self._sessions.values():
                session.wait_until_finished()

    def _time_with_reruns(
        self, name: str, sides: list[BenchmarkOutcome], following: dict[int, str | None]
    ) -> Groups:
        """Time a test. If it proves to use up its fixtures, start again with fresh ones a call."""
        is_first_process = not any(outcome.blocks for outcome in sides)
        yield from self._time_test(name, sides, following)
        used_up = [s for s in following if (report := sides[s].report) and report["needs_reruns"]]
        if used_up and is_first_process:
            # Both sides change over, since a call that follows its set-up finds the caches colder.
            for side in following:
                if side in used_up or sides[side].status == "ok":
                    sides[side] = BenchmarkOutcome(is_rerun=True)
            yield from self._time_test(name, sides, following)

    def _time_test(
        self, name: str, sides: Sequence[BenchmarkOutcome], following: dict[int, str | None]
    ) -> Groups:
        sampling_s = self.sampling_s.get(name)
        tests = [
            (self._sessions[side].test(name, following[side], o.is_rerun, sampling_s), o)
            for side, o in enumerate(sides)
            if side in following and self._can_run(side, name, o)
        ]
        for test, outcome in self._order.sample(tests, len(tests)):
            with outcome.recording_failure():
                test.start(self.schedule.cpus)
        group: list[tuple[Worker, Outcome]] = [pair for pair in tests if pair[1].status == "ok"]
        if group and self.calibrates:
            worker = calibration_worker(self.options.block, self.schedule.cpus)
            group.append((worker, sides[0].calibration))
        yield group
        for test, outcome in tests:
            if outcome.status == "ok":
                with outcome.recording_failure():
                    test.finish()
            outcome.profiles += test.profiles
            outcome.report = test.report or outcome.report

    def _queue(self, side: int, outcomes: SuiteOutcomes) -> dict[str, str | None]:
        """Return the tests that this side will run, each with the one that follows it."""
        names = [name for name, sides in outcomes.items() if self._can_run(side, name, sides[side])]
        return dict(zip(names, [*names[1:], None], strict=False))

    def _can_run(self, side: int, name: str, outcome: BenchmarkOutcome) -> bool:
        """Fail a test that this side does not collect, and replace a process that a test killed."""
        if outcome.status != "ok":
            return False
        session = self._sessions[side]
        if not session.is_alive and session.collection()["names"]:
            session = self._start(side)
        collection = session.collection()
        if name in collection["names"]:
            return True
        absent = f"pytest does not collect it{UNSTABLE_ID * name.endswith(']')}"
        result = result_of_file(collection, name) or ("failed", collection["usage_error"] or absent)
        outcome.fail(TaskError(*result))
        return False

    def _start(self, side: int) -> Session:
        session = self._sessions[side] = self.start_session(self.trees[side], self.options)
        self._cleanup.callback(session.close)
        return session
