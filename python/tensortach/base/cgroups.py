"""Reads the CPU quota of Linux's cgroups, versions 1 and 2."""

from pathlib import Path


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
