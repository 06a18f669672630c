"""`profile`: a model's time by operator and by node, from a runtime's own profiler."""

import dataclasses
import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tensortach.base.errors import InputError, UserError
from tensortach.data.inputs import check_batch_fits
from tensortach.measure.cpus import choose_cpus
from tensortach.measure.machine import describe_git, describe_machine, timestamp
from tensortach.measure.schedule import Outcome, Plan, Schedule
from tensortach.measure.task import Task
from tensortach.measure.task_timing import time_tasks
from tensortach.mlp import MLP
from tensortach.models.loading import load_model
from tensortach.models.model import Model
from tensortach.models.onnx_rewrite import call_here
from tensortach.racing.arguments import checked_batch_sizes, checked_device, checked_threads
from tensortach.racing.candidates import NATIVE_RUNTIME, Candidate, choose_candidates
from tensortach.racing.model_converter import ModelConverter
from tensortach.racing.node_totals import by_kind, by_layer, node_rows
from tensortach.racing.output_check import refuse_unusable
from tensortach.racing.peak import measure_bandwidth, measure_peak
from tensortach.racing.record import add_cost, describe_model, input_notes, measurement_of
from tensortach.racing.source_names import NamedNode, named_by_order, named_by_source
from tensortach.racing.workload import profile_of
from tensortach.results import units
from tensortach.results.record import PROFILE_FORMAT, PROFILE_VERSION, Measurement, Profile
from tensortach.runtimes.operators import OperatorTime

_PLAN = Plan(processes=1, min_processes=1)
_PROFILED_S, _FEWEST_CALLS, _MOST_CALLS = 1.0, 3, 200
_NOTABLE_GAP = 0.25


class Subject(NamedTuple):
    """What to profile. Without a `runtime`, the model runs on its own."""

    model: Model
    runtime: str | None = None
    precision: str = "float32"


def profile_operators(
    model: Model,
    runtime: str | None = None,
    precision: str = "float32",
    batch_size: int | None = None,
    threads: int = 1,
    device: str = "cpu",
) -> Profile:
    (profile,) = profile_each([Subject(model, runtime, precision)], batch_size, threads, device)
    return profile


def profile_each(
    subjects: Sequence[Subject],
    batch_size: int | None = None,
    threads: int = 1,
    device: str = "cpu",
) -> list[Profile]:
    """Times the plain calls first, in turns, since a profiler slows a model. Then profiles each."""
    (size,) = checked_batch_sizes(
        subjects[0].model.batch_size if batch_size is None else batch_size
    )
    threads, device = checked_threads(threads), checked_device(device)
    cpus = choose_cpus(threads)
    with tempfile.TemporaryDirectory(prefix="tensortach-") as scratch:
        converters: dict[Model, ModelConverter] = {}
        jobs = []
        for number, (model, runtime, precision) in enumerate(subjects):
            name = runtime or NATIVE_RUNTIME[model.native_format]
            (candidate,) = choose_candidates([name], [precision])
            check_batch_fits(model.rows, size)
            (folder := Path(scratch, str(number))).mkdir()
            if model not in converters:
                converters[model] = ModelConverter(model, size, threads, device, folder)
            jobs.append(_Job(candidate, converters[model], cpus, folder))
        tasks = [task for job in jobs for task in job.tasks]
        outcomes = iter(time_tasks(Schedule(_PLAN, cpus), tasks, refuse_unusable))
        return [job.profile([next(outcomes) for _ in job.tasks]) for job in jobs]


