"""`profile`: a model's time by operator, from a runtime's own profiler."""

import dataclasses
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tensortach.base.errors import InputError, UserError
from tensortach.data.inputs import check_batch_fits
from tensortach.measure.cpus import choose_cpus
from tensortach.measure.machine import describe_git, describe_machine, timestamp
from tensortach.measure.schedule import Plan, Schedule
from tensortach.measure.task import Task
from tensortach.measure.task_timing import time_tasks
from tensortach.mlp import MLP
from tensortach.models.loading import load_model
from tensortach.models.macs import Count
from tensortach.models.model import Model
from tensortach.racing.arguments import checked_batch_sizes, checked_device, checked_threads
from tensortach.racing.candidates import NATIVE_RUNTIME, Candidate, choose_candidates
from tensortach.racing.model_converter import ModelConverter
from tensortach.racing.output_check import refuse_unusable
from tensortach.racing.peak import measure_peak
from tensortach.racing.record import add_cost, describe_model, input_notes, measurement_of
from tensortach.racing.workload import profile_of
from tensortach.results import units
from tensortach.results.record import PROFILE_FORMAT, PROFILE_VERSION, Operator, Profile
from tensortach.runtimes.adapter import OperatorTime

_PLAN = Plan(processes=1, min_processes=1)
_PROFILED_S, _FEWEST_CALLS, _MOST_CALLS = 1.0, 3, 200
_NOTABLE_GAP = 0.25


def profile_operators(
    model: Model,
    runtime: str | None = None,
    precision: str = "float32",
    batch_size: int | None = None,
    threads: int = 1,
    device: str = "cpu",
) -> Profile:
    """Times the plain call first, since a profiler slows the model, and then profiles it."""
    (size,) = checked_batch_sizes(model.batch_size if batch_size is None else batch_size)
    threads, device = checked_threads(threads), checked_device(device)
    (candidate,) = choose_candidates([runtime or NATIVE_RUNTIME[model.native_format]], [precision])
    check_batch_fits(model.rows, size)
    cpus, created = choose_cpus(threads), timestamp()
    with tempfile.TemporaryDirectory(prefix="tensortach-") as scratch:
        converter = ModelConverter(model, size, threads, device, Path(scratch))
        spec = converter.spec(candidate)
        tasks = [
            converter.task(spec),
            *_empty_call(candidate, threads, device, Path(scratch) / "empty"),
        ]
        outcome, *empty = time_tasks(Schedule(_PLAN, cpus), tasks, refuse_unusable)
        row = measurement_of(candidate, outcome, size, device)
        if row["latency_s"] is None:
            cause = f"{candidate.name} cannot run {model.name}: {row['reason']}"
            hints = [note for note in input_notes(model) if "--shape" in note]
            raise InputError(" ".join([f"{cause.rstrip('.')}.", *hints]) if hints else cause)
        row["in_process"], call_s = tasks[0].in_process, row["latency_s"]["median"]
        row["unmeasured"] |= dict.fromkeys(("speedup", "error"), "a profile has no reference")
        calls = max(_FEWEST_CALLS, min(_MOST_CALLS, int(_PROFILED_S / call_s)))
        timings = (
            profile_of(spec, calls)
            if row["in_process"]
            else converter.isolate(profile_of, spec, calls)
        )
        count = add_cost([row], converter)
    operators = _by_kind(timings, calls, _macs_by_kind(timings, count))
    total_s = sum(operator["seconds"] for operator in operators)
    overheads = [measurement_of(candidate, found, 1, device)["latency_s"] for found in empty]
    overhead_s = next((latency["median"] for latency in overheads if latency), None)
    notes = input_notes(model)
    if overhead_s is None:
        notes.append("The call overhead is not measured: this runtime did not run an empty model.")
    peak = None
    if device != "cpu":
        notes.append("A GPU's peak is not measured.")
    else:
        try:
            peak = measure_peak(threads, cpus)
        except InputError as error:
            notes.append(f"There is no share of the peak, since {error}.")
    if peak and (above := _above_the_peak(operators, (row["cost"]["flops"] or 0) / call_s, peak)):
        notes.append(
            f"The rate of {' and '.join(above)} is above the measured float32 peak. FLOPs are "
            "those of the model as written, and a runtime may fold them away, fuse them into "
            "another operator, save some by Winograd's method or use narrower types."
        )
    if not total_s:
        notes.append("No operator is long enough for this profiler to see: raise --batch-size.")
    elif abs(total_s + (overhead_s or 0) - call_s) > _NOTABLE_GAP * call_s:
        notes.append(
            f"The operators sum to {units.duration(total_s)} under the profiler, which has a cost "
            "and a resolution of its own, and misses what happens between them: trust the shares "
            "more than the times, unless the machine is busy."
        )
    return {
        "format": PROFILE_FORMAT,
        "version": PROFILE_VERSION,
        "created": created,
        "machine": describe_machine(cpus, device),
        "git": describe_git(),
        "model": describe_model(model),
        "measurement": row,
        "operators": operators,
        "operators_s": total_s,
        "call_overhead_s": overhead_s,
        "peak_flops_per_s": peak,
        "notes": notes,
    }


