"""The call tree as a table, like that of csrc/profiler/print.c."""

from collections.abc import Iterator, Sequence

from tensortach.backend.recording.protocol import Drops
from tensortach.profiling.figures import PathSummary

_MAX_INDENT = 40
# Names come last, so that none can disturb the columns.
_ROW = "{:>10} {:>6} {:>11} {:>11} {:>11} {:>11} {:>8}{}{}"
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), 0x7F)}


def table_lines(paths: Sequence[PathSummary], drops: Drops) -> Iterator[str]:
    host_s = _whole_ns(paths) / 1e9
    gpu_s = sum(path.gpu_ns for path in paths if path.tally.depth == 0) / 1e9
    titles = "calls", "share", "total ms", "self ms", "p50 us", "p99 us", "GFLOP/s"
    yield _ROW.format(*titles, f" {'GPU ms':>11}" if gpu_s else "", "  region")
    for path in paths:
        stats = path.stats()
        whole_s = gpu_s if path.tally.is_on_gpu else host_s
        yield _ROW.format(
            stats.calls,
            f"{100 * stats.total_s / whole_s if whole_s else 0:.1f}%",
            f"{stats.total_s * 1e3:.3f}",
            f"{stats.self_s * 1e3:.3f}",
            f"{stats.p50_s * 1e6:.2f}",
            f"{stats.p99_s * 1e6:.2f}",
            f"{stats.flops / stats.total_s / 1e9:.2f}" if stats.flops and stats.total_s else "",
            f" {stats.gpu_s * 1e3:11.3f}" if gpu_s else "",
            "  " * min(path.tally.depth + 1, _MAX_INDENT) + stats.name.translate(_ESCAPES),
        )
    if any(drops):
        yield (
            f"dropped: {drops.too_deep} calls nested too deep, "
            f"{drops.too_many_paths} calls on too many paths, {drops.trace_events} trace events"
        )


def _whole_ns(paths: Sequence[PathSummary]) -> int:
    """The time of the outermost paths that have any: those above them are still open."""
    whole_ns, counted_depth = 0, None
    for tally, *_ in paths:
        if counted_depth is None or tally.depth <= counted_depth:
            ns = 0 if tally.is_on_gpu else tally.total_ns
            whole_ns += ns
            counted_depth = tally.depth if ns else None
    return whole_ns
