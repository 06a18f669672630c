"""CPU inference: our engine beside NumPy, PyTorch, ONNX Runtime and OpenVINO, against its targets.

    python tests/benchmarks/inference.py
    python tests/benchmarks/inference.py --shape 16x64x4 --batch-size 1 --peer onnxruntime

A ratio is the fastest peer's time over ours: one thread, from Python, NumPy in and out. The peer
at int8 is ONNX Runtime's dynamic quantization. The exit status is 1 if a target is missed.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import tensortach as tt
from peak import mlp_flops, peak_flops, share_of_peak
from tensortach.measure.cpus import choose_cpus
from tensortach.measure.machine import describe_machine
from tensortach.measure.schedule import Plan
from tensortach.models.loading import load_model
from tensortach.racing.candidates import Candidate
from tensortach.racing.race import run_race
from tensortach.results import units
from tensortach.results.measurement import by_speed, speedup_over
from tensortach.results.record import Measurement
from tensortach.runtimes import RUNTIMES

PEERS = ("numpy", "torch", "onnxruntime", "openvino")
# Set for the wrong CPU, these make OpenBLAS, and so the NumPy peer, slower than it should be.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


class Target(NamedTuple):
    shape: str
    batch_size: int
    precision: str
    ratio: float

    @property
    def sizes(self) -> list[int]:
        return [int(size) for size in self.shape.split("x")]


TARGETS = (
    Target("16x64x4", 1, "float32", 12),
    Target("32x64x64x64x16", 1, "float32", 8),
    Target("784x64x10", 1, "float32", 5),
    Target("784x128x64x10", 1, "float32", 3.5),
    Target("784x128x64x10", 1, "int8", 4),
    Target("784x128x64x10", 32, "float32", 1.15),
    Target("784x128x64x10", 512, "float32", 1.0),
    Target("784x128x64x10", 512, "int8", 1.15),
    Target("32x64x64x64x16", 4096, "float32", 1.25),
    Target("1024x4096x1024", 1, "float32", 1.0),
    Target("1024x4096x1024", 1, "float16", 1.7),
    Target("1024x4096x1024", 1, "int8", 1.0),
    Target("1024x4096x1024", 512, "float32", 1.0),
    Target("1024x4096x1024", 512, "int8", 1.0),
)
LINE = "{:<14} {:>5} {:<7} {:>8} {:>8} {:>8} {:>11} {:>8}  {:<11} {:>18} {:>5} {:>6}  {}"


def entries_for(target: Target, peers: Sequence[str]) -> list[Candidate]:
    """Ours first, then the peers."""
    precision = "int8" if target.precision == "int8" else "float32"
    rivals = [RUNTIMES[name] for name in peers if precision == "float32" or name == "onnxruntime"]
    ours = Candidate(RUNTIMES["tensortach"], target.precision)
    return [ours, *(Candidate(runtime, precision) for runtime in rivals)]


def measure(targets: Sequence[Target], peers: Sequence[str], plan: Plan) -> dict[str, Measurement]:
    """One race for the targets that share a shape and a batch size."""
    mlp = tt.MLP(targets[0].sizes)
    entries = [entry for target in targets for entry in entries_for(target, peers)]
    record = run_race(load_model(mlp), [targets[0].batch_size], 1, entries, plan)
    return {f"{row['runtime']} {row['precision']}": row for row in record["measurements"]}


def report(target: Target, rows: Sequence[Measurement]) -> bool:
    """Print the target's line, given our row and then its peers'; True if it is met."""
    ours, *peers = rows
    medians = {
        row["runtime"]: units.duration(row["latency_s"]["median"])
        for row in rows
        if row["latency_s"]
    }
    fastest, ratio, outcome = "-", "-", "not measured"
    if ours["status"] == "ok" and (ranked := by_speed(peers)):
        speedup = speedup_over(ours, ranked[0])
        fastest, ratio = ranked[0]["runtime"], units.times(speedup)
        outcome = "met" if speedup["ratio"] >= target.ratio else "missed"
    times = [medians.get(name, "-") for name in ("tensortach", *PEERS)]
    flops = mlp_flops(target.sizes, target.batch_size)
    share = share_of_peak(flops, ours["latency_s"]["median"]) if ours["latency_s"] else "-"
    print(LINE.format(*target[:3], *times, fastest, ratio, share, f"{target.ratio:g}x", outcome))
    for row in rows:
        if row["status"] != "ok":
            print(f"  {row['name']} {row['status']}: {row['reason']}")
    sys.stdout.flush()
    return outcome == "met"


def parse_arguments() -> tuple[list[Target], list[str], Plan]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for flag, field in (("--shape", 0), ("--batch-size", 1), ("--precision", 2)):
        choices = list(dict.fromkeys(str(target[field]) for target in TARGETS))
        parser.add_argument(flag, action="append", choices=choices, help="only these rows")
    parser.add_argument("--peer", action="append", choices=PEERS, help="only these peers")
    parser.add_argument("--processes", type=int, default=5, help="for each runtime (default 5)")
    options = parser.parse_args()
    wanted = (options.shape, options.batch_size, options.precision)
    targets = [
        target
        for target in TARGETS
        if all(not only or str(value) in only for value, only in zip(target, wanted, strict=False))
    ]
    if not targets or options.processes < 1:
        parser.error("no row matches, or --processes is below 1")
    plan = Plan(processes=options.processes, min_processes=options.processes, rounds=30)
    return targets, options.peer or list(PEERS), plan


def main() -> int:
    targets, peers, plan = parse_arguments()
    for variable in BLAS_OVERRIDES:
        os.environ.pop(variable, None)
    machine = describe_machine(choose_cpus(1))
    print(f"{machine['cpu']}; backend {machine['backend']}, ISA {machine['isa']}; medians")
    print(f"peak: our share of the measured float32 peak, {peak_flops() / 1e9:.0f} GFLOP/s")
    headings = (
        "shape",
        "batch",
        "",
        "ours",
        *PEERS,
        "fastest",
        "ratio (95%)",
        "peak",
        "target",
        "",
    )
    print(LINE.format(*headings).rstrip())
    met = []
    for _, group in groupby(targets, key=lambda target: target[:2]):
        together = list(group)
        rows = measure(together, peers, plan)
        for target in together:
            met.append(report(target, [rows[entry.name] for entry in entries_for(target, peers)]))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
