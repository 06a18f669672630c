"""`tensortach run`, on real workers whose clock is fake."""

import contextlib
import json
import os
from pathlib import Path

import psutil
import pytest

from suite_helpers import FAKE_CLOCK, READ_S, Workbench, commit_files, write
from tensortach.results import history

ONE_TEST = {"test_a.py": "import time\ndef test_a(): time.sleep(0.01)"}


@pytest.fixture
def cli(exit_status, capfd, monkeypatch, tmp_path_factory):
    return Workbench(exit_status, capfd, monkeypatch, tmp_path_factory.mktemp("site"))


def milliseconds(rows):
    timed = {name: row["latency_s"] for name, row in rows.items() if row["status"] == "ok"}
    return {name: round(1000 * (found["median"] - READ_S), 3) for name, found in timed.items()}


def test_an_ordinary_file_is_timed_without_its_set_up(cli):
    suite = """
        import logging, os, sys, time, unittest, pytest

        def log(word):
            with open("log", "a") as file:
                print(os.getpid(), word, file=file)

        @pytest.fixture(scope="module")
        def shared():
            log("up")
            time.sleep(5)
            yield 0.001
            log("down")

        @pytest.mark.parametrize("n", [1, 2])
        def test_sleep(shared, n):
            print("noise", sys.stdin.read())
            os.write(1, b"more noise")
            time.sleep(n * shared)

        def bench_three(shared, capsys):
            print("seen")
            assert capsys.readouterr().out == "seen\\n"
            time.sleep(0.003)

        class TestPlain:
            def setup_method(self): time.sleep(5)
            def test_four(self):
                assert not vars(self)
                self.nap = time.sleep(0.004)

        class Case(unittest.TestCase):
            def setUp(self): time.sleep(5)
            def test_five(self): time.sleep(0.005)

        class Awaiting(unittest.IsolatedAsyncioTestCase):
            async def asyncSetUp(self): time.sleep(5)
            async def test_six(self): time.sleep(0.006)

        @pytest.fixture
        def stack():
            time.sleep(5)
            return [0.007]

        def test_uses_up(stack, shared, tmp_path, caplog):
            (tmp_path / "new").mkdir()
            logging.warning("once")
            assert len(caplog.records) == 1
            time.sleep(stack.pop())

        class UsesUp(unittest.TestCase):
            def setUp(self): self.stack = [0.008]
            def test_eight(self): time.sleep(self.stack.pop())

        def test_patches(monkeypatch):
            monkeypatch.setattr("os.getpid", int)
            monkeypatch.setattr("time.perf_counter", lambda: -1e6)

        def helper(): assert False
    """
    write({"bench_all.py": suite})
    cli.use_processes(2)
    status, rows = cli.rows("run", ".", "--repeat", "7")
    assert status == 0
    assert milliseconds(rows) == {
        "test_sleep[1]": 1,
        "test_sleep[2]": 2,
        "bench_three": 3,
        "test_four": 4,
        "test_five": 5,
        "test_six": 6,
        "test_uses_up": 7,
        "test_eight": 8,
        "test_patches": 0,
    }
    assert "::test_uses_up, bench_all.py::UsesUp::test_eight." in cli.whole["notes"][-1]
    calibration = cli.whole["suite"]["calibration_s"]
    for row in rows.values():
        assert (
            list(map(len, row["samples_s"])) == list(map(len, calibration[row["name"]])) == [7, 7]
        )
    pids, words = zip(*map(str.split, Path("log").read_text().splitlines()), strict=True)
    assert (len(set(pids)), words) == (2, ("up", "down") * 2)
    assert cli.whole["git"]["sha"] is None


