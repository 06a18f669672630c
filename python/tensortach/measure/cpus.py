"""Which CPUs there are, and keeping a process on some of them."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path


def usable_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def choose_cpus(count: int) -> list[int] | None:
    """`count` CPUs, on separate cores while there are any; None where pinning is impossible."""
    if not (hasattr(os, "sched_setaffinity") and hasattr(os, "sched_getaffinity")):
        return None
    try:
        os.sched_setaffinity(0, os.sched_getaffinity(0))
    except OSError:
        return None
    taken: Counter[str] = Counter()
    place_in_core = {}
    # From the top, since CPU 0 serves the most interrupts.
    for cpu in reversed(usable_cpus()):
        core = _core_of(cpu)
        place_in_core[cpu] = taken[core]
        taken[core] += 1
    return sorted(sorted(place_in_core, key=place_in_core.__getitem__)[:count])


def pin(pid: int, cpus: Sequence[int]) -> None:
    """Move every thread of a process to `cpus`. Threads that it starts later inherit them."""
    try:
        threads = [int(entry.name) for entry in Path(f"/proc/{pid}/task").iterdir()]
    except OSError:
        threads = [pid]
    for thread in threads:
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, cpus)


def _core_of(cpu: int) -> str:
    try:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(cpu)
