"""The workers that serve one candidate: fresh processes, or threads if the model cannot pickle."""

import gc
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, cast

from tensortach.load_test.arrivals import CallQueue, SharedQueue, arrival_times
from tensortach.load_test.serving import exact_timers, serve
from tensortach.load_test.tally import Tally, TrialPlan, trial_of
from tensortach.measure.cpus import pinned
from tensortach.measure.loop import time_calls
from tensortach.measure.process import ChildProcess
from tensortach.measure.schedule import HANG_FACTOR
from tensortach.measure.task import Task, as_task_error
from tensortach.measure.worker import IMPORT_MAIN
from tensortach.results import statistics
from tensortach.results.load_record import Trial

Cpus = Sequence[int] | None

# The warm-up is short and of a stated length, so that it hides little of what a model does.
_WARM_UP_CALLS, _WARM_UP_S = 32, 1.0
_HANG_S = 10.0
# Counting a call that got no answer takes less time than this.
_COUNTING_S = 2e-5


class Service:
    """A loaded model, as a worker calls it. This one has no model, and so times the loop alone."""

    def running(self) -> AbstractContextManager[object]:
        return nullcontext()

    def answer(self, calls: int) -> object:
        """Run the model once, on the inputs of the next `calls` calls."""
        return None


class Worker:
    """Runs trials on one service. Its public methods are the requests that a pool makes."""

    def __init__(self, build: Callable[..., Service], arguments: tuple[object, ...]) -> None:
        self.service = build(*arguments)

    def warm_up(self, max_batch: int) -> float:
        """Return about how many seconds a full batch takes."""
        gc.collect()
        times_s: list[float] = []
        with self.service.running():
            for calls in sorted({1, max_batch}):
                time_calls(self.service.answer, (calls,), 1)
            while len(times_s) < _WARM_UP_CALLS and sum(times_s) < _WARM_UP_S:
                times_s += time_calls(self.service.answer, (max_batch,), 1)
        return statistics.median(times_s)

    def run(self, plan: TrialPlan, shared: Path | None = None, workers: int = 1) -> Tally:
        times_ns = arrival_times(plan.arrivals, plan.calls, plan.duration_ns)
        with ExitStack() as stack:
            queue = SharedQueue(times_ns, shared, workers) if shared else CallQueue(times_ns)
            if isinstance(queue, SharedQueue):
                stack.callback(queue.release)
                # If this worker fails, the others must not carry on for the rest of the trial.
                stack.callback(queue.close)
            stack.enter_context(self.service.running())
            stack.enter_context(exact_timers())
            return serve(self.service.answer, queue, plan)


class Pool(NamedTuple):
    """Workers that are loaded and warm. A full batch takes about `batch_s` seconds on each."""

    trial: Callable[[TrialPlan], Trial]
    batch_s: float


def started(task: Task, cpus: Sequence[Cpus], max_batch: int) -> AbstractContextManager[Pool]:
    """Start a worker on each set of CPUs. `task.build` makes a `Service`. Raises `TaskError`."""
    return (_threads if task.in_process else _processes)(task, cpus, max_batch)


@contextmanager
def _processes(task: Task, cpus: Sequence[Cpus], max_batch: int) -> Iterator[Pool]:
    def ask_all(request: object, timeout_s: float, activity: str) -> list[Any]:
        for child in children:
            child.send(request)
        return [child.receive(timeout_s, activity) for child in children]

    def trial(plan: TrialPlan) -> Trial:
        timeout_s = (plan.duration_ns + plan.drain_ns) / 1e9 + _COUNTING_S * plan.calls
        timeout_s += _HANG_S + HANG_FACTOR * batch_s
        with _queue_file(len(cpus)) as shared:
            request = "run", plan, shared, len(cpus)
            return trial_of(plan, ask_all(request, timeout_s, "under load"))

    with ExitStack() as cleanup:
        children = [
            cleanup.enter_context(closing(ChildProcess(IMPORT_MAIN, task.environment)))
            for _ in cpus
        ]
        ask_all((Worker, (task.build, task.arguments)), task.load_timeout_s, "loading")
        for child, own in zip(children, cpus, strict=True):
            child.pin(own)
        batch_s = max(ask_all(("warm_up", max_batch), task.load_timeout_s, "warming up"))
        yield Pool(trial, batch_s)


@contextmanager
def _threads(task: Task, cpus: Sequence[Cpus], max_batch: int) -> Iterator[Pool]:
    def run_one(worker: Worker, own: Cpus, plan: TrialPlan, shared: Path | None) -> Tally:
        with pinned(own), as_task_error():
            return worker.run(plan, shared, len(cpus))

    def trial(plan: TrialPlan) -> Trial:
        # The process's settings are applied first, so that the threads find nothing to change.
        with (
            workers[0].service.running(),
            _queue_file(len(cpus)) as shared,
            ThreadPoolExecutor(len(cpus)) as threads,
        ):
            first, *rest = ((*each, plan, shared) for each in zip(workers, cpus, strict=True))
            others = [threads.submit(run_one, *arguments) for arguments in rest]
            # This thread is the first worker, so Ctrl-C closes the queue for them all.
            return trial_of(plan, [run_one(*first), *(other.result() for other in others)])

    with as_task_error():
        build = cast(Callable[..., Service], task.build)
        workers = [Worker(build, task.arguments) for _ in cpus]
        with pinned(cpus[0]):
            batch_s = max(worker.warm_up(max_batch) for worker in workers)
    yield Pool(trial, batch_s)


@contextmanager
def _queue_file(workers: int) -> Iterator[Path | None]:
    if workers == 1:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="tensortach-") as folder:
        SharedQueue.create(path := Path(folder, "queue"))
        yield path
