"""CPU training and the Transformer: tensortach beside its peers, against its targets.

    python tests/benchmarks/training.py
    python tests/benchmarks/training.py --row step --processes 1

A ratio is the fastest peer's time over ours, on one thread. The last row also compares the peak
memory of a step, each in a fresh process. The exit status is 1 if a target is missed.
"""

import argparse
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import training_workloads as workloads
from inference import BLAS_OVERRIDES
from peak import mlp_flops, share_of_peak
from tensortach.measure.cpus import choose_cpus
from tensortach.measure.machine import describe_machine
from tensortach.measure.schedule import Plan, Schedule
from tensortach.measure.task import Task, TaskError
from tensortach.measure.task_timing import time_tasks
from tensortach.results import statistics, units

ONE_THREAD = dict.fromkeys(
    ("TENSORTACH_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)
TORCH = ("torch", "torch-sdpa")


class Row(NamedTuple):
    title: str
    build: Callable[..., workloads.Workload]
    arguments: tuple[Any, ...]
    peers: tuple[str, ...]
    target: float
    tolerance: float  # Relative, between a peer's result and ours.
    flops: int  # Of the matrix products.


def transformer_flops() -> int:
    sizes, (batch, length) = workloads.SIZES, workloads.TOKENS
    block = 4 * sizes["dim"] + 2 * sizes["ffn_dim"] + 2 * length
    per_token = sizes["dim"] * (sizes["num_layers"] * block + sizes["vocab_size"])
    return int(2 * batch * length * per_token)


def all_rows(onnx_path: Path) -> dict[str, Row]:
    def epoch(sizes: list[int], target: float) -> Row:
        title = f"SGD epoch, {'x'.join(map(str, sizes))}, {workloads.ROWS} rows"
        # The first layer's input needs no gradient.
        flops = 3 * mlp_flops(sizes, workloads.ROWS) - mlp_flops(sizes[:2], workloads.ROWS)
        # The tolerance is wide because each shuffles in its own way.
        return Row(title, workloads.epoch, (sizes,), ("sklearn", "torch"), target, 0.05, flops)

    peers, flops = (*TORCH, "onnxruntime", "openvino"), transformer_flops()
    return {
        "small-epoch": epoch([16, 64, 4], 25),
        "large-epoch": epoch([784, 128, 64, 10], 4),
        "forward": Row(
            "Transformer, forward", workloads.forward, (onnx_path,), peers, 1.1, 1e-4, flops
        ),
        "step": Row("Transformer, AdamW step", workloads.step, (), TORCH, 1.1, 1e-4, 3 * flops),
    }


def disagreements(tolerance: float, inspections: Mapping[int, Any]) -> dict[int, TaskError]:
    if 0 not in inspections:
        return {}
    ours = np.asarray(inspections[0][0])
    errors = {
        index: np.linalg.norm(np.asarray(result) - ours) / np.linalg.norm(ours)
        for index, (result, _) in inspections.items()
    }
    return {
        index: TaskError("failed", f"its result differs from ours by {error:.2g}, relative")
        for index, error in errors.items()
        if not error <= tolerance
    }


def run_row(row: Row, schedule: Schedule) -> bool:
    """Print the row's figures; True if every peer ran and the targets are met."""
    names = ("tensortach", *row.peers)
    tasks = [Task(row.build, (name, *row.arguments), ONE_THREAD, 180) for name in names]
    outcomes = dict(
        zip(names, time_tasks(schedule, tasks, partial(disagreements, row.tolerance)), strict=True)
    )
    print(f"\n{row.title}")
    medians, peaks = {}, {}
    for name, outcome in outcomes.items():
        if outcome.status != "ok":
            print(f"  {name:<12} {outcome.status}: {outcome.reason}")
            continue
        samples = [sample for process in outcome.blocks for block in process for sample in block]
        medians[name], peaks[name] = statistics.latency(samples)["median"], outcome.inspection[1]
        memory = f"   peak {peaks[name] / 2**20:.1f} MiB" if peaks[name] else ""
        print(f"  {name:<12} {units.duration(medians[name]):>8}{memory}")
    if len(medians) < len(names):
        return False
    print(f"  {share_of_peak(row.flops, medians['tensortach'])} of the measured peak")
    fastest = min(row.peers, key=medians.__getitem__)
    speedup = statistics.speedup(outcomes["tensortach"].blocks, outcomes[fastest].blocks)
    claims = {
        f"{units.times(speedup)} over {fastest}, target {row.target:g}x": speedup["ratio"]
        >= row.target
    }
    if peaks["tensortach"]:
        leanest = min(row.peers, key=peaks.__getitem__)
        share = peaks["tensortach"] / peaks[leanest]
        claims[f"{share:.2f} of the peak memory of {leanest}, target at most 1"] = share <= 1
    for claim, is_met in claims.items():
        print(f"  {claim}: {'met' if is_met else 'missed'}", flush=True)
    return all(claims.values())


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--row", action="append", choices=all_rows(Path()), help="only these rows")
    parser.add_argument("--processes", type=int, default=4, help="for each runtime (default 4)")
    options = parser.parse_args()
    if options.processes < 1:
        parser.error("--processes is below 1")
    for variable in BLAS_OVERRIDES:
        os.environ.pop(variable, None)
    # PyTorch's twin of our Transformer is the one that the tests compare with.
    sys.path.append(str(Path(__file__).resolve().parents[1] / "python/support"))
    plan = Plan(
        processes=options.processes, min_processes=options.processes, rounds=20, min_rounds=10
    )
    schedule = Schedule(plan, choose_cpus(1))
    machine = describe_machine(schedule.cpus)
    print(f"{machine['cpu']}; backend {machine['backend']}, ISA {machine['isa']}; medians")
    with tempfile.TemporaryDirectory() as folder:
        onnx_path = Path(folder, "transformer.onnx")
        rows = all_rows(onnx_path)
        chosen = options.row or list(rows)
        if "forward" in chosen:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                workloads.export_transformer(onnx_path)
        met = [run_row(rows[name], schedule) for name in chosen]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
