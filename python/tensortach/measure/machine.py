"""Describes where and when a measurement was taken: the machine, the commit and the time."""

import contextlib
import importlib.metadata
import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
import psutil

from tensortach import backend
from tensortach.base import cuda_driver, git
from tensortach.base.cgroups import cpu_quota
from tensortach.base.errors import InputError
from tensortach.base.files import StrPath
from tensortach.measure.cpus import usable_cpus
from tensortach.results.record import Git, Gpu, Machine

NO_COMMIT = "git finds no commit"

_CPUINFO = Path("/proc/cpuinfo")
_PACKAGES = ("tensortach", "onnx", "onnxruntime", "onnxruntime-gpu", "openvino", "torch")


def describe_machine(pinned_cpus: Sequence[int] | None, device: str = "cpu") -> Machine:
    cpu, quota = _cpu_model(), cpu_quota()
    unmeasured = {}
    gpu: Gpu | None = None
    try:
        if device != "cuda":
            raise InputError("the run was on the CPU")
        name, _, memory_bytes = cuda_driver.visible_gpu()
        gpu = {"name": name, "memory_bytes": memory_bytes}
    except InputError as error:
        unmeasured["gpu"] = str(error)
    cores = memory = None
    with contextlib.suppress(OSError):
        cores, memory = psutil.cpu_count(logical=False), psutil.virtual_memory().total
    for key, value in (("physical_cores", cores), ("memory_bytes", memory)):
        if value is None:
            unmeasured[key] = "this system does not report it"
    if quota is None:
        unmeasured["cpu_quota"] = "no cgroup limits the CPU time of this process"
    if cpu is None:
        unmeasured["cpu"] = "this system does not name its CPU"
    if pinned_cpus is None:
        unmeasured["pinned_cpus"] = "this system cannot pin a process to CPUs"
    return {
        "cpu": cpu,
        "architecture": platform.machine(),
        "logical_cpus": os.cpu_count() or 1,
        "physical_cores": cores,
        "usable_cpus": len(usable_cpus()),
        "cpu_quota": quota,
        "memory_bytes": memory,
        "gpu": gpu,
        "pinned_cpus": None if pinned_cpus is None else list(pinned_cpus),
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
        "numpy": np.__version__,
        "packages": _versions(),
        "backend": backend.active.name,
        "isa": backend.active.isa,
        "unmeasured": unmeasured,
    }


def describe_git(folder: StrPath | None = None) -> Git:
    """Return the commit of a folder, by default the current one, and whether it has changes."""
    try:
        return {"sha": git.resolve("HEAD", folder), "dirty": git.is_dirty(folder), "reason": None}
    except (git.NoRepositoryError, git.NoCommitError):
        place = "the current folder" if folder is None else os.fspath(folder)
        return {"sha": None, "dirty": None, "reason": f"{NO_COMMIT} in {place}"}
    except git.GitError as error:
        return {"sha": None, "dirty": None, "reason": str(error)}


def _output(*command: str) -> str:
    environment = {**os.environ, "LC_ALL": "C"}
    done = subprocess.run(command, capture_output=True, check=True, timeout=10, env=environment)
    return done.stdout.decode(errors="replace").strip()


def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _cpu_model() -> str | None:
    """Return the CPU's name. On Arm, /proc/cpuinfo has only part numbers, which lscpu decodes."""
    with contextlib.suppress(OSError):
        if found := re.search(
            r"(?m)^model name\s*:\s*(\S.*)", _CPUINFO.read_text(errors="replace")
        ):
            return found[1].strip()
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            return _output("sysctl", "-n", "machdep.cpu.brand_string")
        if names := re.findall(r"(?m)^\s*Model name:\s*(\w.*)", _output("lscpu")):
            return " + ".join(dict.fromkeys(names))
    name = platform.processor()
    return None if name in ("", platform.machine()) else name


def timestamp() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")
