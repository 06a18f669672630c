"""Reads a gauge periodically, on a thread."""

import threading
import time
from collections.abc import Callable


class Poller:
    """Calls `read` at once, every `period_s`, and when it is stopped."""

    def __init__(self, read: Callable[[], float], period_s: float) -> None:
        self._read, self._period_s = read, period_s
        self._readings = [(time.perf_counter(), read())]
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)
        self._thread.start()

    def stop(self) -> list[tuple[float, float]]:
        """Stop, and return the readings as pairs of seconds and value."""
        self._stopping.set()
        self._thread.join()
        return [*self._readings, (time.perf_counter(), self._read())]

    def _poll(self) -> None:
        while not self._stopping.wait(self._period_s):
            try:
                self._readings.append((time.perf_counter(), self._read()))
            except Exception:  # A lasting error is raised again by `stop`.
                continue
