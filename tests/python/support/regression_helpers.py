"""Records and repositories for the tests of `compare` and `history`."""

import os
import subprocess

import numpy as np

from tensortach.results.measurement import add_timings, new_measurement

MACHINE = {
    "cpu": "Test CPU 1",
    "architecture": "x86_64",
    "logical_cpus": 4,
    "physical_cores": 2,
    "usable_cpus": 4,
    "cpu_quota": None,
    "memory_bytes": 2**33,
    "gpu": None,
    "pinned_cpus": [0],
    "system": "Linux 6.1",
    "python": "3.11.2",
    "numpy": "2.0.0",
    "packages": {"tensortach": "0.1.0"},
    "backend": "compiled",
    "isa": "avx2",
    "unmeasured": {},
}


def tight(seconds, count=9):
    """Samples within 0.5% of their median."""
    return (seconds * np.linspace(0.995, 1.005, count)).tolist()


def suite(times, sha=None, dirty=False, processes=6, pace=1.0, **machine):
    """`times` has, by name, seconds or a status. `pace` scales the calibration; None drops it."""
    rows, calibration = [], {}
    for name, seconds in times.items():
        rows.append(row := new_measurement(name, "pytest", "", 1))
        if isinstance(seconds, str):
            row["status"], row["reason"] = seconds, "a reason"
            continue
        centres = tight(seconds, processes) if processes > 1 else [seconds]
        offsets = np.subtract(tight(seconds), seconds)
        add_timings(row, [[(centre + offsets).tolist()] for centre in centres])
        if pace:
            calibration[name] = [tight(pace * 1e-3, 3)] * processes
    return {
        "format": "tensortach.run",
        "version": 1,
        "created": "2026-01-02T03:04:05+00:00",
        "machine": MACHINE | machine,
        "git": {"sha": sha, "dirty": sha and dirty, "reason": None},
        "measurements": rows,
        "notes": [],
        "suite": {"paths": ["bench.py"], "filter": None, "calibration_s": calibration},
    }


def git(*arguments, folder=None):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    environment = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", *identity, *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


def commit(subject, folder=None):
    """The first one makes the repository."""
    if not os.path.exists(os.path.join(folder or ".", ".git")):  # noqa: PTH110, PTH118
        git("init", "-q", "-b", "main", folder or ".")
    git("commit", "-q", "--allow-empty", "-m", subject, folder=folder)
    return git("rev-parse", "HEAD", folder=folder)
