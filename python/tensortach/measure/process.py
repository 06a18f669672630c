"""Starts a worker process, exchanges messages with it, stops it while it waits, and ends it."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

from tensortach.base.errors import one_line
from tensortach.measure.pipes import GREETING, send
from tensortach.measure.process_group import CREATION_FLAGS, ProcessGroup
from tensortach.measure.task import TaskError

Environment = Mapping[str, str | None]
"""Changes to this process's environment variables. None removes a variable."""

# The path is replaced before any import, since -c puts the current folder first.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[2:]; {}; main(int(sys.argv[1]))"
_POLL_S = 0.25


class ChildProcess:
    """A fresh Python process, which is stopped from each reply until the next request.

    `import_main` is the statement that imports its `main`. Any `TaskError` closes the process.
    """

    def __init__(
        self, import_main: str, environment: Environment, folder: Path | None = None
    ) -> None:
        self._replies: queue.SimpleQueue[tuple[str, Any] | None] = queue.SimpleQueue()
        command = [sys.executable, "-c", _BOOTSTRAP.format(import_main), str(os.getpid())]
        with contextlib.ExitStack() as cleanup:
            self._log = cleanup.enter_context(tempfile.TemporaryFile())
            self._process = subprocess.Popen(
                [*command, *_import_path()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=changed_environment(environment),
                cwd=folder,
                creationflags=CREATION_FLAGS,
            )
            self._requests = cast(IO[bytes], self._process.stdin)
            cleanup.callback(self._kill)
            self._group = cleanup.enter_context(contextlib.closing(ProcessGroup(self._process.pid)))
            threading.Thread(target=self._read, args=[self._process.stdout], daemon=True).start()
            self._cleanup = cleanup.pop_all()

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    def pin(self, cpus: Sequence[int] | None) -> None:
        if cpus and self.is_alive:
            self._group.pin(cpus)

    def ask(self, request: object, timeout_s: float, activity: str) -> Any:
        self.send(request)
        return self.receive(timeout_s, activity)

    def send(self, request: object) -> None:
        # It is woken first, since a long request does not fit in the pipe.
        if self.is_alive:
            self._group.resume()
        # If the worker is dead, the next `receive` reports it.
        with contextlib.suppress(OSError):
            send(self._requests, request)

    def receive(
        self, timeout_s: float, activity: str, while_waiting: Callable[[], None] | None = None
    ) -> Any:
        """Return the next reply. In an error, `activity` completes "crashed while ..."."""
        status, value = "failed", f"hung while {activity}: no answer in {timeout_s:.0f} s"
        # The polls are counted, since by a clock a pause with Ctrl-Z would look like a hang.
        for _ in range(int(timeout_s / _POLL_S) + 1):
            if while_waiting:
                while_waiting()
            with contextlib.suppress(queue.Empty):
                reply = self._replies.get(timeout=_POLL_S)
                status, value = reply or ("failed", self._cause_of_death(activity))
                break
        if status != "ok":
            self.close()
            raise TaskError("skipped" if status == "skipped" else "failed", value)
        # A waiting runtime's threads may spin, and would slow the worker that runs next.
        if self.is_alive:
            self._group.pause()
        return value

    def close(self) -> None:
        self._cleanup.close()

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            self._requests.close()

    def _read(self, pipe: IO[bytes]) -> None:
        # A dying worker can cut a reply anywhere, and pickle has no one error for that.
        with pipe, contextlib.suppress(Exception):
            while pipe.readline() not in (GREETING, b""):
                pass
            while True:
                self._replies.put(pickle.load(pipe))
        self._replies.put(None)

    def _cause_of_death(self, activity: str) -> str:
        try:
            code = self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return f"sent an unreadable answer while {activity}"
        how = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 4096))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        last_line = f": {one_line(RuntimeError(lines[-1]))}" if lines else ""
        return f"crashed while {activity} ({how}){last_line}"


def changed_environment(changes: Environment) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **changes}.items() if value is not None}


def _import_path() -> list[str]:
    """Return `sys.path` with the user's folders last, so that their `random.py` shadows nothing."""
    ours = Path(__file__).resolve().parents[2]
    users = {Path.cwd().resolve(), Path(sys.argv[0] if sys.argv else "").resolve().parent} - {ours}
    folders = [Path(entry).resolve() for entry in sys.path]
    return [str(folder) for folder in sorted(folders, key=users.__contains__)]
