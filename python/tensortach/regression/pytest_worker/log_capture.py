"""A pytest plugin that keeps pytest's log capture out of the timings, unless a test uses `caplog`.

The capture formats each record several times, which can cost more than the code under test.
"""

import logging
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

import pytest

from tensortach.regression.pytest_worker.pytest_internals import detach_log_capture

_LEVEL_OPTIONS = ("log_level", "log_cli_level", "log_file_level")


class LogCaptureOff:
    def __init__(self) -> None:
        self._undo = ExitStack()
        self._projects_level: int | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        """Note the root logger's level before pytest's settings lower it."""
        config = session.config
        if config.pluginmanager.has_plugin("logging") and any(
            config.getoption(name) or config.getini(name) for name in _LEVEL_OPTIONS
        ):
            self._projects_level = logging.root.level
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Function) -> Generator[None, Any, Any]:
        with self._undo:
            if "caplog" not in item.fixturenames:
                detach_log_capture(self._undo)
                if self._projects_level is not None:
                    self._undo.callback(logging.root.setLevel, logging.root.level)
                    logging.root.setLevel(self._projects_level)
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> None:
        """A test can also ask for `caplog` while it runs, with `request.getfixturevalue`."""
        if request.fixturename == "caplog":
            self._undo.close()
