"""Every use of pytest's private API. `test_pytest_internals.py` says which one a release broke."""

import inspect
import logging
import warnings
from contextlib import ExitStack
from typing import Any, cast

import pytest
from _pytest.runner import runtestprotocol
from _pytest.warnings import catch_warnings_for_item


def run_test(item: pytest.Function, following: pytest.Item | pytest.Collector | None) -> set[str]:
    """Set up, call and tear down a test, keeping the fixtures that `following` shares with it.

    This bypasses the `pytest_runtest_protocol` hook, where plugins rerun a test, fork it or set an
    alarm. pytest applies the `filterwarnings` marks there too, so they are applied here.
    Returns the texts of the test's `RuntimeWarning`s.
    """
    texts = set()

    def show_warning(message: Warning | str, category: type[Warning], *place: object) -> None:
        if category is RuntimeWarning:
            texts.add(str(message))

    with catch_warnings_for_item(config=item.config, ihook=item.ihook, when="runtest", item=item):
        # Otherwise pytest would keep every warning of every timed call.
        warnings.showwarning = show_warning  # type: ignore[assignment]
        runtestprotocol(item, log=False, nextitem=cast(pytest.Item | None, following))
    if inspect.ismethod(vars(item).get("_obj")):
        # The next run then gets a new instance of the test's class.
        vars(item).pop("_instance", None)
        item.obj = None
    return texts


def arguments_of(item: pytest.Function) -> dict[str, Any]:
    """Return the fixtures that the test function takes, which leaves out the autouse ones."""
    return {name: item.funcargs[name] for name in item._fixtureinfo.argnames}


def takes_unknown_fixture(item: pytest.Function) -> bool:
    known = {"request", *item._fixtureinfo.name2fixturedefs}
    return not known.issuperset(item._fixtureinfo.argnames)


def has_unittest_error(item: pytest.Function) -> bool:
    """Return whether a `unittest` case has failed or skipped, which raises nothing in pytest."""
    return bool(getattr(item, "_excinfo", None))


def collection_error(report: Any) -> BaseException:
    """Return the exception behind a `CollectReport` that did not pass."""
    error: BaseException = report.call.excinfo.value
    return error


def unwrapped(error: BaseException) -> BaseException:
    """Return the user's exception from inside those that pytest wraps it in."""
    while error.__cause__ and type(error).__module__.startswith("_pytest"):
        error = error.__cause__
    return error


def conftest_of(error: BaseException) -> str | None:
    """Return the path of the conftest.py whose import raised `error`, if one did."""
    return str(getattr(error, "path", "")) or None


def detach_log_capture(undo: ExitStack) -> None:
    """Replace pytest's log handlers with one that does nothing, until `undo` is closed.

    With no handler at all, logging would print to stderr, which it does not do under pytest.
    """
    silent = logging.NullHandler()
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            for handler in logger.handlers[:]:
                if type(handler).__module__ == "_pytest.logging":
                    logger.removeHandler(handler)
                    logger.addHandler(silent)
                    undo.callback(logger.addHandler, handler)
                    undo.callback(logger.removeHandler, silent)
