"""Computes the reports' statistics from the recorded counters, as csrc/profiler/summary.c does."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from tensortach.backend.recording.protocol import PathTally, bucket_middle


@dataclass(frozen=True)
class RegionStats:
    """The statistics of a name or a call path. `stats.calls` and `stats["calls"]` are the same.

    A call inside a region of the same name adds nothing to the name's `total_s`. `self_s` is the
    total minus that of the child regions. `flops` and `bytes` are sums, and only kernels have any.
    `gpu_s` is the GPU's time for the kernels that were queued inside the region.
    """

    name: str
    calls: int = 0
    total_s: float = 0
    avg_s: float = 0
    min_s: float = 0
    max_s: float = 0
    self_s: float = 0
    p50_s: float = 0
    p99_s: float = 0
    flops: int = 0
    bytes: int = 0
    gpu_s: float = 0

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


@dataclass(frozen=True)
class RegionNode(RegionStats):
    """A call path, with its children in the order of their first call."""

    children: tuple[RegionNode, ...] = ()


class PathSummary(NamedTuple):
    """A path's counters, and the times that depend on the paths around it."""

    tally: PathTally
    self_ns: int
    gpu_ns: int
    is_recursive: bool
    # The self times of this path and of those below it on the same device. It equals the total,
    # unless children ran concurrently or a call is still open. Shares are computed from it.
    summed_ns: int

    def stats(self) -> RegionStats:
        return _stats_of([self._replace(is_recursive=False)])


def summarize(tallies: Sequence[PathTally]) -> list[PathSummary]:
    """Summarize each path, depth first. Paths with no call in or below them are left out."""
    self_ns = [tally.total_ns for tally in tallies]
    is_used = [tally.calls > 0 for tally in tallies]
    gpu_ns = [tally.total_ns * tally.is_on_gpu for tally in tallies]
    summed_ns = [[0, 0] for _ in tallies]  # On the host, and on the GPU.
    for index, parent in reversed(list(enumerate(_parents(tallies)))):
        self_ns[index] = max(0, self_ns[index])
        summed_ns[index][tallies[index].is_on_gpu] += self_ns[index]
        if parent is None:
            continue
        for device in (0, 1):
            summed_ns[parent][device] += summed_ns[index][device]
        is_used[parent] |= is_used[index]
        if tallies[index].is_on_gpu == tallies[parent].is_on_gpu:
            self_ns[parent] -= tallies[index].total_ns
        if not tallies[parent].is_on_gpu:
            gpu_ns[parent] += gpu_ns[index]
    summaries = []
    names: list[str] = []
    for index, tally in enumerate(tallies):
        del names[tally.depth :]
        if is_used[index]:
            is_recursive = tally.name in names
            summed = summed_ns[index][tally.is_on_gpu] if tally.calls else 0
            summaries.append(
                PathSummary(tally, self_ns[index], gpu_ns[index], is_recursive, summed)
            )
        names.append(tally.name)
    return summaries


def summed_seconds(paths: Sequence[PathSummary]) -> tuple[float, float]:
    """Return the denominators of the shares: all self time on the host, and on the GPU."""
    gpu_ns = sum(path.self_ns for path in paths if path.tally.is_on_gpu)
    return (sum(path.self_ns for path in paths) - gpu_ns) / 1e9, gpu_ns / 1e9


def has_concurrent_calls(paths: Sequence[PathSummary]) -> bool:
    """Say whether the regions inside some finished region add up to more than its own time."""
    return any(path.summed_ns > path.tally.total_ns for path in paths)


def by_name(paths: Iterable[PathSummary]) -> list[RegionStats]:
    """Combine the paths of each name, and sort the results by name."""
    groups = defaultdict(list)
    for path in paths:
        if path.tally.calls:
            groups[path.tally.name].append(path)
    return [_stats_of(groups[name]) for name in sorted(groups)]


def as_tree(paths: Sequence[PathSummary]) -> tuple[RegionNode, ...]:
    # From the last path back, so that each node's children are ready before it.
    ready: dict[int, list[RegionNode]] = defaultdict(list)
    for path in reversed(paths):
        children = tuple(reversed(ready.pop(path.tally.depth + 1, [])))
        ready[path.tally.depth].append(RegionNode(**vars(path.stats()), children=children))
    return tuple(reversed(ready[0]))


def _parents(tallies: Sequence[PathTally]) -> Iterator[int | None]:
    ancestors: list[int] = []
    for index, tally in enumerate(tallies):
        del ancestors[tally.depth :]
        yield ancestors[-1] if ancestors else None
        ancestors.append(index)


def _stats_of(paths: Sequence[PathSummary]) -> RegionStats:
    tallies = [path.tally for path in paths]
    calls = sum(tally.calls for tally in tallies)
    if calls == 0:
        return RegionStats(tallies[0].name)
    low, high = min(tally.min_ns for tally in tallies), max(tally.max_ns for tally in tallies)
    self_ns = sum(path.self_ns for path in paths)
    outermost_ns = sum(path.tally.total_ns for path in paths if not path.is_recursive)
    histogram: Counter[int] = Counter()
    for tally in tallies:
        histogram.update(tally.histogram)
    return RegionStats(
        name=tallies[0].name,
        calls=calls,
        # While the outermost call is still open, the sum of the self times is larger.
        total_s=max(outermost_ns, self_ns) / 1e9,
        # The minimum is larger only if the total has saturated.
        avg_s=max(sum(tally.total_ns for tally in tallies) / calls, low) / 1e9,
        min_s=low / 1e9,
        max_s=high / 1e9,
        self_s=self_ns / 1e9,
        p50_s=_percentile_ns(histogram, 50, low, high) / 1e9,
        p99_s=_percentile_ns(histogram, 99, low, high) / 1e9,
        flops=sum(tally.flops for tally in tallies),
        bytes=sum(tally.bytes for tally in tallies),
        gpu_s=sum(path.gpu_ns for path in paths if not path.is_recursive) / 1e9,
    )


def _percentile_ns(histogram: Counter[int], percent: int, low: int, high: int) -> int:
    """Estimate a percentile by nearest rank. The first and last ranks are exact."""
    calls = histogram.total()
    rank = -(-calls * percent // 100)
    if rank == calls:
        return high
    if rank == 1:
        return low
    buckets = sorted(histogram)
    seen = accumulate(histogram[bucket] for bucket in buckets)
    bucket = next(bucket for bucket, count in zip(buckets, seen, strict=True) if count >= rank)
    return min(max(bucket_middle(bucket), low), high)
