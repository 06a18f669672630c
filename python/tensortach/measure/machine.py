"""Where a measurement was taken: the machine and the commit."""

import os
import platform
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensortach import backend
from tensortach.measure.cpus import usable_cpus
from tensortach.results.record import Git, Machine

_CPUINFO = Path("/proc/cpuinfo")


def describe_machine(pinned_cpus: Sequence[int] | None) -> Machine:
    cpu = _cpu_model()
    unmeasured = {}
    if cpu is None:
        unmeasured["cpu"] = "this system does not name its CPU"
    if pinned_cpus is None:
        unmeasured["pinned_cpus"] = "this system cannot pin a process to CPUs"
    return {
        "cpu": cpu,
        "architecture": platform.machine(),
        "logical_cpus": os.cpu_count() or 1,
        "usable_cpus": len(usable_cpus()),
        "pinned_cpus": None if pinned_cpus is None else list(pinned_cpus),
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
        "numpy": np.__version__,
        "backend": backend.active.name,
        "isa": backend.active.isa,
        "unmeasured": unmeasured,
    }


def describe_git() -> Git:
    """The commit of the current folder, and whether tracked files differ from it."""
    try:
        sha = _git("rev-parse", "HEAD")
        dirty = bool(_git("status", "--porcelain", "--untracked-files=no"))
    except (OSError, subprocess.SubprocessError):
        return {"sha": None, "dirty": None, "reason": "git finds no commit in the current folder"}
    return {"sha": sha, "dirty": dirty, "reason": None}


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    done = subprocess.run(command, capture_output=True, check=True, timeout=10)
    return done.stdout.decode(errors="replace").strip()


def _cpu_model() -> str | None:
    try:
        lines = _CPUINFO.read_text(errors="replace").splitlines()
    except OSError:
        lines = []
    for line in lines:
        key, _, value = line.partition(":")
        if key.strip() in ("model name", "Model"):
            return value.strip()
    return platform.processor() or None
