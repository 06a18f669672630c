"""Lists the usable CPUs, and pins processes to them."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path


def usable_cpus() -> list[int]:
    return _affinity() or list(range(os.cpu_count() or 1))


def _affinity() -> list[int] | None:
    """Return the CPUs of this thread, or on Windows of this process. macOS has no affinity."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().cpu_affinity()
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


def _set_affinity(cpus: Sequence[int]) -> None:
    if sys.platform == "win32":
        import psutil

        psutil.Process().cpu_affinity(list(cpus))
    else:
        os.sched_setaffinity(0, cpus)


def choose_cpus(count: int) -> list[int] | None:
    """Choose `count` CPUs, on separate cores if possible. None if this system cannot pin."""
    try:
        _set_affinity(usable_cpus())
    except (AttributeError, OSError):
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
    """Move every thread of a Linux process to `cpus`. Threads that it starts later inherit them."""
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
    before = usable_cpus()
    _set_affinity(cpus)
    try:
        yield
    finally:
        _set_affinity(before)


def _core_of(cpu: int) -> str:
    if sys.platform == "win32":
        import psutil

        # Windows numbers a core's two threads in a row, and lists the cores that have two first.
        threads = psutil.cpu_count() or 1
        pairs = threads - (psutil.cpu_count(logical=False) or threads)
        return str(cpu - cpu % 2 if cpu < 2 * pairs else cpu)
    try:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(cpu)
