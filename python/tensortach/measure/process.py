"""The parent's side of a worker: start it, ask it, keep it quiet, end it."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

from tensortach.base.errors import one_line
from tensortach.measure.cpus import pin
from tensortach.measure.loop import Pace
from tensortach.measure.pipes import GREETING, send
from tensortach.measure.task import Task, TaskError
from tensortach.results.measurement import Findings

_CAN_STOP = hasattr(signal, "SIGSTOP")

# The path is replaced before any import, since -c puts the current folder first.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[2:]; {}; main(int(sys.argv[1]))"
_POLL_S = 0.25


class Child:
    """A fresh process, which is stopped from each answer until the next request.

    `import_main` is the Python statement that imports its `main`.
    """

    def __init__(
        self, import_main: str, environment: Mapping[str, str], folder: Path | None = None
    ) -> None:
        self._replies: queue.SimpleQueue[tuple[str, Any] | None] = queue.SimpleQueue()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-c",
                _BOOTSTRAP.format(import_main),
                str(os.getpid()),
                *_import_path(),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **environment},
            cwd=folder,
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        threading.Thread(target=self._read, args=[self._process.stdout], daemon=True).start()

    def pin(self, cpus: Sequence[int] | None) -> None:
        if cpus:
            pin(self._process.pid, cpus)

    def close(self) -> None:
        self._signal("SIGKILL")
        self._process.kill()
        self._process.wait()
        self._log.close()
        with contextlib.suppress(OSError):
            self._requests.close()

    def _send(self, request: object) -> None:
        # A dead worker is reported by the receive that follows.
        with contextlib.suppress(OSError):
            send(self._requests, request)
        self._signal("SIGCONT")

    def _receive(self, timeout_s: float, activity: str) -> Any:
        # Counting polls, not reading a clock, so that Ctrl-Z does not pass for a hang.
        for _ in range(int(timeout_s / _POLL_S) + 1):
            try:
                reply = self._replies.get(timeout=_POLL_S)
            except queue.Empty:
                continue
            if reply is None:
                raise TaskError("failed", self._cause_of_death(activity))
            status, value = reply
            if status != "ok":
                raise TaskError("skipped" if status == "skipped" else "failed", value)
            # A waiting runtime's threads may spin, and would slow whoever runs next.
            self._signal("SIGSTOP")
            return value
        raise TaskError("failed", f"hung while {activity}: no answer in {timeout_s:.0f} s")

    def _read(self, pipe: IO[bytes]) -> None:
        # A dying worker can cut a reply anywhere, and pickle has no one error for that.
        with pipe, contextlib.suppress(Exception):
            while pipe.readline() not in (GREETING, b""):
                pass
            while True:
                self._replies.put(pickle.load(pipe))
        self._replies.put(None)

    def _signal(self, name: str) -> None:
        if _CAN_STOP and self._process.returncode is None:
            # Until the worker has made its group there is nothing to stop or wake.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.Signals[name])

    def _cause_of_death(self, activity: str) -> str:
        try:
            code = self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return f"sent an unreadable answer while {activity}"
        # Its children outlive it, and `close` signals no group whose leader has been waited for.
        with contextlib.suppress(OSError, AttributeError):
            os.killpg(self._process.pid, signal.SIGKILL)
        how = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 4096))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        last_words = f": {one_line(RuntimeError(lines[-1]))}" if lines else ""
        return f"crashed while {activity} ({how}){last_words}"


class WorkerProcess(Child):
    """A task in a fresh process."""

    def __init__(self, task: Task, pace: Pace) -> None:
        super().__init__("from tensortach.measure.worker import main", task.environment)
        self._loads_alone, self._is_importing = task.loads_alone, task.loads_alone
        self._send((task, pace))

    def wait_until_quiet(self, timeout_s: float) -> None:
        if self._is_importing:
            self._is_importing = False
            self._receive(timeout_s, "loading")

    def wait_until_loaded(self, cpus: Sequence[int] | None, timeout_s: float) -> float:
        """About how many seconds a call takes. Pinning comes last, so loads use every CPU."""
        if self._loads_alone:
            self.wait_until_quiet(timeout_s)
            self._send("load")
        call_s: float = self._receive(timeout_s, "loading")
        self.pin(cpus)
        return call_s

    def inspect(self, timeout_s: float) -> Any:
        self._send("inspect")
        return self._receive(timeout_s, "being checked")

    def block(self, timeout_s: float) -> list[float]:
        self._send("block")
        samples: list[float] = self._receive(timeout_s, "being timed")
        return samples

    def survey(self, timeout_s: float) -> Findings:
        self._send("survey")
        findings: Findings = self._receive(timeout_s, "its energy was measured")
        return findings


def _import_path() -> list[str]:
    """Our own path with the user's folders last, so that their `random.py` shadows nothing."""
    ours = Path(__file__).resolve().parents[2]
    users = {Path.cwd().resolve(), Path(sys.argv[0] if sys.argv else "").resolve().parent} - {ours}
    folders = [Path(entry).resolve() for entry in sys.path]
    return [str(folder) for folder in sorted(folders, key=users.__contains__)]