class _Job:
    """Profiles one model on one candidate. `tasks` time its plain call, and an empty one."""

    def __init__(
        self, candidate: Candidate, converter: ModelConverter, cpus: list[int] | None, scratch: Path
    ) -> None:
        self._candidate, self._converter, self._model = candidate, converter, converter.model
        self._threads, self._cpus, self._device = converter.threads, cpus, converter.device
        self._created, self._spec = timestamp(), converter.spec(candidate)
        empty = _empty_call(candidate, self._threads, self._device, scratch / "empty")
        self.tasks = [converter.task(self._spec), *empty]

    def profile(self, outcomes: Sequence[Outcome]) -> Profile:
        row, call_s = self._measurement(outcomes[0])
        calls = max(_FEWEST_CALLS, min(_MOST_CALLS, int(_PROFILED_S / call_s)))
        run = call_here if row["in_process"] else self._converter.isolate
        found = run(profile_of, self._spec, calls)
        add_cost([row], self._converter)
        own_notes: list[str] = []
        named = self._named(found, own_notes)
        timings = [node.timing for node in named]
        peak, bandwidth = self._limits(sum(timing.bytes_moved for timing in timings), own_notes)
        empty = [measurement_of(self._candidate, o, 1, self._device) for o in outcomes[1:]]
        overhead = empty[0]["latency_s"] if empty else None
        profile: Profile = {
            "format": PROFILE_FORMAT,
            "version": PROFILE_VERSION,
            "created": self._created,
            "machine": describe_machine(self._cpus, self._device),
            "git": describe_git(),
            "model": describe_model(self._model),
            "measurement": row,
            "operators": by_kind(timings),
            "operators_s": sum(timing.seconds for timing in timings),
            "call_overhead_s": overhead["median"] if overhead else None,
            "peak_flops_per_s": peak,
            "bandwidth_bytes_per_s": bandwidth,
            "nodes": node_rows(named, peak, bandwidth),
            "layers": by_layer(named),
            "notes": [*input_notes(self._model), *own_notes],
        }
        profile["notes"] += _notes_on_figures(profile, call_s)
        return profile

    def _measurement(self, outcome: Outcome) -> tuple[Measurement, float]:
        """Returns the plain call's measurement, and its median."""
        row = measurement_of(self._candidate, outcome, self._converter.batch_size, self._device)
        if row["latency_s"] is None:
            cause = f"{self._candidate.name} cannot run {self._model.name}: {row['reason']}"
            hints = [note for note in input_notes(self._model) if "--shape" in note]
            raise InputError(" ".join([f"{cause.rstrip('.')}.", *hints]) if hints else cause)
        row["in_process"] = self.tasks[0].in_process
        row["unmeasured"] |= dict.fromkeys(("speedup", "error"), "a profile has no reference")
        return row, row["latency_s"]["median"]

    def _named(self, timings: Sequence[OperatorTime], notes: list[str]) -> list[NamedNode]:
        """Gives the nodes the names that they have in the ONNX file which the runtime got."""
        native = self._model.native_format
        given = self._candidate.runtime.format_for(native)
        if given not in ("onnx", "engine") and (given == native or native != "onnx"):
            return named_by_order(timings)
        try:
            # Our export wraps a PyTorch module, as its attribute `model`.
            source = self._converter.source_nodes("model." if native == "torch" else "")
        except UserError as error:
            notes.append(
                f"Nodes have the runtime's names, since the source's are unknown: {error}."
            )
            return named_by_order(timings)
        return named_by_source(timings, source)

    def _limits(self, bytes_moved: int, notes: list[str]) -> tuple[float | None, float | None]:
        """Returns the machine's peak in FLOP/s, and its bandwidth for that much traffic."""
        if self._device != "cpu":
            notes.append("A GPU's peak and bandwidth are not measured, so no node has a bound.")
            return None, None
        try:
            peak = measure_peak(self._threads, self._cpus)
            return peak, measure_bandwidth(self._threads, self._cpus, bytes_moved)
        except InputError as error:
            notes.append(f"There is no share of the peak, and no bound, since {error}.")
            return None, None


def _notes_on_figures(profile: Profile, call_s: float) -> Iterator[str]:
    total_s, overhead_s = profile["operators_s"], profile["call_overhead_s"]
    if overhead_s is None:
        yield "The call overhead is not measured: this runtime did not run an empty model."
    if above := _above_the_peak(profile, call_s):
        yield (
            f"The rate of {' and '.join(above)} is above the measured float32 peak. FLOPs are "
            "those of the model as written, and a runtime may fold them away, fuse them into "
            "another operator, save some by Winograd's method or use narrower types."
        )
    if not total_s:
        yield "No operator is long enough for this profiler to see: raise --batch-size."
    elif abs(total_s + (overhead_s or 0) - call_s) > _NOTABLE_GAP * call_s:
        yield (
            f"The operators sum to {units.duration(total_s)} under the profiler, which has a cost "
            "and a resolution of its own, and misses what happens between them: trust the shares "
            "more than the times, unless the machine is busy."
        )


def _above_the_peak(profile: Profile, call_s: float) -> list[str]:
    """Names the kinds of operator whose rate is above the peak, or else how many of their nodes."""
    peak, above = profile["peak_flops_per_s"] or math.inf, []
    fast = Counter(
        n["kind"] for n in profile["nodes"] if (n["flops"] or 0) > peak * n["seconds"] > 0
    )
    for operator in profile["operators"]:
        if (operator["flops_per_s"] or 0) > peak:
            above.append(operator["name"])
        elif count := fast[operator["name"]]:
            above.append(f"{count} of the {operator['name']} nodes")
    call_rate = (profile["measurement"]["cost"]["flops"] or 0) / call_s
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
