"""Groups of measurements on a Dask cluster: the side of a host's workers."""

import contextlib
import os
import pickle
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from tensortach.base.optional import require
from tensortach.measure.job import Job
from tensortach.measure.loop import Pace
from tensortach.measure.machine import describe_machine
from tensortach.measure.process import WorkerProcess
from tensortach.measure.task import Task, TaskError
from tensortach.results.record import Machine

Calls = Mapping[int, Callable[[], Any]]

# The defaults of `distributed.nanny.pre-spawn-environ`.
DASK_VARIABLES = {
    "MALLOC_TRIM_THRESHOLD_": "65536",
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_POLL_S = 0.25
_START_S = 600.0
_LONGEST_CALL_S = 7 * 24 * 3600.0


class Outcome(NamedTuple):
    host: str
    machine: Machine | None
    value: Any
    failure: str | None


def measure_group(calls: Calls, topic: str) -> dict[int, Outcome]:
    """Each outcome is also sent to `topic` at once, in case this worker dies before the last."""
    worker = require("distributed").get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def check_wanted() -> None:
        # Dask cannot stop a running task. It only marks it.
        if task.state == "cancelled":
            raise RuntimeError("the sweep was cancelled")

    outcomes = {}
    with host_lock("turn", check_wanted):
        host, machine = socket.gethostname(), describe_machine(None)
        for key, call in calls.items():
            check_wanted()
            try:
                value, failure = _in_subprocess(call, bool(worker.nanny), check_wanted), None
            except TaskError as error:
                value, failure = None, f"on {host}: {error.reason}"
            outcomes[key] = Outcome(host, machine, value, failure)
            worker.log_event(topic, pickle.dumps((key, outcomes[key])))
    return outcomes


@contextlib.contextmanager
def host_lock(name: str, while_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """A file lock, which the system frees as soon as its holder dies. All users share it."""
    filelock = require("filelock")
    # Not TMPDIR, which batch systems set anew for each job.
    folder = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    lock = filelock.FileLock(Path(folder, f"tensortach-{name}.lock"), mode=0o666)
    while not lock.is_locked:
        while_waiting()
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(timeout=_POLL_S, poll_interval=_POLL_S)
    try:
        yield
    finally:
        lock.release()


def _in_subprocess(call: Callable[[], Any], has_nanny: bool, check: Callable[[], None]) -> Any:
    with _without_dask_variables(has_nanny):
        process = WorkerProcess(Task(Job, (_alone, call)), Pace(warm_up_s=0))

    def result() -> Any:
        process.wait_until_loaded(None, _START_S)
        return process.inspect(_LONGEST_CALL_S)

    with futures.ThreadPoolExecutor(1) as pool, contextlib.closing(process):
        answer = pool.submit(result)
        while not futures.wait([answer], _POLL_S).done:
            check()
        return answer.result()


def _alone(call: Callable[[], Any]) -> Any:
    """Only Linux ends a subprocess with its worker. Elsewhere the next one must wait for it."""
    with host_lock("measurement"):
        return call()


@contextlib.contextmanager
def _without_dask_variables(has_nanny: bool) -> Iterator[None]:
    """A variable is the user's if its value is not Dask's, or if the nanny was started with it."""
    at_start: dict[str, str] = {}
    with contextlib.suppress(psutil.Error):
        at_start = psutil.Process(os.getppid() if has_nanny else None).environ()
    removed = {
        name: os.environ.pop(name)
        for name, value in DASK_VARIABLES.items()
        if os.environ.get(name) == value != at_start.get(name)
    }
    try:
        yield
    finally:
        os.environ.update(removed)