def _above_the_peak(operators: Sequence[Operator], call_rate: float, peak: float) -> list[str]:
    """Names the kinds of operator whose rate is above the peak, or else how many of their nodes."""
    above = []
    for operator in operators:
        seconds, part_flops = operator["parts"], operator["part_flops"]
        if (operator["flops_per_s"] or 0) > peak:
            above.append(operator["name"])
        elif count := sum(flops > peak * seconds[part] > 0 for part, flops in part_flops.items()):
            above.append(f"{count} of the {operator['name']} nodes")
    return [*above, "the whole call"] if call_rate > peak else above


def _empty_call(candidate: Candidate, threads: int, device: str, scratch: Path) -> list[Task]:
    """Returns a task for a model of one weight, whose time is all call overhead."""
    scratch.mkdir()
    empty = load_model(MLP([1, 1], ["identity"]))
    converter = ModelConverter(empty, 1, threads, device, scratch)
    try:
        return [converter.task(converter.spec(dataclasses.replace(candidate, precision="float32")))]
    except UserError:
        return []


def _macs_by_kind(timings: Sequence[OperatorTime], count: Count | None) -> Counter[str]:
    """Assigns the model's MACs to the kinds of operator that ran, where that can be known."""
    if count is None or any(timing.hides_products for timing in timings):
        return Counter()
    macs, kinds = Counter(count.macs_by_operator), {timing.kind for timing in timings}
    for kind in ("Attention", "Recurrent"):
        if kind not in kinds:  # The runtime runs these as plain matrix products.
            macs["MatMul"] += macs.pop(kind, 0)
        elif not macs[kind] and not count.uncounted:  # The count has them among the plain ones.
            del macs["MatMul"]
    return macs


def _by_kind(timings: Sequence[OperatorTime], calls: int, macs: Counter[str]) -> list[Operator]:
    kinds: dict[str, list[OperatorTime]] = {}
    for timing in timings:
        kinds.setdefault(timing.kind, []).append(timing)
    total_s = sum(timing.seconds for timing in timings)
    operators: list[Operator] = []
    for kind, members in kinds.items():
        parts: dict[str, float] = {}
        part_flops: Counter[str] = Counter()
        part_bytes: Counter[str] = Counter()
        for timing in members:
            part_bytes[timing.name] += timing.bytes_moved // calls
            part_flops[timing.name] += timing.flops // calls
            parts[timing.name] = parts.get(timing.name, 0) + timing.seconds / calls
        # Our engine counts its own work, and may class a product otherwise than the model does.
        counted = part_flops.total() if +part_bytes else 2 * macs[kind]
        seconds, flops = sum(parts.values()), counted or None
        operators.append(
            {
                "name": kind,
                "count": round(sum(timing.runs for timing in members) / calls, 6),
                "seconds": seconds,
                "share": min(1, seconds * calls / total_s) if total_s else 0,
                "flops": flops,
                "flops_per_s": flops / seconds if flops and seconds else None,
                "parts": dict(sorted(parts.items(), key=lambda part: -part[1])),
                "part_flops": dict(+part_flops),
                "part_bytes": dict(+part_bytes),
            }
        )
    return sorted(operators, key=lambda operator: -operator["seconds"])
