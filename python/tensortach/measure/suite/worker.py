"""The worker's side: one pytest session, which runs the tests that the parent names."""

import atexit
import contextlib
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
from typing import Any

import pytest

from tensortach.base.errors import one_line
from tensortach.measure.pipes import connect
from tensortach.measure.suite import settings
from tensortach.measure.suite.fixture import BenchmarkFixture
from tensortach.measure.suite.imports import OwnCode
from tensortach.measure.suite.orders import Ending, Epilogue, Orders, empty_listing
from tensortach.measure.suite.regions import PROFILING
from tensortach.measure.suite.reruns import Reruns, run_once
from tensortach.measure.suite.turns import Line, Turns

_AGAIN = "passes once, but not when it is called again: "
_MAX_EXTRA_INFO = 100_000


def main(parent: int) -> None:
    requests, replies = connect(parent)
    orders: Orders = pickle.load(requests)
    line, own_code = Line(requests, replies), OwnCode(orders.tree)
    # The suite imports tensortach afresh, and from its own tree if that is the project.
    for name in [name for name in sys.modules if name.partition(".")[0] == "tensortach"]:
        del sys.modules[name]
    own_code.install()
    settings.stand_in_for_pytest_benchmark()
    server = Server(orders, line, own_code)
    sys.argv = ["pytest", *settings.arguments(orders.scratch), *orders.tree.paths]
    status = pytest.main(sys.argv[1:], [settings.Settings(), server])
    if not server.has_listed:
        server.list_nothing(status)
        line.listen()
    # The parent kills us next, which is quicker than Python's own exit and waits for no thread.
    atexit._run_exitfuncs()
    line.tell("finished", None)
    line.listen()


