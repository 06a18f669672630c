"""What `import tensortach` adds to NumPy's import, and how soon `tensortach --help` answers.

    python tests/benchmarks/startup.py

Each is a whole new process, timed in turn with the others. The exit status is 1 if a target is
missed.
"""

import os
import subprocess
import sys
from functools import partial

import numpy as np

from tensortach.measure.loop import time_calls
from tensortach.results import statistics, units

ROUNDS = 21
COMMANDS = (["-c", "import numpy"], ["-c", "import tensortach"], ["-m", "tensortach", "--help"])


def seconds_of(arguments: list[str]) -> float:
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    return time_calls(run, ([sys.executable, *arguments],), 1)[0]


def report(name: str, samples_s: list[float], target_s: float) -> bool:
    median = statistics.latency(samples_s)["median"]
    verdict = "met" if median < target_s else "missed"
    print(f"{name:<32} {units.duration(median):>8}  under {units.duration(target_s)}: {verdict}")
    return median < target_s


def main() -> int:
    # The first round fills the file cache, and writes the bytecode that pip would have written.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    rounds = [[seconds_of(command) for command in COMMANDS] for _ in range(1 + ROUNDS)][1:]
    numpy_alone, with_ours, helping = np.transpose(rounds)
    met = [
        report("import tensortach, beyond NumPy", list(with_ours - numpy_alone), 0.05),
        report("tensortach --help", list(helping), 0.5),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
