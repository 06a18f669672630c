"""Time by operator, from a runtime's own profiler."""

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
from tensortach.models.loading import Subject, load_subject
from tensortach.racing import candidates as lineup
from tensortach.racing.arguments import checked_batch_sizes, checked_device, checked_threads
from tensortach.racing.candidates import Entry
from tensortach.racing.model_converter import Workshop
from tensortach.racing.notes import describe_model, input_notes
from tensortach.racing.output_check import refuse_unusable
from tensortach.racing.peak import measure_peak
from tensortach.racing.timing import add_cost, measurement_of
from tensortach.results import units
from tensortach.results.record import PROFILE_FORMAT, PROFILE_VERSION, Operator, Profile
from tensortach.runtimes.adapter import Timing
from tensortach.runtimes.entrant import profile_of

_PLAN = Plan(processes=1, min_processes=1)
_PROFILED_S, _FEWEST_CALLS, _MOST_CALLS = 1.0, 3, 200
_NOTABLE_GAP = 0.25


def profile_operators(
    subject: Subject,
    runtime: str | None = None,
    precision: str = "float32",
    batch_size: int | None = None,
    threads: int = 1,
    device: str = "cpu",
) -> Profile:
    """The plain call is timed first, since a profiler slows what it watches."""
    model = subject.model
    (size,) = checked_batch_sizes(subject.batch_size if batch_size is None else batch_size)
    threads, device = checked_threads(threads), checked_device(device)
    (entry,) = lineup.choose_entries([runtime or lineup.OWN_RUNTIME[model.own_form]], [precision])
    check_batch_fits(subject.rows, size)
    cpus, created = choose_cpus(threads), timestamp()
    with tempfile.TemporaryDirectory(prefix="tensortach-") as scratch:
        workshop = Workshop(model, subject.rows, size, threads, device, Path(scratch))
        kit = workshop.kit(entry)
        tasks = [workshop.task(kit), *_empty_call(entry, threads, device, Path(scratch) / "empty")]
        outcome, *empty = time_tasks(Schedule(_PLAN, cpus), tasks, refuse_unusable)
        row = measurement_of(entry, outcome, size, device)
        if row["latency_s"] is None:
            raise InputError(f"{entry.name} cannot run {model.name}: {row['reason']}")
        row["in_process"], call_s = tasks[0].in_process, row["latency_s"]["median"]
        row["unmeasured"] |= dict.fromkeys(("speedup", "error"), "a profile has no reference")
        calls = max(_FEWEST_CALLS, min(_MOST_CALLS, int(_PROFILED_S / call_s)))
        timings = (
            profile_of(kit, calls)
            if row["in_process"]
            else workshop.isolate(profile_of, kit, calls)
        )
        count = add_cost([row], workshop)
    operators = _by_kind(timings, calls, (count and count.macs_by_operator) or Counter())
    total_s = sum(operator["seconds"] for operator in operators)
    overheads = [measurement_of(entry, found, 1, device)["latency_s"] for found in empty]
    overhead_s = next((latency["median"] for latency in overheads if latency), None)
    notes = input_notes(subject)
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
    if not total_s:
        notes.append("No operator is long enough for this profiler to see: raise --batch-size.")
    elif abs(total_s + (overhead_s or 0) - call_s) > _NOTABLE_GAP * call_s:
        notes.append(
            f"The operators sum to {units.duration(total_s)} under the profiler, which has a cost "
            "and a resolution of its own, and misses what happens between them: trust the shares "
            "more than the times."
        )
    return {
        "format": PROFILE_FORMAT,
        "version": PROFILE_VERSION,
        "created": created,
        "machine": describe_machine(cpus, device),
        "git": describe_git(),
        "model": describe_model(subject),
        "measurement": row,
        "operators": operators,
        "operators_s": total_s,
        "call_overhead_s": overhead_s,
        "peak_flops_per_s": peak,
        "notes": notes,
    }


def _empty_call(entry: Entry, threads: int, device: str, scratch: Path) -> list[Task]:
    """A model of one weight, whose time is all overhead."""
    scratch.mkdir()
    empty = load_subject(MLP([1, 1], ["identity"]))
    workshop = Workshop(empty.model, empty.rows, 1, threads, device, scratch)
    try:
        return [workshop.task(workshop.kit(dataclasses.replace(entry, precision="float32")))]
    except UserError:
        return []


def _by_kind(timings: Sequence[Timing], calls: int, macs: Counter[str]) -> list[Operator]:
    kinds: dict[str, list[Timing]] = {}
    for timing in timings:
        kinds.setdefault(timing.kind, []).append(timing)
    macs = macs.copy()
    # A runtime that does not fuse attention runs its products as any others.
    for kind in ("Attention", "Recurrent"):
        if kind not in kinds:
            macs["MatMul"] += macs.pop(kind, 0)
    total_s = sum(timing.seconds for timing in timings)
    operators: list[Operator] = []
    for kind, members in kinds.items():
        parts: dict[str, float] = {}
        part_flops: Counter[str] = Counter()
        for timing in members:
            part_flops[timing.name] += timing.flops // calls
            parts[timing.name] = parts.get(timing.name, 0) + timing.seconds / calls
        seconds, flops = sum(parts.values()), 2 * macs[kind] or None
        operators.append(
            {
                "name": kind,
                "count": round(sum(timing.runs for timing in members) / calls, 6),
                "seconds": seconds,
                "share": seconds * calls / total_s if total_s else 0,
                "flops": flops,
                "flops_per_s": flops / seconds if flops and seconds else None,
                "parts": dict(sorted(parts.items(), key=lambda part: -part[1])),
                "part_flops": dict(+part_flops),
            }
        )
    return sorted(operators, key=lambda operator: -operator["seconds"])
