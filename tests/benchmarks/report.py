"""How large the page of a record with 100,000 samples is, and how soon it is there.

    python tests/benchmarks/report.py

Each time is that of the whole command, and the median of three. The exit status is 1 if a target
is missed.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from tensortach.measure.loop import time_calls
from tensortach.results import statistics, storage, units
from tensortach.results.measurement import add_timings, new_measurement
from tensortach.results.readers.building import new_run
from tensortach.results.record import FORMAT, Measurement
from tensortach.results.what_to_ship import decide

SAMPLES, MOST_BYTES, MOST_S = 100_000, 5_000_000, 5.0


def rows(names: int, sizes: list[int]) -> list[Measurement]:
    random, made = np.random.default_rng(0), []
    for size in sizes:
        for number in range(names):
            made.append(row := new_measurement(f"row {number}", f"{number // 3}", "float32", size))
            noise = random.lognormal(0, 0.1, (2, 1, SAMPLES // (2 * names * len(sizes))))
            add_timings(row, (1e-6 * size * (number + 1) * noise).tolist())
            row["error"] = {"relative": 1e-5 * number, "top1_agreement": None, "rows": 1}
            row["memory"]["peak_bytes"] = 2**20 * (number + 1)
    return made


def suite(benchmarks: int) -> dict[str, object]:
    return {**new_run(FORMAT, rows(benchmarks, [1]))}


def race(sizes: list[int]) -> dict[str, object]:
    timed = rows(10, sizes)
    verdicts = [decide(size, [r for r in timed if r["batch_size"] == size], None) for size in sizes]
    return {**new_run(FORMAT, timed), "model": {"name": "model"}, "verdicts": verdicts}


def report(name: str, record: dict[str, object]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        source, page = Path(folder, "record.json"), Path(folder, "page.html")
        storage.save(record, source)
        command = [sys.executable, "-m", "tensortach", "report", source, "-o", page]
        seconds = statistics.median(time_calls(partial(subprocess.run, check=True), (command,), 3))
        size = page.stat().st_size
    is_met = seconds < MOST_S and size < MOST_BYTES
    verdict = f"under 5 s and 5 MB: {'met' if is_met else 'missed'}"
    print(f"{name:<28} {units.duration(seconds):>8} {units.size(size):>9}  {verdict}")
    return is_met


def main() -> int:
    met = [
        report("a race at 1 batch size", race([1])),
        report("a race at 10 batch sizes", race([2**power for power in range(10)])),
        report("a suite of 1 benchmark", suite(1)),
        report("a suite of 5,000 benchmarks", suite(5000)),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
