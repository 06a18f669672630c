"""A pytest plugin for `make quick`: --time-limit runs the most useful tests that fit in the time.

Files that failed last time come first, then those of the folders that were edited, then the rest.
Within each group the quickest files lead, by the durations that earlier runs left in the cache.
"""

import subprocess
import time
from collections import defaultdict
from pathlib import PurePosixPath
from statistics import mean

import pytest

_CACHE_KEY = "tensortach/seconds_per_test"
_OUT_OF_TIME = "past --time-limit"
_STARTED = time.monotonic()

_seconds = defaultdict(lambda: defaultdict(float))


def pytest_addoption(parser):
    parser.addoption("--time-limit", type=float, help="start no test after this many seconds")


def edited_files(root):
    """The files that differ from HEAD; in a clean tree, those of the last commit."""

    def git(*arguments):
        done = subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True)
        return done.stdout.splitlines()

    edited = git("diff", "--name-only", "HEAD") + git("ls-files", "--others", "--exclude-standard")
    return edited or git("diff", "--name-only", "HEAD~")


def covering_tests(edited):
    """The start of the paths of the tests that cover an edited file."""
    match PurePosixPath(edited).parts:
        case ("python", "tensortach", folder, _, *_):
            return f"tests/python/{folder}/"
        case ("csrc", folder, *_) if folder in ("graph", "mlp", "model_file"):
            return f"tests/python/{folder}/"
        case ("csrc", "profiler", *_):
            return "tests/python/profiling/"
        case ("csrc" | "bindings", *_):
            return "tests/python/backend/"
        case ("docs" | "README.md", *_):
            return "tests/python/test_manual.py"
    return edited


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.option.time_limit is None:
        return
    edited = tuple(map(covering_tests, edited_files(config.rootpath)))
    failed = {name.partition("::")[0] for name in config.cache.get("cache/lastfailed", {})}
    seconds = config.cache.get(_CACHE_KEY, {})

    def order(item):
        file = item.nodeid.partition("::")[0]
        return file not in failed, not file.startswith(edited), seconds.get(file, 0)

    items.sort(key=order)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item):
    limit = item.config.option.time_limit
    if limit is None or time.monotonic() - _STARTED < limit:
        return None
    # A report made here costs far less than pytest.skip, of which there may be thousands.
    reason = (str(item.path), 0, _OUT_OF_TIME)
    report = pytest.TestReport(item.nodeid, item.location, {}, "skipped", reason, "setup")
    item.ihook.pytest_runtest_logreport(report=report)
    return True


def pytest_report_teststatus(report):
    if report.skipped and _OUT_OF_TIME in str(report.longrepr):
        return "left for `make test`", "", "LEFT"
    return None


def pytest_runtest_logreport(report):
    if not report.skipped:
        _seconds[report.nodeid.partition("::")[0]][report.nodeid] += report.duration


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "cache") and not hasattr(config, "workerinput"):
        measured = {file: mean(tests.values()) for file, tests in _seconds.items()}
        config.cache.set(_CACHE_KEY, config.cache.get(_CACHE_KEY, {}) | measured)
