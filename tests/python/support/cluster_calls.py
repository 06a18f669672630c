"""What the cluster's tests run in measuring subprocesses, which must not wait for Dask's import."""

import os
import signal
import time
from pathlib import Path


def interval():
    start = time.time()
    time.sleep(0.4)
    return start, time.time()


def hang_once(marker: Path):
    """The first time, leaves its own and its worker's pids in `marker`, and never returns."""
    if not marker.exists():
        (draft := marker.with_suffix(".tmp")).write_text(f"{os.getpid()} {os.getppid()}")
        draft.rename(marker)
        time.sleep(600)
    return "again"


def environment():
    return dict(os.environ)


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_worker():
    # Long enough for the worker to have sent the row before.
    time.sleep(0.2)
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)
