"""How often `tensortach gate` is wrong about a function of 1 ms, on the real clock.

    python tests/benchmarks/gate.py [--unchanged 50] [--slowed 20]

Each gate is the whole command at its defaults, on a small repository. A slowed function does 10%
more of the same work. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from tensortach.base import git
from tensortach.measure.loop import time_calls
from tensortach.results import statistics

CALL_S = 0.001
SLOWDOWN = 1.1
MOST_S = 20

SOURCE = """
def work():
    total = 0
    for _ in range({steps}):
        for number in range(100):
            total ^= number * number
    return total
"""
SUITE = "from project import work\n\ndef bench_work():\n    work()\n"


def steps_in_a_call() -> int:
    """A multiple of ten, so that a tenth more is exact."""
    names: dict[str, Any] = {}
    exec(SOURCE.format(steps=100), names)
    step_s = statistics.median(time_calls(names["work"], (), 500)) / 100
    return 10 * max(1, round(CALL_S / step_s / 10))


def make_repository(root: Path, steps: int) -> None:
    (root / "project.py").write_text(SOURCE.format(steps=steps))
    (root / "bench_project.py").write_text(SUITE)
    identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid")
    for command in (("init",), ("add", "--all"), (*identity, "commit", "-m", "The base")):
        git.run(*command, folder=root, environment={"GIT_CONFIG_GLOBAL": os.devnull})


def gate(root: Path, steps: int) -> tuple[dict[str, Any], float]:
    """The benchmark's change, and the command's seconds."""
    (root / "project.py").write_text(SOURCE.format(steps=steps))
    command = [sys.executable, "-m", "tensortach", "gate", ".", "--base", "HEAD", "--json"]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=root, stdout=subprocess.PIPE)
    seconds = time.perf_counter() - start
    (change,) = json.loads(done.stdout)["benchmarks"]
    if change["low"] is None or done.returncode != (change["verdict"] == "slower"):
        sys.exit(f"the gate went wrong, with exit status {done.returncode}: {change}")
    return change, seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--unchanged", type=int, default=50, metavar="GATES")
    parser.add_argument("--slowed", type=int, default=20, metavar="GATES")
    asked = parser.parse_args()
    kinds = ["unchanged"] * asked.unchanged + ["slowed"] * asked.slowed
    random.Random(0).shuffle(kinds)
    verdicts: dict[str, Counter[str]] = {"unchanged": Counter(), "slowed": Counter()}
    steps, times_s = steps_in_a_call(), []
    with tempfile.TemporaryDirectory() as folder:
        make_repository(Path(folder), steps)
        for kind in kinds:
            change, seconds = gate(Path(folder), round(steps * SLOWDOWN ** (kind == "slowed")))
            verdicts[kind][change["verdict"]] += 1
            times_s.append(seconds)
            print(
                f"{kind:<9} {1000 * change['base_s']:.2f} ms {change['ratio']:.3f}x "
                f"({change['low']:.3f}-{change['high']:.3f}) {change['verdict']:<12} "
                f"{seconds:4.1f} s",
                flush=True,
            )
    for kind, found in verdicts.items():
        print(f"{kind}: {', '.join(f'{n} {verdict}' for verdict, n in found.most_common())}")
    alarms = verdicts["unchanged"]["slower"] + verdicts["unchanged"]["faster"]
    caught = verdicts["slowed"]["slower"]
    times = f"median {statistics.median(times_s):.1f} s, longest {max(times_s):.1f} s"
    targets = {
        f"false alarms: {alarms} of {asked.unchanged}; at most 1 in 50": (
            50 * alarms <= asked.unchanged
        ),
        f"caught: {caught} of {asked.slowed}; at least 19 in 20": 20 * caught >= 19 * asked.slowed,
        f"a gate's time: {times}; under {MOST_S} s": max(times_s) < MOST_S,
    }
    for target, is_met in targets.items():
        print(f"{target}: {'met' if is_met else 'missed'}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
