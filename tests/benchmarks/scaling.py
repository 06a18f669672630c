"""How inference scales: with the rows, off the tuned shapes, and with threads.

    python tests/benchmarks/scaling.py
    python tests/benchmarks/scaling.py threads  # only the last table

Ratios are ONNX Runtime's time over ours, at float32. The exit status is 1 if ten times the rows
cost more than ten times the time, or a shape is below 0.9x.
"""

import sys
from functools import partial
from itertools import cycle

import numpy as np

import tensortach as tt
from overhead import growth
from tensortach.measure.cpus import usable_cpus
from tensortach.measure.schedule import Plan
from tensortach.models.loading import load_model
from tensortach.racing.candidates import Candidate
from tensortach.racing.race import run_race
from tensortach.results import units
from tensortach.results.measurement import speedup_over
from tensortach.runtimes import RUNTIMES

ODD_SHAPES = ([3, 17, 2], [100, 100, 100, 1], [300, 257, 129, 33], [2000, 10], [513, 700, 700, 5])
ODD_BATCHES = (2, 7, 31, 1000)
ENTRIES = [Candidate(RUNTIMES[name], "float32") for name in ("tensortach", "onnxruntime")]


def race_pair(sizes: list[int], batch: int, threads: int, processes: int) -> tuple[float, float]:
    """Our median time, and the ratio."""
    plan = Plan(processes=processes, min_processes=processes)
    record = run_race(load_model(tt.MLP(sizes)), [batch], threads, ENTRIES, plan)
    ours, peer = record["measurements"]
    if not (ours["latency_s"] and peer["latency_s"]):
        sys.exit(f"{sizes} at batch {batch}: {ours['reason'] or peer['reason']}")
    return ours["latency_s"]["median"], speedup_over(ours, peer)["ratio"]


def rows_scale() -> bool:
    tt.set_num_threads(1)
    mlp = tt.MLP([32, 64, 64, 64, 16])
    x = np.random.default_rng(0).standard_normal((200_000, 32), np.float32)
    y = mlp(x)
    # Ten short calls cover the same memory as one long one, so that neither has the warmer cache.
    tenths = cycle(zip(np.split(x, 10), np.split(y, 10), strict=True))

    def next_tenth() -> None:
        rows, out = next(tenths)
        mlp.forward(rows, out=out)

    return growth("rows", next_tenth, partial(mlp.forward, x, out=y))


def odd_shapes() -> bool:
    print(f"\n{'batch':<20}", *(f"{batch:>7}" for batch in ODD_BATCHES))
    lowest = float("inf")
    for sizes in ODD_SHAPES:
        ratios = [race_pair(sizes, batch, 1, processes=1)[1] for batch in ODD_BATCHES]
        print(f"{'x'.join(map(str, sizes)):<20}", *(f"{r:>6.2f}x" for r in ratios), flush=True)
        lowest = min(lowest, *ratios)
    return lowest >= 0.9


def threads_scale() -> None:
    """Print our time and the ratio at each power of two, and at all the usable CPUs."""
    most = len(usable_cpus())
    counts = sorted({2**power for power in range(most.bit_length())} | {most})
    print(f"\n| {'threads':<26} |", *(f"{count:>16} |" for count in counts))
    for sizes, batch in (
        ([16, 64, 4], 1),
        ([784, 128, 64, 10], 512),
        ([1024, 4096, 1024], 1),
        ([1024, 4096, 1024], 512),
    ):
        results = (race_pair(sizes, batch, count, 2) for count in counts)
        cells = [f"{units.duration(seconds):>8} {ratio:>6.2f}x |" for seconds, ratio in results]
        name = f"{'x'.join(map(str, sizes))}, batch {batch}"
        print(f"| {name:<26} |", *cells, flush=True)


if __name__ == "__main__":
    met = [] if sys.argv[1:] == ["threads"] else [rows_scale(), odd_shapes()]
    threads_scale()
    sys.exit(0 if all(met) else 1)
