"""Heats of a suite. In each, every tree has one fresh process, and these take the tests in step."""

import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from tensortach.measure.schedule import Outcome, Schedule, Worker
from tensortach.measure.station import LocalWorker
from tensortach.measure.suite.calibration import CALIBRATION
from tensortach.measure.suite.orders import Epilogue, Listing, Tree
from tensortach.measure.suite.session import LiveTest, Session, Terms, ending_of_file
from tensortach.measure.task import TaskError
from tensortach.results import statistics


@dataclass
class Trial(Outcome):
    """All that is known of one test in one tree. `regions` has seconds by name for each round."""

    is_rerun: bool = False
    epilogue: Epilogue | None = None
    calibration_s: list[list[float]] = field(default_factory=list)
    regions: list[dict[str, float]] = field(default_factory=list)

    def needs_reruns(self) -> bool:
        return self.epilogue is not None and self.epilogue["needs_reruns"]

    def end(self, error: TaskError) -> None:
        self.status, self.reason = error.status, error.reason
        self.blocks, self.calibration_s = [], []


Trials = dict[str, list[Trial]]
"""By test, then by tree."""


class Heats:
    def __init__(
        self,
        trees: Sequence[Tree],
        terms: Terms,
        schedule: Schedule,
        start_session: Callable[[Tree, Terms], Session] = Session,
    ) -> None:
        self._trees, self._terms, self._schedule = trees, terms, schedule
        self._start_session = start_session
        self._order = random.Random(schedule.plan.seed)
        self._sessions: dict[int, Session] = {}
        self._cleanup = ExitStack()

    @contextmanager
    def fresh_processes(self) -> Iterator[list[Listing]]:
        """They start together, since imports take longest. None outlives the block."""
        # The luck of string hashes differs between heats, but is the same for a heat's rivals.
        seed = os.environ.get("PYTHONHASHSEED") or str(self._order.randrange(1, 2**32))
        environment = {**self._terms.environment, "PYTHONHASHSEED": seed}
        self._terms = replace(self._terms, environment=environment)
        with self._cleanup:
            for side in self._order.sample(range(len(self._trees)), len(self._trees)):
                self._start(side)
            yield [self._sessions[side].listing() for side in range(len(self._trees))]
            for session in self._sessions.values():
                session.begin_to_finish()
            for session in self._sessions.values():
                session.wait_until_finished()

    def run(
        self,
        trials: Trials,
        activity: str,
        step: tuple[int, int],
        *,
        calibrates: bool = False,
        profiles: bool = False,
    ) -> None:
        """Within `fresh_processes`, add one heat to each of these trials that is still `ok`.

        For the progress bar, `step` has how many heats are done, and of how many.
        """
        queues = [self._queue(side, trials) for side in range(len(self._trees))]
        for position, (name, sides) in enumerate(trials.items()):
            self._schedule.progress(activity, (step[0] + position / len(trials)) / step[1])
            following = {side: queue[name] for side, queue in enumerate(queues) if name in queue}
            is_first_heat = not any(trial.blocks for trial in sides)
            self._time(self._enter(name, sides, following, profiles), calibrates)
            used_up = [side for side in following if sides[side].needs_reruns()]
            if used_up and is_first_heat:
                # On every side, since a call that follows its set-up finds the caches colder.
                for side in following:
                    if side in used_up or sides[side].status == "ok":
                        sides[side] = Trial(is_rerun=True)
                self._time(self._enter(name, sides, following, profiles), calibrates)

    def _enter(
        self, name: str, sides: Sequence[Trial], following: dict[int, str | None], profiles: bool
    ) -> list[tuple[LiveTest, Trial]]:
        return [
            (self._sessions[side].test(name, following[side], trial.is_rerun, profiles), trial)
            for side, trial in enumerate(sides)
            if side in following and trial.status == "ok" and self._has(side, name, trial)
        ]

    def _time(self, tests: Sequence[tuple[LiveTest, Trial]], calibrates: bool) -> None:
        if not tests:
            return
        workers: list[Worker] = [test for test, _ in tests]
        if calibrates:
            workers.append(LocalWorker(CALIBRATION, self._terms.pace))
        outcomes = self._schedule.run_heat(workers, self._order, self._terms.timeout_s)
        for (test, trial), outcome in zip(tests, outcomes, strict=False):
            trial.blocks += outcome.blocks
            trial.regions += test.regions
            if calibrates:
                trial.calibration_s.append(list(map(statistics.median, outcomes[-1].blocks[0])))
            try:
                if outcome.status != "ok":
                    raise TaskError(outcome.status, str(outcome.reason))
                test.leave()
            except TaskError as error:
                trial.end(error)
            trial.epilogue = test.epilogue or trial.epilogue

    def _queue(self, side: int, trials: Trials) -> dict[str, str | None]:
        """The tests that this side will run, each with the one that follows it."""
        names = [
            name
            for name, sides in trials.items()
            if sides[side].status == "ok" and self._has(side, name, sides[side])
        ]
        return dict(zip(names, [*names[1:], None], strict=False))

    def _has(self, side: int, name: str, trial: Trial) -> bool:
        """A process that a test has killed is replaced here, unless it died before any test."""
        session = self._sessions[side]
        if not session.is_alive and session.listing()["names"]:
            session = self._start(side)
        listing = session.listing()
        if name in listing["names"]:
            return True
        ending = ending_of_file(listing, name)
        reason = ending["reason"] if ending else listing["refusal"]
        is_skipped = ending is not None and ending["status"] == "skipped"
        hint = "; if its id differs between processes, give it a fixed one" * name.endswith("]")
        reason = reason or f"pytest does not collect it{hint}"
        trial.end(TaskError("skipped" if is_skipped else "failed", reason))
        return False

    def _start(self, side: int) -> Session:
        session = self._sessions[side] = self._start_session(self._trees[side], self._terms)
        self._cleanup.callback(session.close)
        return session