def test_a_failing_test_is_a_failed_benchmark_and_costs_no_other(cli):
    suite = """
        import os, subprocess, time, unittest, pytest
        calls = []

        @pytest.fixture
        def bad_start(): raise OSError("no data")
        @pytest.fixture
        def bad_end():
            yield
            raise OSError("left over")

        def test_assert(): assert 1 + 1 == 3
        def test_set_up(bad_start): pass
        def test_tear_down(bad_end): pass
        def test_no_fixture(absent): pass
        def test_late():
            calls.append(1)
            assert len(calls) < 6
        def test_after(benchmark): assert benchmark(int) == 1
        def test_twice(benchmark): benchmark(int), benchmark(int)
        def test_exit(): raise SystemExit(0)
        def test_crash():
            os.symlink(str(subprocess.Popen(["sleep", "600"]).pid), "child"), os._exit(7)
        def test_stop(): pytest.exit("enough")
        class Case(unittest.TestCase):
            def test_case(self): self.assertEqual(1, 2)
            def test_sub_test(self):
                with self.subTest(): self.assertEqual(3, 4)
        def test_skip(): pytest.skip("no card")
        @pytest.mark.xfail
        def test_xfail(): assert False
        def test_forks():
            if (child := os.fork()) == 0:
                raise SystemExit(3)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
        def test_good(): time.sleep(0.001)
    """
    write({"test_a.py": suite, "test_b.py": "import absent", "test_c.py": "def test_(:"})
    status, rows = cli.rows("run", ".")
    assert (status, milliseconds(rows)) == (1, {"test_forks": 0, "test_good": 1})
    expected = {
        "test_assert": "assert 1 + 1 == 3 (test_a.py:12)",
        "test_set_up": "in setup: OSError: no data",
        "test_tear_down": "in teardown: OSError: left over",
        "test_no_fixture": "no fixture 'absent'",
        "test_late": "passes once",
        "test_after": "benchmark(int) == 1",
        "test_twice": "only once",
        "test_exit": "SystemExit",
        "test_crash": "(exit status 7)",
        "test_stop": "enough",
        "test_case": "1 != 2",
        "test_sub_test": "3 != 4",
        "test_b.py": "No module named 'absent'",
        "test_c.py": "SyntaxError",
    }
    for name, words in expected.items():
        assert (rows[name]["status"], rows[name]["samples_s"]) == ("failed", [])
        assert words in rows[name]["reason"]
    assert [rows[name]["status"] for name in ("test_skip", "test_xfail")] == ["skipped"] * 2
    assert rows["test_crash"]["reason"].endswith(")")
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(str(Path("child").readlink()))).status() == psutil.STATUS_ZOMBIE


def test_a_hang_is_ended(cli):
    write({"test_a.py": "import time\ndef test_hang(): time.real_sleep(600)"})
    status, rows = cli.rows("run", ".", "--timeout", "200ms")
    assert (status, rows["test_hang"]["reason"][:4]) == (1, "hung")


def test_a_broken_conftest_fails_the_run(cli):
    write({**ONE_TEST, "conftest.py": "raise OSError('no database')"})
    status, rows = cli.rows("run", "test_a.py::test_a")
    assert status == 1
    assert "no database" in rows["conftest.py"]["reason"]


@pytest.mark.parametrize("installed", [True, False])
def test_a_suite_for_pytest_benchmark_runs_unchanged(cli, monkeypatch, installed):
    suite = """
        import time, pytest
        from pytest_benchmark.fixture import BenchmarkFixture

        def nap(seconds, *, extra=0.0):
            time.sleep(seconds + extra)
            return "woke"

        class Thing:
            def outer(self): time.sleep(5); return self.inner()
            def inner(self): return nap(0.005)

        @pytest.mark.benchmark(group="naps", min_rounds=500, disable_gc=True)
        def test_call(benchmark: BenchmarkFixture):
            time.sleep(5)
            benchmark.extra_info.update(rows=3, odd={1}, nan=float("nan"))
            assert benchmark(nap, 0.0005, extra=0.0005) == "woke"
            assert benchmark.stats["min"] == benchmark.stats.stats.median < 0.002
            whole, figures = benchmark.stats.as_dict(), benchmark.stats.stats.as_dict()
            assert (whole["name"], whole["group"], len(figures)) == ("test_call", "naps", 16)
            assert whole["stats"] == figures | {"iterations": 1, "data": benchmark.stats["data"]}
            assert benchmark.stats.as_dict(include_data=False, flat=True)["max"] == figures["max"]

        def test_decorator(benchmark):
            benchmark.group = "set by hand"
            @benchmark
            def result(): return nap(0.002)
            assert result == "woke"

        def test_pedantic(benchmark):
            found = benchmark.pedantic(nap, (0.002,), {"extra": 0.001}, rounds=2, iterations=9)
            assert found == "woke"

        def test_setup(benchmark):
            def setup(): time.sleep(5); return ([0.004],), {}
            def teardown(stack): time.sleep(5); ended.append(stack)
            ended = []
            benchmark.pedantic(lambda stack: nap(stack.pop()), setup=setup, teardown=teardown)
            assert len(ended) > 3 and not any(ended)

        def test_weave(benchmark):
            benchmark.weave(Thing.inner, lazy=True)
            assert Thing().outer() == "woke"

        def test_weave_by_name(benchmark_weave):
            assert not hasattr(Thing.inner, "__wrapped__")
            benchmark_weave("test_a.nap")
            assert nap(0.006) == "woke"

        def test_plain(): assert False
    """
    settings = """
        [pytest]
        required_plugins = pytest-benchmark
        filterwarnings = error
        addopts = -x --strict-markers --benchmark-only --benchmark-disable --benchmark-autosave
            --benchmark-min-rounds 5 --benchmark-warmup=on --benchmark-json=out.json
            --benchmark-compare --benchmark-compare-fail min:5% mean:1% --junitxml=out.xml
    """
    hook = "def pytest_benchmark_update_json(config, benchmarks, output_json): pass"
    write({"test_a.py": suite, "pytest.ini": settings, "conftest.py": hook})
    if installed:
        pytest.importorskip("pytest_benchmark")
        monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    else:
        cli.customize(FAKE_CLOCK + "import sys; sys.modules['pytest_benchmark'] = None")
    status, rows = cli.rows("run", "test_a.py")
    assert [row["reason"] for row in rows.values()] == [None] * 6
    assert (status, list(milliseconds(rows).values())) == (0, [1, 2, 3, 4, 5, 6])
    assert cli.whole["suite"]["labels"] == {
        "test_a.py::test_call": {
            "group": "naps",
            "extra_info": {"rows": 3, "odd": "{1}", "nan": "NaN"},
        },
        "test_a.py::test_decorator": {"group": "set by hand", "extra_info": {}},
    }
    assert {path.name for path in Path().iterdir()} <= {
        "test_a.py",
        "pytest.ini",
        "conftest.py",
        "__pycache__",
    }


