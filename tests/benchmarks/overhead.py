"""What measuring costs: the loop's time for each call, and how time and memory grow with the work.

    python tests/benchmarks/overhead.py

The exit status is 1 if a target is missed.
"""

import statistics
import sys
import tempfile
import timeit
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tensortach as tt
from tensortach.data.dataset import Dataset
from tensortach.data.inputs import InputSpec
from tensortach.data.sources import open_data
from tensortach.measure.loop import BlockOptions, time_calls
from tensortach.results.statistics import is_faster, speedup

MAX_LOOP_NS = 100
MAX_HELD_SHARE = 0.1
WIDTH, BATCH_SIZE, ROUNDS = 256, 64, 9
SPECS = [InputSpec("x", "float32", (WIDTH,))]


def nothing(first: object = None, second: object = None, third: object = None) -> None:
    pass


def report(name: str, figure: str, target: str, is_met: bool) -> bool:
    print(f"{name:<44} {figure:>22}  {target:<12} {'met' if is_met else 'missed'}", flush=True)
    return is_met


def loop_cost(count: int) -> bool:
    """The mean sample of an empty function, less what its call takes in a bare loop."""
    arguments, calls = (0,) * count, BlockOptions.max_calls
    bare = timeit.Timer(f"nothing{arguments}", globals={"nothing": nothing})
    added_ns = 1e9 * statistics.median(
        statistics.fmean(time_calls(nothing, arguments, calls)) - bare.timeit(calls) / calls
        for _ in range(1001)
    )
    name = f"added to a call with {count} arguments"
    return report(name, f"{added_ns:.0f} ns", f"< {MAX_LOOP_NS} ns", added_ns < MAX_LOOP_NS)


def growth(name: str, small: Callable[[], object], large: Callable[[], object]) -> bool:
    """Linear work gives exactly 10, so the target is missed when the whole interval lies above."""
    ten_small, one_large = [], []
    for _ in range(ROUNDS):
        ten_small.append([[sum(time_calls(small, (), 10))]])
        one_large.append([time_calls(large, (), 1)])
    ratio = speedup(ten_small, one_large)
    low, high = (10 * (ratio[end] or 0) for end in ("low", "high"))
    figure = f"{10 * ratio['ratio']:.2f}x ({low:.2f}-{high:.2f})"
    return report(f"ten times the {name}", figure, "<= 10x", not is_faster(ratio))


def one_pass(path: Path) -> None:
    deque(Dataset(open_data(path), SPECS).batches(BATCH_SIZE), maxlen=0)


def write_data(kind: str, rows: int, folder: Path) -> Path:
    values = np.random.default_rng(0).standard_normal((rows, WIDTH), np.float32)
    path = folder / f"{rows}.{kind}"
    if kind == "npy":
        np.save(path, values)
    elif kind == "csv":
        np.savetxt(path, values, "%.4f", ",")
    else:
        path.mkdir()
        for index, row in enumerate(values):
            np.save(path / f"{index}.npy", row)
    return path


def held(path: Path) -> bool:
    """Allocated memory. A mapped file's pages are the system's cache, which it can take back."""
    with tt.MemoryTracker() as tracker:
        one_pass(path)
    share = tracker.report()["parts"]["python"]["peak_bytes"] / path.stat().st_size
    name = f"memory for a pass over {path.stat().st_size >> 20} MiB of .npy"
    return report(name, f"{share:.2%} of it", f"< {MAX_HELD_SHARE:.0%}", share < MAX_HELD_SHARE)


def main() -> int:
    met = [loop_cost(count) for count in range(4)]
    forward = partial(time_calls, tt.MLP([784, 64, 10]).forward, (np.ones((1, 784), np.float32),))
    met.append(growth("iterations", partial(forward, 2_000), partial(forward, 20_000)))
    with tempfile.TemporaryDirectory() as scratch:
        for kind, rows in (("csv", 256), ("folder", 128), ("npy", 12_800)):
            small, large = (write_data(kind, size, Path(scratch)) for size in (rows, 10 * rows))
            met.append(growth(f"data: {kind}", partial(one_pass, small), partial(one_pass, large)))
        met.append(held(large))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
