"""`benchmark(model, sample)` measures one model as it is, at batch 1 and at the sample's batch."""

import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensortach.base.checks import whole_number
from tensortach.base.errors import InputError
from tensortach.compat.in_process import located, open_session, rows_for
from tensortach.compat.pytorch_benchmark import formatting
from tensortach.compat.pytorch_benchmark.costs import count_as_given, gpu_bytes_around
from tensortach.graph.graph import Graph
from tensortach.measure import metrics
from tensortach.measure.loop import time_calls
from tensortach.models.eager import leaves
from tensortach.models.loading import load_model
from tensortach.models.macs import Count
from tensortach.models.model import Model
from tensortach.models.onnx_count import Shape
from tensortach.models.samples import copied, first_row, leading_sizes, to_device, warn_of_copies
from tensortach.racing.arguments import checked_device
from tensortach.racing.candidates import NATIVE_RUNTIME
from tensortach.racing.count import count_here
from tensortach.results import statistics
from tensortach.runtimes.adapter import Call, Session, Setup
from tensortach.runtimes.as_given import AsGivenSession, Transfer, device_of, kind_of

_log = logging.getLogger("tensortach.bench").info
_STAGES = {"to_gpu": "cpu_to_gpu", "compute": "on_device_inference", "to_cpu": "gpu_to_cpu"}
_MOMENTS = ("pre", "max", "post")
_JOULES_IN_A_KWH = 3.6e6


@dataclass(frozen=True)
class _Loaded:
    """The model, loaded for one batch size. `model` and `sample` are what a `warm_up_fn` gets."""

    model: Any
    sample: Any
    session: Session
    call: Call
    count: Callable[[], Count]


