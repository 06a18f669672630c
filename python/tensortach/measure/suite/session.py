"""The parent's side: a pytest session in a process, and each of its tests as a worker."""

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensortach.measure.loop import Pace
from tensortach.measure.process import Child
from tensortach.measure.suite.orders import Ending, Epilogue, Listing, Orders, Tree, empty_listing
from tensortach.measure.task import TaskError
from tensortach.results.measurement import Findings

# Our package's __init__ is left out, so that the suite is the first to import NumPy and the
# extension, which may be its own.
_IMPORT_MAIN = (
    "package = sys.modules['tensortach'] = type(sys)('tensortach'); "
    f"package.__path__ = [{str(Path(__file__).resolve().parents[2])!r}]; "
    "from tensortach.measure.suite.worker import main"
)
_LEAST_IMPORT_S = 120.0
_FINISH_S = 10.0


@dataclass(frozen=True)
class Terms:
    """`timeout_s` is for a test's set-up and first call. `warm_up_calls` replaces the pace's."""

    pace: Pace
    timeout_s: float
    warm_up_calls: int | None = None
    environment: Mapping[str, str] = field(default_factory=dict)


class Session(Child):
    """After a crash or a hang it is no longer `is_alive`, and has been closed."""

    def __init__(self, tree: Tree, terms: Terms) -> None:
        self._scratch = tempfile.TemporaryDirectory(
            prefix="tensortach-", ignore_cleanup_errors=True
        )
        self._tree, self._terms, scratch = tree, terms, Path(self._scratch.name)
        hypothesis = {"HYPOTHESIS_STORAGE_DIRECTORY": str(scratch / "hypothesis")}
        super().__init__(_IMPORT_MAIN, {**terms.environment, **hypothesis}, tree.start)
        self.is_alive = True
        self._listing: Listing | None = None
        self._send(Orders(tree, terms.pace, scratch))

    def listing(self) -> Listing:
        """Waits until the suite is collected."""
        if self._listing is None:
            try:
                timeout_s = max(self._terms.timeout_s, _LEAST_IMPORT_S)
                self._listing = self._answer(timeout_s, "the suite was imported")[1]
            except TaskError as error:
                ending: Ending = {"status": "failed", "reason": error.reason}
                self._listing = {**empty_listing(), "files": {".": ending}}
        return self._listing

    def test(self, name: str, following: str | None, is_rerun: bool, profiles: bool) -> "LiveTest":
        """The fixtures that it shares with the `following` test are kept for that one."""
        return LiveTest(self, (name, following, is_rerun), self._terms, profiles)

    def ask(self, request: tuple[Any, ...], timeout_s: float, activity: str) -> tuple[str, Any]:
        self._send(request)
        return self._answer(timeout_s, activity)

    def begin_to_finish(self) -> None:
        """Lets pytest's and Python's exit handlers run."""
        if self.is_alive:
            self._send(("finish",))

    def wait_until_finished(self) -> None:
        if self.is_alive:
            with contextlib.suppress(TaskError):
                self._answer(_FINISH_S, "finishing")

    def close(self) -> None:
        self.is_alive = False
        super().close()
        self._scratch.cleanup()

    def _answer(self, timeout_s: float, activity: str) -> tuple[str, Any]:
        try:
            answer: tuple[str, Any] = self._receive(timeout_s, activity)
        except TaskError:
            self.close()
            raise
        return answer


class LiveTest:
    """A test as the schedule's `Worker`. If it `profiles`, each block adds to `regions`."""

    def __init__(
        self, session: Session, entry: tuple[str, str | None, bool], terms: Terms, profiles: bool
    ) -> None:
        self._session, self._entry, self._terms, self._profiles = session, entry, terms, profiles
        self.regions: list[dict[str, float]] = []
        self.epilogue: Epilogue | None = None

    def wait_until_quiet(self, timeout_s: float) -> None:
        pass

    def wait_until_loaded(self, cpus: Sequence[int] | None, timeout_s: float) -> float:
        self._session.pin(cpus)
        first_call_s = self._ask(("enter", *self._entry), timeout_s, "called for the first time")
        calls = self._terms.warm_up_calls
        call_s: float = self._ask(
            ("warm_up", calls), timeout_s + 3 * (calls or 1) * first_call_s, "warming up"
        )
        return call_s

    def inspect(self, timeout_s: float) -> None:
        pass

    def block(self, timeout_s: float) -> list[float]:
        samples: list[float] = self._ask(("block",), timeout_s, "being timed")
        if self._profiles:
            self.regions.append(self._ask(("regions",), timeout_s, "being profiled"))
        return samples

    def survey(self, timeout_s: float) -> Findings:
        return Findings()

    def close(self) -> None:
        """The process is the session's to end."""

    def leave(self) -> None:
        """Run the rest of the test and its teardown, either of which may fail it yet."""
        _, self.epilogue = self._session.ask(("leave",), self._terms.timeout_s, "being torn down")
        self._raise_unless_passed()

    def _ask(self, request: tuple[Any, ...], timeout_s: float, activity: str) -> Any:
        kind, value = self._session.ask(request, timeout_s, activity)
        if kind == "ready":
            return value
        self.epilogue = value
        self._raise_unless_passed()
        raise TaskError("failed", f"a call raised an error while {activity}, and the test hid it")

    def _raise_unless_passed(self) -> None:
        if self.epilogue and self.epilogue["status"] != "ok":
            raise TaskError(self.epilogue["status"], str(self.epilogue["reason"]))


def ending_of_file(listing: Listing, name: str) -> Ending | None:
    """Why the file or folder of a test gave no tests, if it did not."""
    for place, ending in listing["files"].items():
        folder = place.removesuffix("conftest.py").removesuffix("/")
        if folder in ("", ".", name) or name.startswith((f"{folder}::", f"{folder}/")):
            return ending
    return None