class Server:
    """The pytest plugin. Each test is timed whole, unless it hands a call to `benchmark`."""

    def __init__(self, orders: Orders, line: Line, own_code: OwnCode) -> None:
        self._root, self._pace = orders.tree.root, orders.pace
        self._line, self._own_code = line, own_code
        self._listing = empty_listing()
        self._turns = Turns(line, self._pace)
        self._reruns: Reruns | None = None
        self._fixture: BenchmarkFixture | None = None
        self._ending: Ending = {"status": "ok", "reason": None}
        self.has_listed = False

    @pytest.fixture(name="benchmark")
    def _benchmark(self, request: pytest.FixtureRequest) -> Iterator[BenchmarkFixture]:
        with pytest.MonkeyPatch.context() as patches:
            self._fixture = BenchmarkFixture(request.node, self._turns, patches)
            yield self._fixture

    @pytest.fixture(name="benchmark_weave")
    def _benchmark_weave(self, benchmark: BenchmarkFixture) -> Any:
        return benchmark.weave

    def list_nothing(self, status: int) -> None:
        if not self._listing["files"] and self._listing["refusal"] is None:
            self._listing["refusal"] = f"it ended with status {int(status)} before any test ran"
        self._line.tell("listing", self._listing)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, Any]:
        with self._noting_refusals():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, Any, Any]:
        with self._noting_refusals():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if not report.passed:
            error = report.call.excinfo.value
            self._listing["files"][self._name(collector)] = {
                "status": report.outcome,
                "reason": one_line(error) if report.skipped else self._describe(error),
            }
        return report

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._listing["deselected"] += len(items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        # Its dump would hide the last words of a test that crashes.
        faulthandler.disable()
        tests = [item for item in session.items if isinstance(item, pytest.Function)]
        items = {self._name(item): item for item in tests}
        self._listing["names"], self.has_listed = list(items), True
        self._line.tell("listing", self._listing)
        while (request := self._line.listen())[0] == "enter":
            _, name, following, is_rerun = request
            self._line.tell("ended", self._run(items[name], items.get(following), is_rerun))
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Function) -> Generator[None, Any, Any]:
        if self._reruns:
            with self._reruns.timing_the_body():
                return (yield)
        unittest = sys.modules.get("unittest")
        if unittest and isinstance(case := item.instance, unittest.TestCase):
            if inspect.iscoroutinefunction(item.obj):
                case._callTestMethod = self._between_set_up_and_tear_down(case._callTestMethod)
            else:
                item.obj = self._between_set_up_and_tear_down(item.obj)
        start = perf_counter()
        result = yield
        # What is left is a coroutine, which only its own plugin can run.
        if not self._turns.has_begun and not getattr(item, "_excinfo", None):
            self._turns.serve_again(item.runtest, perf_counter() - start)
        return result

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, Any, Any]:
        start = perf_counter()
        try:
            result = yield
        finally:
            self._line.end_if_forked()
        if not (
            self._turns.has_begun or self._reruns or inspect.iscoroutinefunction(pyfuncitem.obj)
        ):
            given = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
            self._turns.serve_again(partial(pyfuncitem.obj, **given), perf_counter() - start)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        error = call.excinfo.value if call.excinfo else None
        if report.failed and self._ending["status"] != "failed":
            reason = self._describe(error) if error else one_line(Exception(report.longreprtext))
            if call.when != "call":
                reason = f"in {call.when}: {reason}"
            elif self._reruns or (self._turns.passed_once and not self._turns.is_over):
                reason = _AGAIN + reason
            self._ending = {"status": "failed", "reason": reason}
        elif report.skipped and self._is_passing():
            is_xfail = hasattr(report, "wasxfail")
            reason = "expected to fail" if is_xfail else one_line(error or Exception("skipped"))
            self._ending = {"status": "skipped", "reason": reason}
        return report

    def _run(
        self, item: pytest.Function, following: pytest.Function | None, is_rerun: bool
    ) -> Epilogue:
        self._turns, self._fixture = Turns(self._line, self._pace), None
        self._ending = {"status": "ok", "reason": None}
        self._reruns = Reruns(item, self._line, self._pace, self._is_passing) if is_rerun else None
        can_rerun = not (is_rerun or inspect.iscoroutinefunction(item.obj))
        try:
            if self._reruns:
                self._reruns.serve(self._turns)
            run_once(item, following)
        except BaseException as error:
            # Such as pytest.exit, after which no other test can run in this session.
            os.write(2, f"\n{self._describe(error)}\n".encode(errors="replace"))
            os._exit(1)
        if self._is_passing() and not self._turns.passed_once:
            self._ending = {"status": "skipped", "reason": "the call to be timed did not return"}
        failed_again = str(self._ending["reason"]).startswith(_AGAIN)
        group = getattr(self._fixture, "group", None)
        return {
            **self._ending,
            "group": None if group is None else str(group),
            "extra_info": _as_json(getattr(self._fixture, "extra_info", {})),
            "uses_tensortach": PROFILING in sys.modules,
            "needs_reruns": failed_again and can_rerun and self._fixture is None,
            "strays": self._own_code.strays(),
        }

    def _is_passing(self) -> bool:
        return self._ending["status"] == "ok"

    def _between_set_up_and_tear_down(self, method: Any) -> Any:
        @wraps(method)
        def served(*args: Any, **kwargs: Any) -> None:
            call, start = partial(method, *args, **kwargs), perf_counter()
            self._line.in_parent_only(call)
            if not self._turns.has_begun:
                self._turns.serve_again(call, perf_counter() - start)

        return served

    @contextlib.contextmanager
    def _noting_refusals(self) -> Iterator[None]:
        try:
            yield
        except pytest.UsageError as error:
            words = str(error).rpartition("error: ")[2].partition("\n  inifile")[0]
            self._listing["refusal"] = one_line(Exception(self._relative(words)))
            raise
        except BaseException as error:
            name = self._relative(str(getattr(error, "path", None) or "."))
            self._listing["files"][name] = {"status": "failed", "reason": self._describe(error)}
            raise

    def _name(self, node: pytest.Item | pytest.Collector) -> str:
        """Its node id from the project's root, which is the same in each copy of the tree."""
        _, colons, rest = node.nodeid.partition("::")
        is_inside = node.path.is_relative_to(self._root)
        path = node.path.relative_to(self._root) if is_inside else node.path
        return path.as_posix() + colons + self._relative(rest)

    def _relative(self, text: str) -> str:
        return text.replace(f"{self._root}{os.sep}", "")

    def _describe(self, error: BaseException) -> str:
        """With the project's last line in the traceback, since a plain assert says nothing."""
        while error.__cause__ and type(error).__module__.startswith("_pytest"):
            error = error.__cause__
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
