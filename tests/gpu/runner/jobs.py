"""Runs commands in processes of their own, so that a hang or a crash costs only one of them."""

import contextlib
import os
import resource
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

# A benchmark exits with this status when its figures are valid and settle nothing.
UNDECIDED_STATUS = 3
GRACE_SECONDS = 2
# The start and the end of a longer output are kept, so that a step's log stays small.
MOST_OUTPUT_BYTES = 256 * 1024


class Job(NamedTuple):
    name: str
    command: Sequence[str]
    seconds: float
    may_be_undecided: bool = False


class Result(NamedTuple):
    """`outcome` is passed, undecided, failed, crashed, timed out or not started."""

    job: Job
    outcome: str
    seconds: float = 0
    output: str = ""

    @property
    def is_problem(self) -> bool:
        return self.outcome not in ("passed", "undecided")


def _prepare_child() -> None:
    os.setpgrp()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


class _Process:
    """A started job. Its output goes to a file, since a stuck child could hold a pipe open."""

    def __init__(self, job: Job, environment: Mapping[str, str]) -> None:
        self._job, self._start = job, time.monotonic()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (`finish` closes it)
        self._was_aborted = False
        self._child = subprocess.Popen(
            job.command,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env=environment,
            preexec_fn=_prepare_child,
        )

    def is_over(self, deadline: float) -> bool:
        """At the deadline, this sends SIGABRT, on which Python prints where it hangs."""
        late_by = time.monotonic() - min(deadline, self._start + self._job.seconds)
        if self._child.poll() is not None or (self._was_aborted and late_by > GRACE_SECONDS):
            return True
        if late_by > 0 and not self._was_aborted:
            self._was_aborted = True
            self._signal(signal.SIGABRT)
        return False

    def finish(self) -> Result:
        """Kill what is left of the job. A process stuck in the driver is not waited for."""
        status = self._child.poll()
        self._signal(signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(0.5)
        if status is None or self._was_aborted:
            outcome = "timed out"
        elif status < 0:
            outcome = "crashed"
        elif status == UNDECIDED_STATUS and self._job.may_be_undecided:
            outcome = "undecided"
        else:
            outcome = "failed" if status else "passed"
        output = self._read_output()
        if outcome == "crashed" and status:
            output += f"\nkilled by signal {-status}: {signal.strsignal(-status)}\n"
        return Result(self._job, outcome, time.monotonic() - self._start, output)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, number)

    def _read_output(self) -> str:
        with self._output as file:
            size, half = file.seek(0, os.SEEK_END), MOST_OUTPUT_BYTES // 2
            file.seek(0)
            output = file.read(half)
            if size > MOST_OUTPUT_BYTES:
                output += b"\n[%d bytes left out]\n" % (size - MOST_OUTPUT_BYTES)
                file.seek(size - half)
            return (output + file.read(half)).decode(errors="replace")


def run_jobs(
    jobs: Sequence[Job], at_once: int, deadline: Callable[[], float], environment: Mapping[str, str]
) -> Iterator[Result]:
    """Start the jobs in order, and yield each one's result as it ends.

    `deadline()` is on the monotonic clock, and may move forward while the jobs run.
    """
    waiting, running = list(jobs), list[_Process]()
    try:
        while waiting or running:
            for process in [process for process in running if process.is_over(deadline())]:
                running.remove(process)
                yield process.finish()
            if waiting and time.monotonic() >= deadline():
                yield Result(waiting.pop(0), "not started")
            elif waiting and len(running) < at_once:
                job = waiting.pop(0)
                try:
                    running.append(_Process(job, environment))
                except OSError as error:
                    yield Result(job, "failed", output=f"{error}\n")
            else:
                time.sleep(0.02)
    finally:
        for process in running:
            process.finish()
