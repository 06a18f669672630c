"""The main function of a pytest worker, and the plugin that runs the tests its parent names."""

import atexit
import faulthandler
import inspect
import json
import os
import pickle
import sys
import traceback
from collections.abc import Generator, Iterator
from functools import partial, wraps
from time import perf_counter
from typing import Any, Literal

import pytest

from tensortach.base.errors import one_line
from tensortach.measure.pipes import connect
from tensortach.regression.pytest_worker import pytest_internals, settings
from tensortach.regression.pytest_worker.fixture import BenchmarkFixture
from tensortach.regression.pytest_worker.imports import ProjectFinder
from tensortach.regression.pytest_worker.log_capture import LogCaptureOff
from tensortach.regression.pytest_worker.messages import (
    BenchmarkReport,
    SessionSpec,
    empty_collection,
)
from tensortach.regression.pytest_worker.reruns import Reruns
from tensortach.regression.pytest_worker.timing_server import ParentConnection, TimingServer

_AGAIN = "passes once, but not when it is called again: "
_MAX_EXTRA_INFO = 100_000


def main(parent: int) -> None:
    requests, replies = connect(parent)
    spec: SessionSpec = pickle.load(requests)
    connection, finder = ParentConnection(requests, replies), ProjectFinder(spec.tree)
    # The suite imports tensortach afresh, and from its own tree if that is the project.
    for name in [name for name in sys.modules if name.partition(".")[0] == "tensortach"]:
        del sys.modules[name]
    finder.install()
    settings.stand_in_for_pytest_benchmark()
    runner = BenchmarkRunner(spec, connection, finder)
    sys.argv = ["pytest", *settings.arguments(spec.scratch), *spec.tree.paths]
    status = pytest.main(sys.argv[1:], [settings.Settings(), LogCaptureOff(), runner])
    if not runner.has_collected:
        runner.report_no_tests(status)
        connection.receive()
    # The parent kills us next, which is quicker than Python's own exit and waits for no thread.
    atexit._run_exitfuncs()
    connection.send("finished", None)
    connection.receive()