def test_a_coroutine_is_run_by_its_plugin(cli, monkeypatch):
    pytest.importorskip("anyio")
    suite = """
        import time, pytest
        @pytest.fixture
        def anyio_backend(): return "asyncio"
        @pytest.mark.anyio
        async def test_awaited(): time.sleep(0.002)
        async def test_never_awaited(): time.sleep(0.002)
    """
    write({"test_a.py": suite})
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p anyio.pytest_plugin")
    assert milliseconds(cli.rows("run", ".")[1]) == {"test_awaited": 2}


def test_the_fixture_waits_for_asynchronous_work(cli):
    suite = """
        import asyncio, concurrent.futures, time, unittest, pytest

        async def work(seconds=0.01):
            await asyncio.sleep(0)
            time.sleep(seconds)
            return "done"

        def test_coroutine(benchmark): assert benchmark(work) == "done"
        def test_lambda(benchmark): assert benchmark(lambda: work(seconds=0.01)) == "done"

        def test_pedantic(benchmark):
            async def setup(): return (0.01,), {}
            assert benchmark.pedantic(work, setup=setup) == "done"

        def test_generator(benchmark):
            assert list(benchmark(lambda: (time.sleep(0.005) for _ in "ab"))) == [None, None]

        def test_thread_pool(benchmark):
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                benchmark(pool.submit, time.sleep, 0.01)

        def test_in_a_running_loop(benchmark):
            async def main(): assert await benchmark(work) == "done"
            asyncio.run(main())

        def test_never_awaits(): work()
    """
    write({"test_a.py": suite})
    status, rows = cli.rows("run", ".")
    assert [row["reason"] for row in rows.values()] == [None] * 7
    assert (status, list(milliseconds(rows).values())) == (0, [10] * 6 + [0])
    assert cli.whole["notes"][-1].endswith("its work is not timed: test_a.py::test_never_awaits.")


def test_logs_and_warnings_are_as_in_pytest_but_capture_is_not_timed(cli):
    suite = """
        import logging, time, warnings, pytest

        class Slow:
            def __str__(self): return time.sleep(0.001) or "formatted once by each handler"

        quiet = logging.getLogger("quiet")
        quiet.propagate = False
        quiet.addHandler(logging.StreamHandler())

        def test_logs(): logging.getLogger("app").warning(Slow())
        def test_own_handler(): quiet.warning(Slow())
        def test_below_the_level(): assert not logging.getLogger("app").isEnabledFor(logging.INFO)

        def test_caplog(caplog):
            logging.getLogger("app").debug("seen")
            assert "seen" in caplog.text

        def test_late_caplog(request):
            caplog = request.getfixturevalue("caplog")
            logging.getLogger("app").debug("seen")
            assert "seen" in caplog.text

        @pytest.mark.filterwarnings("ignore:old")
        def test_mark(): warnings.warn("old")
        def test_no_mark(): warnings.warn("old")
    """
    write({"test_a.py": suite, "pytest.ini": "[pytest]\nfilterwarnings = error\nlog_level = DEBUG"})
    rows = cli.rows("run", ".")[1]
    assert [name for name, row in rows.items() if row["reason"]] == ["test_no_mark"]
    assert list(milliseconds(rows).values())[:2] == [0, 1]


