"""One model on one runtime at one precision, as a worker builds it."""

import pickle
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensortach.models.inputs import MAX_BYTES, Array, Rows
from tensortach.runtimes.adapter import Runtime, Settings

CHECK_BUDGET_S = 3.0


@dataclass(frozen=True)
class Files:
    """Scratch files: the model in the runtime's form, the timed batch, and the rows to check."""

    model: Path
    batch: Path
    rows: Path


@dataclass(frozen=True)
class Inspection:
    """Each of `outputs` stacks one of the model's outputs over the batches that were run."""

    settings: Settings
    outputs: list[Array]


class Entrant:
    def __init__(
        self, runtime: Runtime, precision: str, threads: int, batch_size: int, files: Files
    ) -> None:
        model = _read(files.model) if runtime.form == "mlp" else files.model
        self._session = runtime.load(model, precision, threads)
        self._batch_size = batch_size
        self._rows_file = files.rows
        self.function, self.arguments = self._session.bind(_read(files.batch))

    def inspect(self) -> Inspection:
        """Run the rows through the very call that is timed, since kernels vary with the batch."""
        rows: Rows = _read(self._rows_file)
        deadline = time.monotonic() + CHECK_BUDGET_S
        runs: list[list[Array]] = []
        size = 0
        for feed in rows.batches(self._batch_size):
            function, arguments = self._session.bind(feed)
            runs.append([output.copy() for output in self._session.outputs(function(*arguments))])
            size += sum(output.nbytes for output in runs[-1])
            if time.monotonic() > deadline or size > MAX_BYTES:
                break
        outputs = [_stacked(parts) for parts in zip(*runs, strict=True)]
        return Inspection(self._session.read_back(), outputs)


def _stacked(parts: tuple[Array, ...]) -> Array:
    """An output whose shape follows the data, as a detector's does, keeps its first batch only."""
    return np.stack(parts if len({part.shape for part in parts}) == 1 else parts[:1])


def _read(path: Path) -> Any:
    return pickle.loads(path.read_bytes())