class BenchmarkRunner:
    """The pytest plugin. It times each test whole, unless the test uses `benchmark`."""

    def __init__(self, spec: SessionSpec, parent: ParentConnection, finder: ProjectFinder) -> None:
        self._root, self._block = spec.tree.root, spec.block
        self._parent, self._finder = parent, finder
        self._collection = empty_collection()
        self._server = TimingServer(parent, self._block)
        self._reruns: Reruns | None = None
        self._fixture: BenchmarkFixture | None = None
        self._status: Literal["ok", "skipped", "failed"] = "ok"
        self._reason: str | None = None
        self.has_collected = False

    @pytest.fixture(name="benchmark")
    def _benchmark(self, request: pytest.FixtureRequest) -> Iterator[BenchmarkFixture]:
        with pytest.MonkeyPatch.context() as patches:
            self._fixture = BenchmarkFixture(request.node, self._server, patches)
            yield self._fixture

    @pytest.fixture(name="benchmark_weave")
    def _benchmark_weave(self, benchmark: BenchmarkFixture) -> Any:
        return benchmark.weave

    def report_no_tests(self, status: int) -> None:
        if not self._collection["files"] and self._collection["usage_error"] is None:
            self._collection["usage_error"] = (
                f"it ended with status {int(status)} before any test ran"
            )
        self._parent.send("collection", self._collection)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, Any, Any]:
        """Record the error that stops pytest before it has any test."""
        try:
            return (yield)
        except pytest.UsageError as error:
            words = str(error).rpartition("error: ")[2].partition("\n  inifile")[0]
            self._collection["usage_error"] = one_line(Exception(self._relative(words)))
            raise
        except BaseException as error:
            name = self._relative(pytest_internals.conftest_of(error) or ".")
            self._collection["files"][name] = "failed", self._describe(error)
            raise

    pytest_cmdline_parse = pytest_collection

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if not report.passed:
            error = pytest_internals.collection_error(report)
            reason = one_line(error) if report.skipped else self._describe(error)
            self._collection["files"][self._name(collector)] = report.outcome, reason
        return report

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._collection["usage_error"] = self._describe(excinfo.value)

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._collection["deselected"] += len(items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        # After a crash we quote the last line printed, which its dump would hide.
        faulthandler.disable()
        tests = [item for item in session.items if isinstance(item, pytest.Function)]
        items = {self._name(item): item for item in tests}
        self._collection["names"], self.has_collected = list(items), True
        self._parent.send("collection", self._collection)
        while (request := self._parent.receive())[0] == "start":
            _, name, following, is_rerun = request
            self._parent.send("ended", self._run(items[name], items.get(following), is_rerun))
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Function) -> Generator[None, Any, Any]:
        if self._reruns:
            with self._reruns.timing_the_body():
                return (yield)
        unittest = sys.modules.get("unittest")
        if unittest and isinstance(case := item.instance, unittest.TestCase):
            if inspect.iscoroutinefunction(item.obj):
                case._callTestMethod = self._timed_inside_unittest(case._callTestMethod)
            else:
                item.obj = self._timed_inside_unittest(item.obj)
        start = perf_counter()
        result = yield
        # A test that has not been timed by now is a coroutine, which only its plugin can run.
        if not self._server.has_begun and not pytest_internals.has_unittest_error(item):
            self._server.serve_function(item.runtest, perf_counter() - start)
        return result

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, Any, Any]:
        start = perf_counter()
        try:
            result = yield
        finally:
            self._parent.exit_if_forked()
        if not (
            self._server.has_begun or self._reruns or inspect.iscoroutinefunction(pyfuncitem.obj)
        ):
            given = pytest_internals.arguments_of(pyfuncitem)
            self._server.serve_function(partial(pyfuncitem.obj, **given), perf_counter() - start)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        error = call.excinfo.value if call.excinfo else None
        if report.failed and self._status != "failed":
            reason = self._describe(error) if error else one_line(Exception(report.longreprtext))
            if call.when != "call":
                reason = f"in {call.when}: {reason}"
            elif self._reruns or (self._server.passed_once and not self._server.is_over):
                reason = _AGAIN + reason
            self._status, self._reason = "failed", reason
        elif report.skipped and self._is_passing():
            is_xfail = hasattr(report, "wasxfail")
            reason = "expected to fail" if is_xfail else one_line(error or Exception("skipped"))
            self._status, self._reason = "skipped", reason
        return report

    def _run(
        self, item: pytest.Function, following: pytest.Function | None, is_rerun: bool
    ) -> BenchmarkReport:
        self._server, self._fixture = TimingServer(self._parent, self._block), None
        self._status, self._reason = "ok", None
        self._reruns = Reruns(item, self._server, self._is_passing) if is_rerun else None
        can_rerun = not (is_rerun or inspect.iscoroutinefunction(item.obj))
        try:
            if self._reruns:
                self._reruns.serve()
            warned = pytest_internals.run_test(item, following)
        except BaseException as error:
            # After such an error as pytest.exit, no other test can run in this session.
            os.write(2, f"\n{self._describe(error)}\n".encode(errors="replace"))
            os._exit(1)
        if self._is_passing() and not self._server.passed_once:
            self._status, self._reason = "skipped", "the call to be timed did not return"
        failed_again = str(self._reason).startswith(_AGAIN)
        group = getattr(self._fixture, "group", None)
        return {
            "status": self._status,
            "reason": self._reason,
            "group": None if group is None else str(group),
            "extra_info": _as_json(getattr(self._fixture, "extra_info", {})),
            "drops_a_coroutine": any("was never awaited" in text for text in warned),
            "needs_reruns": failed_again and can_rerun and self._fixture is None,
            "foreign_modules": self._finder.foreign_modules(),
        }

    def _is_passing(self) -> bool:
        return self._status == "ok"

    def _timed_inside_unittest(self, method: Any) -> Any:
        """Wrap a `unittest` method, so that it is timed between `setUp` and `tearDown`."""

        @wraps(method)
        def served(*args: Any, **kwargs: Any) -> None:
            call, start = partial(method, *args, **kwargs), perf_counter()
            self._parent.call_ending_forks(call)
            if not self._server.has_begun:
                self._server.serve_function(call, perf_counter() - start)

        return served

    def _name(self, node: pytest.Item | pytest.Collector) -> str:
        """Return the node id from the project's root, which is the same in each copy."""
        _, colons, rest = node.nodeid.partition("::")
        is_inside = node.path.is_relative_to(self._root)
        path = node.path.relative_to(self._root) if is_inside else node.path
        return path.as_posix() + colons + self._relative(rest)

    def _relative(self, text: str) -> str:
        return text.replace(f"{self._root}{os.sep}", "")

    def _describe(self, error: BaseException) -> str:
        """Describe an error with the project's last line, since a bare assert has no message."""
        error = pytest_internals.unwrapped(error)
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.startswith(str(self._root))]
        own = [frame for frame in own if "-packages" not in frame.filename]
        kind = type(error).__name__
        if isinstance(error, pytest.FixtureLookupError):
            return error.msg or f"there is no fixture {error.argname!r}"
        words = str(error) or (own[-1].line if own else "")
        where = f" ({own[-1].filename}:{own[-1].lineno})" if own else ""
        text = one_line(Exception(self._relative(f"{kind}: {words}" if words else kind)))
        return text + self._relative(where)


def _as_json(extra_info: object) -> dict[str, Any]:
    try:
        text = json.dumps(dict(extra_info), default=str, skipkeys=True)  # type: ignore[call-overload]
    except (TypeError, ValueError, RecursionError) as error:
        return {"not kept": one_line(error)}
    if len(text) > _MAX_EXTRA_INFO:
        return {"not kept": f"it is longer than {_MAX_EXTRA_INFO:,} characters"}
    return dict(json.loads(text, parse_constant=str))