def benchmark(
    model: Any,
    sample: Any,
    num_runs: int = 100,
    print_details: bool = False,
    get_device_fn: Callable[[Any], Any] = device_of,
    transfer_to_device_fn: Transfer = to_device,
    sample_with_batch_size1: Any = None,
    batch_size: int | None = None,
    print_fn: Callable[[str], object] = _log,
    warm_up_fn: Callable[..., object] | None = None,
) -> dict[str, Any]:
    """Measure a model's parameters, FLOPs, latency, memory and energy, and return a plain dict.

    `model` is a PyTorch or tensortach model, any callable, or an ONNX file. `sample` is a batch:
    an array, or tuples and dicts of them. `flops` is the multiply-accumulates of one sample;
    `cost["flops"]` is twice that. Each part of the result also goes to `print_fn`, which logs it.
    """
    num_runs, model = whole_number("num_runs", num_runs), located(model)
    samples = _by_batch_size(sample, sample_with_batch_size1, batch_size)
    device = get_device_fn(model)
    if print_details and print_fn is _log:
        print_fn = print
    results: dict[str, Any] = {}

    def add(**parts: Any) -> None:
        results.update(parts)
        print_fn(json.dumps(parts, indent=2, ensure_ascii=False))

    with _prepared(model, samples, device, transfer_to_device_fn) as sizes:
        add(machine_info=formatting.machine_info(), device=kind_of(device))
        work = sizes[1].count()
        cost = {key: getattr(work, key) for key in ("params", "macs", "flops", "uncounted")}
        add(params=work.params, flops=work.macs, cost=cost)
        if print_details:
            print_fn(json.dumps({"macs_by_operator": work.macs_by_operator}, indent=2))
        timing, memory, energy = {}, {}, {}
        for size, loaded in sizes.items():
            key, warm_ups = f"batch_size_{size}", max(1, num_runs // 10)
            with loaded.session.running():
                if warm_up_fn is None:
                    time_calls(*loaded.call, warm_ups)
                else:
                    given = loaded.model, loaded.sample, device, transfer_to_device_fn
                    warm_up_fn(*given, num_runs=warm_ups, batch_size=size)
                timing[key], call_s = _timing(loaded, num_runs)
                energy[key] = _energy(loaded.call, call_s, kind_of(device))
                memory[key] = _memory(loaded, device)
    largest = memory[f"batch_size_{max(sizes)}"]
    add(**{f"{when}_inference_memory": largest[f"{when}_inference_bytes"] for when in _MOMENTS})
    add(timing=timing, memory=memory, energy=energy)
    return results


def _by_batch_size(sample: Any, single: Any, batch_size: int | None) -> dict[int, Any]:
    if sample is None:
        raise InputError("sample is None: give a batch that the model takes")
    if batch_size is None:
        if not (sizes := leading_sizes(sample)):
            raise InputError("sample has no batch axis: give batch_size")
        if (batch_size := sizes[0]) == 0:
            raise InputError("sample is empty: give a batch of at least one row")
    batch_size = whole_number("batch_size", batch_size)
    if single is not None:
        _check_pair(_shapes(single), _shapes(sample), batch_size)
    elif batch_size == 1:
        _check_single(_shapes(sample))
    else:
        single = first_row(sample, batch_size)
        if leading_sizes(single) == leading_sizes(sample):
            raise InputError(
                f"batch_size is {batch_size}, but no array of sample has that many rows: "
                "give sample_with_batch_size1"
            )
    return {1: single, batch_size: sample}


def _check_single(shapes: list[Shape]) -> None:
    """Refuses a sample of several rows. A vector passes, as does a 1 on any axis."""
    if any(len(shape) > 1 for shape in shapes) and not any(1 in shape for shape in shapes):
        raise InputError(
            f"batch_size is 1, but sample has the shapes {shapes}: leave batch_size out or, if "
            "that is one sample with no batch axis, give it as sample_with_batch_size1 too"
        )


def _check_pair(single: list[Shape], batch: list[Shape], batch_size: int) -> None:
    """Checks `batch_size` against the axes that grow from 1. Packed batches have no such axis."""
    if batch_size > 1 and single and single == batch:
        raise InputError(
            f"sample_with_batch_size1 has the shapes {single}, as the batch of {batch_size} has"
        )
    if len(single) != len(batch):
        return
    rows: list[int] = []
    for one, many in zip(single, batch, strict=True):
        if len(one) == len(many):
            rows += [size for start, size in zip(one, many, strict=True) if start == 1 != size]
        elif one == many[1:]:
            rows.append(many[0])
    if rows and batch_size not in rows:
        raise InputError(
            f"the batch size is taken to be {batch_size}, but sample has {rows[0]} rows where "
            f"sample_with_batch_size1 has one: give batch_size={rows[0]}"
        )


def _shapes(sample: Any) -> list[Shape]:
    return [tuple(leaf.shape) for leaf in leaves(sample) if len(getattr(leaf, "shape", ()))]


@contextmanager
def _prepared(
    model: Any, samples: dict[int, Any], device: Any, transfer: Transfer
) -> Iterator[dict[int, _Loaded]]:
    """Loads the model for each batch size, and tries every sample before any is timed."""
    with ExitStack() as stack:
        if isinstance(model, str | os.PathLike | Graph) or not callable(model):
            try:
                source = load_model(model, samples[max(samples)])
            except InputError as error:
                raise InputError(f"cannot load model for sample: {error}") from error
            prepare = partial(_on_its_runtime, source, checked_device(kind_of(device)))
        else:
            session = AsGivenSession(model, device, transfer)
            stack.enter_context(session.running())
            prepare = partial(_as_given, model, session)
        names = {1: "the batch of 1 (see sample_with_batch_size1)", max(samples): "sample"}
        loaded = {size: prepare(samples[size], names[size]) for size in reversed(samples)}
        yield dict(sorted(loaded.items()))


def _as_given(model: Any, session: AsGivenSession, sample: Any, name: str) -> _Loaded:
    sample = session.try_sample(sample, name)
    call, counter = session.bind(sample), partial(count_as_given, model, session, sample)
    if session.writes_to_input:
        warn_of_copies()
        sample = copied(sample)
    return _Loaded(model, sample, session, call, counter)


def _on_its_runtime(model: Model, device: str, sample: Any, name: str) -> _Loaded:
    rows, runtime = rows_for(model, sample, name), NATIVE_RUNTIME[model.native_format]
    session = open_session(model, rows, len(rows), runtime, Setup(threads=None, device=device))
    feed, counter = rows.batch(len(rows)), partial(count_here, model, rows, len(rows))
    return _Loaded(partial(_run, session), feed, session, session.bind(feed), counter)


def _run(session: Session, feed: Any) -> Any:
    function, arguments = session.bind(feed)
    return function(*arguments)


def _timing(loaded: _Loaded, runs: int) -> tuple[dict[str, Any], float]:
    whole = time_calls(*loaded.call, runs)
    parts = {
        _STAGES[name]: time_calls(stage, (), runs)
        for name, stage in loaded.session.stages(loaded.sample).items()
    }
    parts["total" if parts else "on_device_inference"] = whole
    timing = {name: formatting.timing(samples) for name, samples in parts.items()}
    return timing, statistics.spread(whole).mean


def _energy(call: Call, call_s: float, device: str) -> dict[str, Any]:
    usage = metrics.usage_of_calls(*call, call_s, device)
    joules = usage.energy["joules"]
    return {
        "joules": joules,
        "kWh": None if joules is None else joules / _JOULES_IN_A_KWH,
        "source": usage.energy["source"] or usage.unmeasured.get("energy"),
        "is_estimate": usage.energy["is_estimate"],
    }


def _memory(loaded: _Loaded, device: Any) -> dict[str, Any]:
    if kind_of(device) == "cpu":
        held, source = metrics.resident_around_call(*loaded.call), "the process's resident memory"
    elif isinstance(loaded.session, AsGivenSession) and (
        on_gpu := gpu_bytes_around(loaded.model, device, loaded.call)
    ):
        held, source = on_gpu
    else:
        unknown = dict.fromkeys(f"{when}_inference_bytes" for when in _MOMENTS)
        reason = "not measured: this runtime does not tell what it holds on CUDA"
        return unknown | {"source": reason}
    memory: dict[str, Any] = {"source": source}
    for when, size in zip(_MOMENTS, held, strict=True):
        memory[f"{when}_inference_bytes"] = size
        memory[f"{when}_inference"] = formatting.size(size)
    return memory
