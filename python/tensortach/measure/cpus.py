"""Lists the usable CPUs and their quota, and pins processes to them."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path


def usable_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def choose_cpus(count: int) -> list[int] | None:
    """Choose `count` CPUs, on separate cores if possible. None if this system cannot pin."""
    if not (hasattr(os, "sched_setaffinity") and hasattr(os, "sched_getaffinity")):
        return None
    try:
        os.sched_setaffinity(0, os.sched_getaffinity(0))
    except OSError:
        return None
    taken: Counter[str] = Counter()
    place_in_core = {}
    # The highest numbers come first, since CPU 0 serves the most interrupts.
    for cpu in reversed(usable_cpus()):
        core = _core_of(cpu)
        place_in_core[cpu] = taken[core]
        taken[core] += 1
    return sorted(sorted(place_in_core, key=place_in_core.__getitem__)[:count])


def thread_variables(count: int) -> dict[str, str]:
    """Return variables that size the thread pools, which would otherwise fill the machine."""
    return {f"{name}_NUM_THREADS": str(count) for name in ("OMP", "OPENBLAS", "MKL", "TENSORTACH")}


def pin(pid: int, cpus: Sequence[int]) -> None:
    """Move every thread of a process to `cpus`. Threads that it starts later inherit them."""
    try:
        threads = [int(entry.name) for entry in Path(f"/proc/{pid}/task").iterdir()]
    except OSError:
        threads = [pid]
    for thread in threads:
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, cpus)


@contextlib.contextmanager
def pinned(cpus: Sequence[int] | None) -> Iterator[None]:
    """Keep the calling thread on `cpus` during the block."""
    if not cpus:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def cpu_quota(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> float | None:
    """Return how many CPUs' worth of time this process's cgroups allow. None for no limit."""
    quotas = []
    for line in _words(membership):
        _, controllers, group = [*line.split(":", 2), "", ""][:3]
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        # cgroup v1 may list "cpuacct,cpu" and mount it as "cpu,cpuacct", or link to it as "cpu".
        mounts = {controllers, "cpu,cpuacct", "cpu"} if controllers else {""}
        for folder in (root / mount / part for mount in mounts for part in (own, *own.parents)):
            limit = _words(folder / "cpu.max") or [
                *_words(folder / "cpu.cfs_quota_us"),
                *_words(folder / "cpu.cfs_period_us"),
            ]
            if len(limit) == 2 and all(word.isdigit() and int(word) for word in limit):
                quotas.append(int(limit[0]) / int(limit[1]))
    return min(quotas, default=None)


def _words(file: Path) -> list[str]:
    try:
        return file.read_text(errors="replace").split()
    except OSError:
        return []


def _core_of(cpu: int) -> str:
    try:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(cpu)