def test_node_ids_the_filter_and_the_warm_up(cli):
    suite = """
        import time, pytest
        calls = []
        @pytest.mark.parametrize("n", ["x", "y"])
        def test_a(n):
            calls.append(n)
            time.sleep(0.001 if len(calls) > 50 else 0.002)
        def test_ab(): pass
        class TestC:
            def test_x(self): pass
    """
    write({"test_a.py": suite})
    paths = ("test_a.py::test_a", "test_a.py::TestC")
    _, rows = cli.rows("run", *paths, "--filter", "x|b", "--warmup", "50")
    assert milliseconds(rows) == {"test_a[x]": 1, "test_x": 0}


def test_a_run_is_saved_and_kept_under_its_commit(cli):
    sha = commit_files(ONE_TEST)
    status, text = cli.text("run", "test_a.py", "--save", "new/folder/a.json", "--unit", "us")
    assert status == 0
    assert sha[:7] in text
    assert "10000 us" in text.replace(",", "")
    saved = json.loads(Path("new/folder/a.json").read_text())
    assert saved["git"] == {"sha": sha, "dirty": False, "reason": None}

    write({"test_a.py": ONE_TEST["test_a.py"].replace("0.01", "0.013")})
    cli.rows("run", "test_a.py")
    assert cli.whole["git"] == {"sha": sha, "dirty": True, "reason": None}
    assert history.run_of(sha, *history.machines_of(sha)) == saved


def test_the_tree_beats_an_installed_copy(cli, monkeypatch):
    commit_files(
        {
            "src/pkg.py": "S = 0.002",
            "tests/test_a.py": "import pkg, time\ndef test_a(): time.sleep(pkg.S)",
        }
    )
    write({"pkg.py": "S = 0.5"}, cli.site)
    monkeypatch.syspath_prepend(cli.site)
    assert milliseconds(cli.rows("run", "tests")[1]) == {"test_a": 2}


def test_names_are_shown_as_they_are(cli):
    suite = (
        "import pytest\n@pytest.mark.parametrize('n', ['[/red]'])\ndef test_é(n): pytest.skip(n)"
    )
    write({"a b/test_a.py": suite})
    assert "test_é[[/red]]: skipped: [/red]" in cli.text("run", "a b")[1]


def test_without_pinning_it_says_so(cli, monkeypatch):
    monkeypatch.delattr(os, "sched_setaffinity", raising=False)
    write(ONE_TEST)
    assert milliseconds(cli.rows("run", ".")[1]) == {"test_a": 10}
    assert "cannot pin" in cli.whole["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("absent.py", "no file or folder 'absent.py'"),
        ("notes.txt", "not a Python file"),
        ("empty.py", "no benchmarks found in empty.py"),
        ("test_a.py::test_b", "collects no test_a.py::test_b"),
        ("test_a.py --filter nothing", "matches none of 1"),
        ("test_a.py --filter (", "not a valid regex"),
        ("test_a.py --repeat 0", "--repeat takes 1 to"),
        ("test_a.py --repeat 999999999", "--repeat takes 1 to"),
        ("test_a.py --warmup -1", "--warmup takes 0 to"),
        ("test_a.py --unit days", "--unit"),
        ("test_a.py --threads 0", "--threads takes"),
        ("test_a.py --timeout soon", "--timeout"),
        ("test_a.py --save test_a.py", "an input of this run"),
        ("test_a.py --save notes.txt/a.json", "cannot write"),
        ("odd", "unrecognized arguments: --no-such-flag"),
        ("broken", "pyproject.toml"),
        ("hidden", "deselect"),
        ("crashing", "OSError: no licence"),
    ],
)
def test_bad_input_gets_one_line(cli, arguments, words):
    write({**ONE_TEST, "notes.txt": "", "empty.py": "x = 1"})
    write({**ONE_TEST, "pytest.ini": "[pytest]\naddopts = --no-such-flag"}, "odd")
    write({**ONE_TEST, "pyproject.toml": "[tool.pytest"}, "broken")
    write({**ONE_TEST, "pytest.ini": "[pytest]\naddopts = -k other"}, "hidden")
    write(
        {**ONE_TEST, "conftest.py": "def pytest_configure(): raise OSError('no licence')"},
        "crashing",
    )
    assert words in cli.refusal("run", *arguments.split())
