"""A pytest plugin that accepts a project's settings, and overrides those that spoil timing."""

import argparse
import importlib.util
import inspect
import sys
from collections.abc import Generator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from tensortach.regression.pytest_worker.fixture import BenchmarkFixture, FixtureAlreadyUsed
from tensortach.regression.pytest_worker.pytest_internals import takes_unknown_fixture

_SWITCHES = "autosave disable disable-gc enable only quiet save-data skip verbose"
_OPTIONS = (
    "calibration-precision columns compare confidence cprofile cprofile-dump cprofile-loops "
    "cprofile-top group-by histogram json max-time min-rounds min-time name netrc precision save "
    "sort storage time-unit timer warmup warmup-iterations"
)
_OVERRIDES: dict[str, object] = {
    # These keep benchmarks out of ordinary test runs.
    "benchmark_disable": False,
    "benchmark_skip": False,
    # pytest-xdist, pytest-randomly and pytest-timeout.
    "numprocesses": 0,
    "looponfail": False,
    "randomly_reorganize": False,
    "randomly_seed": 0,
    "timeout": 0,
    # pytest's own.
    "usepdb": False,
    "trace": False,
    "xmlpath": None,
    "maxfail": 0,
    "lf": False,
    "stepwise": False,
    "setuponly": False,
    "setupplan": False,
}


def arguments(scratch: Path) -> list[str]:
    """Return our pytest arguments, which come after the project's `addopts` and so win."""
    return [
        *("-pno:benchmark", "-pno:pytest_benchmark", "-pno:pytest_benchmark.plugin"),
        "--override-ini=required_plugins=",
        f"--override-ini=cache_dir={scratch / 'cache'}",
        "--override-ini=tmp_path_retention_policy=failed",
        f"--basetemp={scratch / 'tmp'}",
        # Capturing and rewritten assertions would be timed along with the test.
        "--capture=no",
        "--assert=plain",
        "--tb=no",
        # After a crash we quote the last line printed, which must not be pytest's banner.
        "--verbosity=-2",
        # Nobody reads these reports, and they take a fifth of a short session's time.
        "--no-summary",
        "-pno:unraisableexception",
    ]


def stand_in_for_pytest_benchmark() -> None:
    """Make `pytest_benchmark` importable, for suites that annotate with it or check for it."""
    package = sys.modules.get("pytest_benchmark")
    if package is None and importlib.util.find_spec("pytest_benchmark") is None:
        for name in ("pytest_benchmark", "pytest_benchmark.fixture", "pytest_benchmark.plugin"):
            module = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
            vars(module).update(
                BenchmarkFixture=BenchmarkFixture, FixtureAlreadyUsed=FixtureAlreadyUsed
            )
            sys.modules[name] = module
            package = package or module
            setattr(package, name.rpartition(".")[2], module)


def _may_be_helper(node: pytest.Item | pytest.Collector, name: str) -> bool:
    """Return whether this is a `bench_*` function in a file that was written for plain pytest."""
    return name.startswith("bench_") and not node.path.name.startswith("bench_")


class Settings:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, parser: pytest.Parser
    ) -> Generator[None, Any, Any]:
        # pytest-cov starts tracing in this very hook.
        early_config.known_args_namespace.cov_source = []
        result = yield
        taken = vars(parser.parse_known_args([]))
        kinds: list[tuple[str, dict[str, Any]]] = [
            (_SWITCHES, {"action": "store_true"}),
            (_OPTIONS, {"nargs": "?"}),
            ("compare-fail", {"nargs": "+"}),
        ]
        for names, kind in kinds:
            for name in names.split():
                if f"benchmark_{name}".replace("-", "_") not in taken:
                    parser.addoption(f"--benchmark-{name}", help=argparse.SUPPRESS, **kind)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        options = vars(config.option)
        options.update({name: value for name, value in _OVERRIDES.items() if name in options})
        return (yield)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "benchmark: pytest-benchmark's settings for a test")
        config.addinivalue_line("python_files", "bench_*.py")
        config.addinivalue_line("python_functions", "bench_")

    def pytest_plugin_registered(self, manager: pytest.PytestPluginManager) -> None:
        """pytest refuses a hook that no plugin declares, unless it is optional."""
        for name, hook in vars(manager.hook).items():
            if name.startswith("pytest_benchmark_"):
                for implementation in hook.get_hookimpls():
                    implementation.optionalhook = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, name: str, obj: object
    ) -> list[pytest.Item] | None:
        """Leave out a helper that yields, for which pytest would refuse the whole file."""
        return [] if _may_be_helper(collector, name) and inspect.isgeneratorfunction(obj) else None

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[Any]) -> None:
        items[:] = [
            item
            for item in items
            if not (isinstance(item, pytest.Function) and _may_be_helper(item, item.name))
            or not takes_unknown_fixture(item)
        ]
        if config.getoption("benchmark_only"):
            items[:] = [item for item in items if "benchmark" in getattr(item, "fixturenames", ())]

    def pytest_collection_finish(self) -> None:
        # Every process must draw the same examples.
        hypothesis = vars(sys.modules.get("hypothesis.core", ModuleType("absent")))
        if hypothesis.get("global_force_seed") is None:
            hypothesis["global_force_seed"] = 0
