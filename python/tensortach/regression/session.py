"""The parent's handle on a pytest worker, and on the test that it is running."""

import contextlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensortach.measure.loop import BlockOptions
from tensortach.measure.process import ChildProcess, Environment
from tensortach.measure.task import TaskError
from tensortach.regression.pytest_worker.messages import (
    BenchmarkReport,
    Collection,
    RoundProfile,
    SessionSpec,
    SourceTree,
    empty_collection,
)

_PACKAGE = Path(__file__).resolve().parents[1]
# These packages' __init__ is left out, so that the suite is the first to import NumPy and the
# extension, which may be its own.
_BARE_PACKAGES = {"tensortach": _PACKAGE, "tensortach.profiling": _PACKAGE / "profiling"}
_IMPORT_MAIN = (
    "".join(
        f"package = sys.modules[{name!r}] = type(sys)({name!r}); "
        f"package.__path__ = [{str(folder)!r}]; "
        for name, folder in _BARE_PACKAGES.items()
    )
    + "from tensortach.regression.pytest_worker.main import main"
)
_LEAST_IMPORT_S = 120.0
_FINISH_S = 10.0


@dataclass(frozen=True)
class SessionOptions:
    """`timeout_s` covers a test's set-up and first call. None for `warm_up_calls` warms by time."""

    block: BlockOptions
    timeout_s: float
    warm_up_calls: int | None = None
    environment: Environment = field(default_factory=dict)


class Session(ChildProcess):
    """A pytest session in a fresh process. After a crash or a hang, `is_alive` is false."""

    def __init__(self, tree: SourceTree, options: SessionOptions) -> None:
        self._scratch = tempfile.TemporaryDirectory(
            prefix="tensortach-", ignore_cleanup_errors=True
        )
        self._options, scratch = options, Path(self._scratch.name)
        hypothesis = {"HYPOTHESIS_STORAGE_DIRECTORY": str(scratch / "hypothesis")}
        super().__init__(_IMPORT_MAIN, {**options.environment, **hypothesis}, tree.start)
        self._collection: Collection | None = None
        self.send(SessionSpec(tree, options.block, scratch))

    def collection(self) -> Collection:
        """Wait until pytest has collected the suite, and return what it found."""
        if self._collection is None:
            try:
                timeout_s = max(self._options.timeout_s, _LEAST_IMPORT_S)
                self._collection = self.receive(timeout_s, "the suite was imported")[1]
            except TaskError as error:
                self._collection = empty_collection()
                self._collection["files"]["."] = "failed", error.reason
        return self._collection

    def test(
        self, name: str, following: str | None, is_rerun: bool, sampling_s: float | None
    ) -> "LiveTest":
        """Return a handle on a test. The fixtures that it shares with `following` will be kept."""
        return LiveTest(self, (name, following, is_rerun), self._options, sampling_s)

    def begin_to_finish(self) -> None:
        """Let pytest's and Python's exit handlers run."""
        if self.is_alive:
            self.send(("exit",))

    def wait_until_finished(self) -> None:
        if self.is_alive:
            with contextlib.suppress(TaskError):
                self.receive(_FINISH_S, "finishing")

    def close(self) -> None:
        super().close()
        self._scratch.cleanup()


@dataclass
class LiveTest:
    """One test as a worker of the schedule. With `sampling_s`, each block adds to `profiles`."""

    _session: Session
    _start: tuple[Any, ...]
    _options: SessionOptions
    _sampling_s: float | None
    call_s: float = 0.0
    profiles: list[RoundProfile] = field(default_factory=list)
    report: BenchmarkReport | None = None

    def start(self, cpus: Sequence[int] | None) -> None:
        """Set the test up, call it once as a check, and warm it up."""
        self._session.pin(cpus)
        timeout_s, calls = self._options.timeout_s, self._options.warm_up_calls
        first_call_s = self._ask(("start", *self._start), timeout_s, "called for the first time")
        timeout_s += 3 * (calls or 1) * first_call_s
        self.call_s = self._ask(("warm_up", calls), timeout_s, "warming up")

    def block(self, timeout_s: float) -> list[float]:
        times_s: list[float] = self._ask(("block",), timeout_s, "being timed")
        if self._sampling_s is not None:
            request = "profile", self._sampling_s
            self.profiles.append(self._ask(request, timeout_s, "being profiled"))
        return times_s

    def finish(self) -> None:
        """Run the rest of the test and its teardown, either of which may still fail it."""
        _, self.report = self._session.ask(("finish",), self._options.timeout_s, "being torn down")
        self._raise_unless_passed()

    def _ask(self, request: tuple[Any, ...], timeout_s: float, activity: str) -> Any:
        kind, value = self._session.ask(request, timeout_s, activity)
        if kind == "ready":
            return value
        self.report = value
        self._raise_unless_passed()
        raise TaskError("failed", f"a call raised an error while {activity}, and the test hid it")

    def _raise_unless_passed(self) -> None:
        if self.report and self.report["status"] != "ok":
            raise TaskError(self.report["status"], str(self.report["reason"]))
