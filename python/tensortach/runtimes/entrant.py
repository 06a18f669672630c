"""One model on one runtime at one precision, as a worker builds it."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensortach.base.optional import require
from tensortach.data.inputs import MAX_BYTES, Array, Feed, Rows
from tensortach.models.parcel import Parcel
from tensortach.models.samples import call_on_copies, differs
from tensortach.runtimes.adapter import Convert, Runtime, Settings, Setup, Timing

_CHECK_BUDGET_S = 3.0


@dataclass(frozen=True)
class Kit:
    """What an entrant is made of. `model` is in the runtime's form; `batch` is the timed one."""

    runtime: Parcel
    model: Parcel
    setup: Setup
    batch_size: int
    batch: Parcel
    rows: Parcel

    @property
    def reason_to_stay(self) -> str | None:
        """Why no worker can be sent this, if none can."""
        return self.model.reason or self.runtime.reason


@dataclass(frozen=True)
class Inspection:
    """Each of `outputs` stacks one of the model's outputs over the batches that were run."""

    settings: Settings
    outputs: list[Array]
    writes_to_input: bool = False


class Entrant:
    """A schedule's workload."""

    def __init__(self, kit: Kit) -> None:
        self._kit = kit
        self._runtime: Runtime = kit.runtime.open()
        # Its own package now, so that the import is no part of the load time.
        for package in self._runtime.packages[:1]:
            require(package)
        kit.model.prepare()
        self._feed: Feed = kit.batch.open()
        self._writes_to_input = False

    def load(self) -> None:
        self._session = self._runtime.load(self._kit.model.open(), self._kit.setup)
        self.function, self.arguments = self._session.bind(self._feed)

    def after_first_call(self) -> None:
        """A model that writes to its input would be timed on values that drift with each call."""
        feed = self._kit.batch.open()
        function, arguments = self._session.bind(feed)
        if differs(self.arguments, arguments):
            self._feed, self._writes_to_input = feed, True
            self.function, self.arguments = partial(call_on_copies, function), arguments

    def running(self) -> AbstractContextManager[object]:
        return self._session.running()

    def stages(self) -> Mapping[str, Callable[[], object]]:
        return self._session.stages(self._feed)

    def profile(self, calls: int) -> list[Timing]:
        return self._session.profile(self._feed, calls)

    def inspect(self) -> Inspection:
        """Run the rows through the very call that is timed, since kernels vary with the batch."""
        rows: Rows = self._kit.rows.open()
        deadline = time.monotonic() + _CHECK_BUDGET_S
        runs: list[list[Array]] = []
        size = 0
        for feed in rows.batches(self._kit.batch_size):
            function, arguments = self._session.bind(feed)
            runs.append([output.copy() for output in self._session.outputs(function(*arguments))])
            size += sum(output.nbytes for output in runs[-1])
            if time.monotonic() > deadline or size > MAX_BYTES:
                break
        outputs = [_stacked(parts) for parts in zip(*runs, strict=False)]
        return Inspection(self._session.read_back(), outputs, self._writes_to_input)


def convert_for(convert: Convert, kit: Kit) -> Path:
    return convert(kit.model.open(), kit.setup, kit.rows.open(), kit.batch_size)


def profile_of(kit: Kit, calls: int) -> list[Timing]:
    entrant = Entrant(kit)
    entrant.load()
    with entrant.running():
        return entrant.profile(calls)


def _stacked(parts: tuple[Any, ...]) -> Array:
    """An output whose shape follows the data, as a detector's does, keeps its first batch only."""
    return np.stack(parts if len({part.shape for part in parts}) == 1 else parts[:1])
