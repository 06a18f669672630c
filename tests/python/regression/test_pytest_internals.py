"""If one of these fails, pytest has changed a private name that `pytest_internals.py` uses."""

import ast
import logging
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from suite_helpers import write
from tensortach.regression.pytest_worker import pytest_internals

SUITE = """
    import unittest, warnings, pytest

    @pytest.fixture(autouse=True)
    def unnamed(): pass
    @pytest.fixture
    def named(): return 1

    @pytest.mark.filterwarnings("ignore")
    def test_warns(named): warnings.warn("old")
    def test_unknown(absent): pass

    class TestFresh:
        def test_instance(self):
            assert not vars(self)
            self.used = True

    class Case(unittest.TestCase):
        def test_fails(self): self.fail()
"""
PLUGIN = """
    import pytest
    from tensortach.regression.pytest_worker import pytest_internals as internals

    def say(*words): print("said", *words)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report():
        report = yield
        if report.failed:
            say("collection_error", repr(internals.unwrapped(internals.collection_error(report))))
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(item):
        yield
        say("call", item.name, internals.arguments_of(item), internals.has_unittest_error(item))

    def pytest_runtestloop(session):
        warns, unknown, fresh, case = session.items
        say("takes_unknown_fixture", *map(internals.takes_unknown_fixture, (warns, unknown)))
        for item in (warns, fresh, fresh, case):
            internals.run_test(item, None)
        pytest.main(["-s", "broken"], [Broken()])
        return True

    class Broken:
        @pytest.hookimpl(wrapper=True)
        def pytest_cmdline_parse(self):
            try:
                return (yield)
            except Exception as error:
                say("conftest_of", internals.conftest_of(error).endswith("broken/conftest.py"))
                raise
"""


def test_each_private_use_still_does_its_job(tmp_path):
    write({"test_a.py": SUITE, "test_b.py": "import absent", "plugin.py": PLUGIN}, tmp_path)
    write({"broken/conftest.py": "raise OSError", "pytest.ini": "[pytest]"}, tmp_path)
    options = ["-s", "-Werror", "-pplugin", "test_a.py", "test_b.py"]
    done = subprocess.run(
        ["env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable, "-m", "pytest", *options],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    said = [line.partition("said ")[2] for line in done.stdout.splitlines() if "said " in line]
    assert said == [
        "collection_error ModuleNotFoundError(\"No module named 'absent'\")",
        "takes_unknown_fixture False True",
        "call test_warns {'named': 1} False",
        *["call test_instance {} False"] * 2,
        "call test_fails {} True",
        "conftest_of True",
    ], f"pytest {pytest.__version__} breaks pytest_internals.py:\n{done.stdout}{done.stderr}"


def test_pytests_log_handlers_are_still_recognized(caplog):
    with ExitStack() as undo:
        pytest_internals.detach_log_capture(undo)
        logging.getLogger("tensortach.test").warning("while detached")
    logging.getLogger("tensortach.test").warning("afterwards")
    assert caplog.messages == ["afterwards"], f"pytest {pytest.__version__} has moved its handlers"


def test_no_other_module_uses_pytests_private_names():
    for file in Path(pytest_internals.__file__).parents[1].rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())) if "internals" not in file.name else ():
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert " _pytest" not in ast.unparse(node), file
            if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
                assert ast.unparse(node.value) not in ("item", "pyfuncitem", "config", "report"), (
                    file
                )
