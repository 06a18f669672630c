"""The parts of tests/gpu/run, and of its benchmark, that need no card."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import smoke
from runner import jobs, steps
from runner.jobs import Job, Result, run_jobs
from runner.summary import summary

HANG = """
import os, signal, time
signal.signal(signal.SIGABRT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.fork()
time.sleep(600)
"""


def python_job(name, code, seconds=600, **fields):
    return Job(name, [sys.executable, "-S", "-c", code], seconds, **fields)


def outcomes(results):
    return {result.job.name: result.outcome for result in results}


def test_each_way_of_ending_costs_only_its_job():
    given = [
        python_job("crash", "import os; os.abort()"),
        python_job("failure", "raise SystemExit(3)"),
        python_job("benchmark", "raise SystemExit(3)", may_be_undecided=True),
        Job("absent", ["/no such program"], 600),
        python_job("chatter", "print('first' + 'x' * 10**7 + 'last')"),
        python_job("hang", "import time; time.sleep(600)", seconds=0.1),
    ]
    results = list(run_jobs(given, 2, lambda: float("inf"), os.environ))
    assert outcomes(results) == {
        "crash": "crashed",
        "failure": "failed",
        "benchmark": "undecided",
        "absent": "failed",
        "chatter": "passed",
        "hang": "timed out",
    }
    (chatter,) = (result.output for result in results if result.job.name == "chatter")
    assert (chatter[:5], chatter[-5:]) == ("first", "last\n")
    assert len(chatter) < jobs.MOST_OUTPUT_BYTES + 100


def test_the_deadline_kills_a_stubborn_job_with_its_children(monkeypatch):
    monkeypatch.setattr(jobs, "GRACE_SECONDS", 0.1)
    given, ends = [python_job("hang", HANG), python_job("next", "")], []
    others = set(psutil.Process().children(recursive=True))

    def once_it_has_forked():
        if (
            not ends
            and len(started := set(psutil.Process().children(recursive=True)) - others) == 2
        ):
            ends.append((time.monotonic(), started))
        return ends[0][0] if ends else float("inf")

    results = list(run_jobs(given, 1, once_it_has_forked, os.environ))
    assert outcomes(results) == {"hang": "timed out", "next": "not started"}
    survivors = psutil.wait_procs(ends[0][1], 0.2)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in survivors)


def test_no_more_jobs_run_at_once_than_allowed(tmp_path):
    code = """import os, time
os.mkdir(mine := f"{0}/{{os.getpid()}}")
time.sleep(0.1)
print(len(os.listdir("{0}")))
os.rmdir(mine)"""
    given = [python_job(str(n), code.format(tmp_path)) for n in range(6)]
    results = list(run_jobs(given, 2, lambda: float("inf"), os.environ))
    assert max(int(result.output) for result in results) <= 2
    assert steps.STEPS["sanitize"].at_once == 4


def test_the_summary_fits_a_screen_and_prefers_the_compiled_rows():
    def result(name, outcome, output):
        return Result(Job(name, [], 0), outcome, 1, output)

    failure = "FAILED test_x.py::test_y - " + "x" * 999 + "\n1 failed\n"
    results = {
        "timings": [result(f"row {n}", "undecided", f"| title\n| early {n}\n") for n in (0, 1)],
        "tests": [result(f"file {n}", "failed", failure) for n in range(99)],
        "compile": [
            result("row 0", "passed", "AUTOTUNE mm\n" * 999 + "| title\n| late 0\n"),
            result("row 1", "not started", ""),
        ],
    }
    text = summary("title", results, dict.fromkeys(results, 1))
    assert "tests: file 0 failed: FAILED test_x.py::test_y" in text
    assert "and 87 more" in text
    assert "\n| title\n| late 0\n| early 1\n" in text
    assert text.endswith("one by one: compile\n")
    assert text.count("\n") < 30
    assert len(text) < 3000


def test_the_smoke_tests_reach_every_file_of_kernels(emulator):
    assert tuple(smoke.FAMILIES) == steps.SMOKE_TESTS
    code = """import ctypes, smoke
for family in smoke.FAMILIES:
    smoke.check(family)
print(ctypes.CDLL("libcuda.so.1").emulator_call_count(b"cuModuleLoadData"))"""
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent)
    assert int(loaded) == len(list((steps.ROOT / "csrc/cuda/kernels").glob("*.cu")))


@pytest.mark.parametrize(
    ("peers", "error", "verdict"),
    [
        ({"eager": 9, "graph": 6, "compile": 5}, 0, "met"),
        ({"eager": 9, "graph": 6, "compile": 4}, 0, "missed"),
        ({"eager": 9, "graph": 6}, 0, "undecided"),
        ({"eager": 9, "graph": 4}, 0, "missed"),
        ({"eager": 9, "graph": 6}, float("nan"), "wrong"),
    ],
)
def test_a_target_is_met_only_against_every_peer(monkeypatch, capsys, peers, error, verdict):
    monkeypatch.syspath_prepend(steps.ROOT / "tests/benchmarks")
    import gpu_table

    assert len(gpu_table.ROWS) == steps.BENCHMARK_ROWS
    times = {name: [time] for name, time in {"ours": 2, "our graph": 1, **peers}.items()}
    assert gpu_table.report(gpu_table.Row("forward", "2x2", 1, 5), times, error) == verdict
    assert verdict in capsys.readouterr().out
