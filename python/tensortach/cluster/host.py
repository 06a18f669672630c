"""Runs a group of measurements on a Dask worker, one at a time on its host."""

import contextlib
import os
import pickle
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from tensortach.base.optional import require
from tensortach.measure.isolated import call_isolated
from tensortach.measure.machine import describe_machine
from tensortach.measure.task import TaskError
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
_LONGEST_CALL_S = 7 * 24 * 3600.0


class Outcome(NamedTuple):
    host: str
    machine: Machine | None
    value: Any
    failure: str | None


def measure_group(calls: Calls, topic: str) -> dict[int, Outcome]:
    """Make each call, and send its outcome to `topic` at once in case this worker dies."""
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
            value = failure = None
            try:
                value = call_isolated(
                    _call_holding_lock,
                    call,
                    environment=_without_dask_variables(bool(worker.nanny)),
                    timeout_s=_LONGEST_CALL_S,
                    while_waiting=check_wanted,
                )
            except TaskError as error:
                failure = f"on {host}: {error.reason}"
            outcomes[key] = Outcome(host, machine, value, failure)
            worker.log_event(topic, pickle.dumps((key, outcomes[key])))
    return outcomes


@contextlib.contextmanager
def host_lock(name: str, while_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold a file lock that all users share, and that the system frees if its holder dies."""
    filelock = require("filelock")
    # TMPDIR would not do, since batch systems set it anew for each job.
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


def _call_holding_lock(call: Callable[[], Any]) -> Any:
    """Wait for any measurement whose Dask worker has died, but whose own process has not yet."""
    with host_lock("measurement"):
        return call()


def _without_dask_variables(has_nanny: bool) -> dict[str, None]:
    """Name the variables that Dask set. One is the user's if the nanny was started with it."""
    at_start: dict[str, str] = {}
    with contextlib.suppress(psutil.Error):
        at_start = psutil.Process(os.getppid() if has_nanny else None).environ()
    return {
        name: None
        for name, value in DASK_VARIABLES.items()
        if os.environ.get(name) == value != at_start.get(name)
    }
