"""How soon `tensortach history` and `tensortach compare` answer from a history of 10,000 runs.

    python tests/benchmarks/history.py

The runs are made up, each of 20 benchmarks, and kept in a temporary folder. Each command is a whole
new process, timed in turn with the others. The exit status is 1 if one takes a second, or if
`compare` takes two on sweeps of 10,000 rows.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from tensortach.base import git
from tensortach.measure.loop import time_calls
from tensortach.measure.machine import describe_machine
from tensortach.results import history, history_file, statistics, sweep_csv, units
from tensortach.results.measurement import add_timings, new_measurement
from tensortach.results.record import FORMAT, VERSION, SuiteRecord

ROUNDS = 7
TARGET_S, SWEEP_TARGET_S = 1.0, 2.0
SWEEPS = "compare a.csv b.csv"
BENCHMARKS, PROCESSES, SAMPLES = 20, 6, 5
KINDS_OF_RUN = 10


def sha_of(number: int) -> str:
    return hashlib.sha256(str(number).encode()).hexdigest()[:40]


def made_up_run(random: np.random.Generator) -> SuiteRecord:
    rows, calibration_s = [], {}
    for at in range(BENCHMARKS):
        rows.append(row := new_measurement(f"bench.py::test_{at}", "pytest", "", 1))
        add_timings(row, (1e-3 * random.lognormal(0, 0.02, (PROCESSES, 1, SAMPLES))).tolist())
        calibration_s[row["name"]] = (1e-4 * random.lognormal(0, 0.02, (PROCESSES, 1))).tolist()
    return {
        "format": FORMAT,
        "version": VERSION,
        "created": "2026-01-01T00:00:00+00:00",
        "machine": describe_machine(None),
        "git": {"sha": None, "dirty": False, "reason": None},
        "measurements": rows,
        "notes": [],
        "suite": {"paths": ["bench.py"], "filter": None, "calibration_s": calibration_s},
    }


def fill(folder: str, runs: int) -> None:
    """A commit for each run. A few are stored as usual, and the rest are copies, to save time."""
    random, project = np.random.default_rng(0), git.project(folder)
    with history_file.writing() as store:
        for _ in range(KINDS_OF_RUN):
            history.add(store, made_up_run(random), project, git.Commit(0, 0, "Change something"))
        for run in range(KINDS_OF_RUN + 1, runs + 1):
            for table, key in (("runs", "id"), ("records", "run"), ("results", "run")):
                _, *columns = (row[1] for row in store.execute(f"PRAGMA table_info({table})"))
                copy = f"SELECT ?, {', '.join(columns)} FROM {table} WHERE {key} = ?"
                store.execute(f"INSERT INTO {table} {copy}", (run, 1 + run % KINDS_OF_RUN))
        store.create_function("sha_of", 1, sha_of)
        store.execute("UPDATE runs SET sha = sha_of(id), seconds = id, depth = id")


def write_sweep(path: Path, rows: int, seed: int) -> None:
    times_s = 1e-5 * np.random.default_rng(seed).lognormal(0, 0.05, rows)
    columns = ("layer_sizes", "precision_mode", "batch_size", "n_samples", *sweep_csv.DECIMALS)
    cases = [
        (f"16x{at}x4", "int8", 16, 2048, 1e3 * s, s, 1 / s, 2, 99, 0.9, s)
        for at, s in enumerate(times_s)
    ]
    path.write_text(sweep_csv.as_csv([dict(zip(columns, case, strict=True)) for case in cases]))


def seconds_of(command: str, folder: str, expected: str) -> float:
    def run() -> None:
        arguments = [sys.executable, "-m", "tensortach", *command.split()]
        done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
        if expected not in done.stdout:
            sys.exit(f"tensortach {command} did not say {expected!r}: {done.stderr}")

    return time_calls(run, (), 1)[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=10_000)
    runs = max(parser.parse_args().runs, KINDS_OF_RUN)
    commands = {
        "history": f"of {runs:,} runs",
        "history --all --json": f'"runs": {runs}',
        "history --filter test_7$": f"of {runs:,} runs",
        "history --filter no_such_name": "No stored run",
        f"compare {sha_of(1)[:12]} {sha_of(runs)[:12]}": "At a threshold",
        SWEEPS: "At a threshold",
    }
    # The first round fills the file cache, and writes the bytecode that pip would have written.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENSORTACH_HOME"] = str(Path(folder, "home"))
        fill(folder, runs)
        for seed, name in enumerate(("a.csv", "b.csv")):
            write_sweep(Path(folder, name), 10_000, seed)
        print(f"{runs:,} runs in {units.size(history_file.location().stat().st_size)}")
        timed = [partial(seconds_of, name, folder, text) for name, text in commands.items()]
        rounds = [[take() for take in timed] for _ in range(1 + ROUNDS)][1:]
    medians = [statistics.median(samples) for samples in zip(*rounds, strict=True)]
    missed = False
    for command, median in zip(commands, medians, strict=True):
        target_s = SWEEP_TARGET_S if command == SWEEPS else TARGET_S
        missed |= median >= target_s
        verdict = "met" if median < target_s else "missed"
        print(f"{command:<36} {units.duration(median):>8}  under {target_s:g} s: {verdict}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
