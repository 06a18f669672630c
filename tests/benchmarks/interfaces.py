"""Do the four interfaces and `race` agree on one model's latency, and how long is a default sweep?

    python tests/benchmarks/interfaces.py

All run one MLP on our engine, on one thread, in turns. Each figure is a call's mean time, which is
what the interfaces report. The exit status is 1 if a target is missed.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tensortach as tt
from overhead import report
from tensortach import bench
from tensortach.measure.loop import time_calls
from tensortach.results import statistics, units

SIZES, BATCH_SIZE, CALLS, ROUNDS = [784, 256, 128, 10], 64, 500, 7
MAX_SWEEP_S = 5


def views(path: Path) -> dict[str, Callable[[], float]]:
    mlp = tt.MLP(SIZES)
    mlp.to_onnx(path)
    x, _ = bench.make_synthetic_data(BATCH_SIZE, SIZES[0], SIZES[-1])

    def race() -> float:
        record = bench.race(
            mlp, x, batch_sizes=[BATCH_SIZE], runtimes=["tensortach"], precisions=["float32"]
        )
        latency = record["measurements"][0]["latency_s"]
        assert latency is not None
        return latency["mean"]

    def sweep() -> float:
        return BATCH_SIZE * bench.measure_inference_latency_per_sample(mlp, x, runs=CALLS)

    def benchmark() -> float:
        timing = bench.benchmark(mlp, x, CALLS)["timing"][f"batch_size_{BATCH_SIZE}"]
        return float(timing["on_device_inference"]["metrics"]["seconds_per_batch_mean"])

    def over_data() -> float:
        return bench.RuntimeBenchmarkRunner(mlp, BATCH_SIZE, CALLS, 50).run(x).batch_times_mean

    def side_by_side() -> float:
        backends = bench.Benchmark(
            BATCH_SIZE, path, {"x": x}, backends=["TensortachCpu"], repeat=CALLS // 50
        )
        backends.run()
        result = backends.results["TensortachCpu"]
        assert result is not None, backends.failures
        return result[2] / 1000

    return {
        "race": race,
        "the sweep": sweep,
        "benchmark": benchmark,
        "BenchmarkRunner": over_data,
        "Benchmark": side_by_side,
    }


def agreement(folder: Path) -> list[bool]:
    """A view misses when it differs from `race` beyond the noise: its interval leaves out 1."""
    measures = views(folder / "model.onnx")
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(ROUNDS)]
    seconds = {name: [[[found[name]]] for found in rounds] for name in measures}
    own = statistics.spread([found["race"] for found in rounds])
    print(f"race: {units.duration(own.min)} to {units.duration(own.max)} in {ROUNDS} rounds")
    met = []
    for name in list(measures)[1:]:
        # Four comparisons share the 5%.
        ratio = statistics.speedup(seconds["race"], seconds[name], confidence=1 - 0.05 / 4)
        met.append(report(f"{name} over race", units.times(ratio), "1x", statistics.is_tie(ratio)))
    return met


def default_sweep(folder: Path) -> bool:
    command = [sys.executable, "-m", "tensortach", "sweep"]
    run = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
    seconds = max(time_calls(run, (), 2))
    target = f"< {MAX_SWEEP_S} s"
    return report("tensortach sweep", units.duration(seconds), target, seconds < MAX_SWEEP_S)


def main() -> int:
    tt.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        met = [*agreement(Path(scratch)), default_sweep(Path(scratch))]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
