"""The worker's side of a race: one model on one runtime at one precision."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tensortach.base.optional import require
from tensortach.data.inputs import Array, Feed, Rows, State
from tensortach.models.python_files import Stored
from tensortach.models.samples import call_on_copies, differs
from tensortach.runtimes.adapter import Convert, Runtime, Settings, Setup
from tensortach.runtimes.operators import OperatorTime


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker needs. `model` is in the runtime's format, and `batch` is a typical input."""

    runtime: Stored
    model: Stored
    setup: Setup
    batch_size: int
    batch: Stored
    rows: Stored
    state: State

    @property
    def why_not_picklable(self) -> str | None:
        return self.model.why_not_picklable or self.runtime.why_not_picklable


@dataclass(frozen=True)
class Inspection:
    """What a worker reports before timing starts, with its outputs for the typical batch."""

    settings: Settings
    outputs: list[Array]
    writes_to_input: bool = False


@dataclass(frozen=True)
class Chunk:
    """Whole batches of samples to check. With `is_first`, state starts from the first batch's."""

    rows: Rows
    is_first: bool


class ModelWorkload:
    """Implements `measure.task.Workload` with a runtime's session."""

    def __init__(self, spec: WorkerSpec) -> None:
        self._spec = spec
        self._runtime: Runtime = spec.runtime.load()
        # Imports happen here, so that they are not part of the load time.
        for package in self._runtime.packages[:1]:
            require(package)
        spec.model.import_sources()
        self._feed: Feed = spec.batch.load()
        self._writes_to_input = False
        self._warm_shapes: set[object] = set()

    def load(self) -> None:
        self._session = self._runtime.load(self._spec.model.load(), self._spec.setup)
        self._calls = calls = self._session.calls(self._feed, self._spec.state)
        self.function, self.arguments = calls.function, calls.arguments(self._feed)

    def after_first_call(self) -> None:
        """Gives each call a copy of its input if the model writes to it, so that none drifts."""
        feed = self._spec.batch.load()
        self._calls = calls = self._session.calls(feed, self._spec.state)
        self.function, arguments = calls.function, calls.arguments(feed)
        if differs(self.arguments, arguments):
            self._writes_to_input = True
            self.function = partial(call_on_copies, self.function)
        self._feed, self.arguments = feed, arguments

    def running(self) -> AbstractContextManager[object]:
        return self._session.running()

    def stages(self) -> Mapping[str, Callable[[], object]]:
        return self._session.stages(self._feed)

    def profile(self, calls: int) -> list[OperatorTime]:
        return self._session.profile(self._feed, calls)

    def inspect(self) -> Inspection:
        outputs = self._calls.outputs(self.function(*self.arguments))
        copies = [output.copy() for output in outputs]
        return Inspection(self._session.read_back(), copies, self._writes_to_input)

    def outputs(self, chunk: Chunk) -> list[list[Array]]:
        """Runs samples at the timed batch size, since runtimes choose kernels by it."""
        size = self._spec.batch_size
        if chunk.is_first:
            self._checked = self._session.calls(chunk.rows.batch(size), self._spec.state)
        function, arguments, outputs = self._checked
        return [
            [output.copy() for output in outputs(function(*arguments(feed)))]
            for feed in chunk.rows.batches(size)
        ]

    def traffic(self, start: int, count: int) -> list[tuple[Any, ...]]:
        """Runs each new shape once untimed, as a process that has served for a while has done."""
        (rows, order), calls = self._traffic, []
        for number in range(start, start + count):
            feed = rows.feed(order[number % len(order)])
            calls.append(self._calls.arguments(feed))
            if (shapes := tuple(array.shape for array in feed.values())) not in self._warm_shapes:
                self._warm_shapes.add(shapes)
                self.function(*calls[-1])
        return calls

    @cached_property
    def _traffic(self) -> tuple[Rows, Array]:
        rows: Rows = self._spec.rows.load()
        return rows, rows.timing_order(self._spec.batch_size)


def convert_for(convert: Convert, spec: WorkerSpec) -> Path:
    return convert(spec.model.load(), spec.setup, spec.rows.load(), spec.batch_size)


def profile_of(spec: WorkerSpec, calls: int) -> list[OperatorTime]:
    workload = ModelWorkload(spec)
    workload.load()
    with workload.running():
        return workload.profile(calls)
