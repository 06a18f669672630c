"""The call tree as a table, like that of csrc/profiler/print.c."""

from collections.abc import Iterator, Sequence

from tensortach.backend.recording.protocol import Drops
from tensortach.profiling.figures import PathSummary
from tensortach.profiling.notebook import table_html

_MAX_INDENT = 40
# Names come last, so that none can disturb the columns.
_WIDTHS = (10, 6, 11, 11, 11, 11, 8, 11)
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), 0x7F)}


def table_lines(paths: Sequence[PathSummary], drops: Drops) -> Iterator[str]:
    for name, *figures in (_headings(paths), *(cells for cells, _ in _rows(paths))):
        columns = (figure.rjust(width) for figure, width in zip(figures, _WIDTHS, strict=False))
        yield f"{' '.join(columns)}  {name}"
    if any(drops):
        yield _dropped(drops)


def table_for_notebook(paths: Sequence[PathSummary], drops: Drops) -> str:
    return table_html(_headings(paths), _rows(paths), _dropped(drops) if any(drops) else "")


def wholes_s(paths: Sequence[PathSummary]) -> tuple[float, float]:
    """What a share is of: the host's time, and the GPU's."""
    return _host_ns(paths) / 1e9, sum(path.gpu_ns for path in paths if path.tally.depth == 0) / 1e9


def _headings(paths: Sequence[PathSummary]) -> list[str]:
    titles = ["region", "calls", "share", "total ms", "self ms", "p50 us", "p99 us", "GFLOP/s"]
    return titles + ["GPU ms"] * bool(wholes_s(paths)[1])


def _rows(paths: Sequence[PathSummary]) -> Iterator[tuple[Sequence[str], float]]:
    """Each path's cells, and its share of the whole."""
    host_s, gpu_s = wholes_s(paths)
    for path in paths:
        stats, whole_s = path.stats(), gpu_s if path.tally.is_on_gpu else host_s
        cells = (
            "  " * min(path.tally.depth, _MAX_INDENT - 1) + stats.name.translate(_ESCAPES),
            str(stats.calls),
            f"{100 * stats.total_s / whole_s if whole_s else 0:.1f}%",
            f"{stats.total_s * 1e3:.3f}",
            f"{stats.self_s * 1e3:.3f}",
            f"{stats.p50_s * 1e6:.2f}",
            f"{stats.p99_s * 1e6:.2f}",
            f"{stats.flops / stats.total_s / 1e9:.2f}" if stats.flops and stats.total_s else "",
            *([f"{stats.gpu_s * 1e3:.3f}"] if gpu_s else []),
        )
        yield cells, stats.total_s / whole_s if whole_s else 0


def _dropped(drops: Drops) -> str:
    return (
        f"dropped: {drops.too_deep} calls nested too deep, "
        f"{drops.too_many_paths} calls on too many paths, {drops.trace_events} trace events"
    )


def _host_ns(paths: Sequence[PathSummary]) -> int:
    """The time of the outermost paths that have any: those above them are still open."""
    whole_ns, counted_depth = 0, None
    for tally, *_ in paths:
        if counted_depth is None or tally.depth <= counted_depth:
            ns = 0 if tally.is_on_gpu else tally.total_ns
            whole_ns += ns
            counted_depth = tally.depth if ns else None
    return whole_ns
