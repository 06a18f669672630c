"""The rows of the GPU's benchmark, with their targets, and the verdict on each."""

import statistics
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

# Rounding to half changes a value by up to 5e-4 of its size, and each layer adds its own.
MAX_ERROR = 4e-3
OURS, PEERS = ("ours", "our graph"), ("eager", "graph", "compile")
_LINE = "| {:<7} | {:<22} | {:>7} | {:>7} |" + " {:>9} |" * 5 + " {:>7} | {:>7} | {:>6} | {:<9} |"
HEADER = _LINE.format(
    "work", "shape", "batch", "error", *OURS, *PEERS, "TFLOP/s", "ratio", "target", "verdict"
)


class Row(NamedTuple):
    work: str
    shape: str
    batch_size: int
    target: float

    @property
    def sizes(self) -> list[int]:
        return [int(size) for size in self.shape.split("x")]


ROWS = (
    Row("forward", "32x64x64x64x16", 2**20, 5),
    Row("forward", "128x128x128x128x128x16", 2**20, 5),
    Row("forward", "784x128x64x10", 2**16, 1.4),
    Row("forward", "32x64x64x64x16", 1, 3),
    Row("forward", "1024x4096x1024", 8192, 1.0),
    Row("AdamW", "32x64x64x64x16", 2**18, 4),
    Row("AdamW", "784x128x64x10", 256, 2),
)


def report(row: Row, times: Mapping[str, list[float]], error: float) -> str:
    """Print the row, and return its verdict: met, missed, undecided or wrong.

    An absent peer can only lower the ratio. So without it a target can be missed, but not met.
    """
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    ours, peer = (
        min((name for name in side if name in medians), key=medians.__getitem__)
        for side in (OURS, PEERS)
    )
    ratio = float(np.median(np.divide(times[peer], times[ours])))
    if not error <= MAX_ERROR:
        verdict = "wrong"
    elif ratio < row.target:
        verdict = "missed"
    else:
        verdict = "met" if medians.keys() >= set(PEERS) else "undecided"
    macs = row.batch_size * int(np.dot(row.sizes[:-1], row.sizes[1:]))
    tflops = f"{2 * macs / medians[ours] / 1e12:.0f}" if row.work == "forward" else "-"
    cells = [f"{medians[name] * 1e6:.1f} us" if name in medians else "-" for name in OURS + PEERS]
    figures = f"{error:.3%}", *cells, tflops, f"{ratio:.2f}x", f"{row.target:g}x"
    print(_LINE.format(*row[:3], *figures, verdict), flush=True)
    return verdict
