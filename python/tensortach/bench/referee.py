"""Checking every entry's outputs against the float32 reference, before any is timed."""

from collections.abc import Mapping, Sequence

import numpy as np

from tensortach.bench.lineup import Entry
from tensortach.measure.task import TaskError
from tensortach.models.inputs import Array
from tensortach.results.record import OutputError
from tensortach.results.statistics import relative_error, top1_agreement
from tensortach.runtimes.entrant import Inspection


class Referee:
    """A schedule's judge. Afterwards `reference` and `errors` hold its findings, by index.

    Should the preferred reference not run, another float32 entry stands in.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        preferred: Entry,
        classifier: bool | None,
        batch_size: int,
        row_count: int,
    ) -> None:
        self._entries = entries
        self._preferred = preferred
        self._classifier = classifier
        self._batch_size = batch_size
        self._row_count = row_count
        self.reference: int | None = None
        self.errors: dict[int, OutputError] = {}

    def __call__(self, inspections: Mapping[int, Inspection]) -> dict[int, TaskError]:
        outputs = {index: _numeric(found.outputs) for index, found in inspections.items()}
        refused = {index: error for index in outputs if (error := _unusable(outputs[index]))}
        sound = [index for index in outputs if index not in refused]
        self.reference = min(
            (index for index in sound if self._entries[index].precision == "float32"),
            key=lambda index: self._entries[index] != self._preferred,
            default=None,
        )
        for index in sound:
            if self.reference is None:
                refused[index] = TaskError("skipped", "no float32 row ran to check it against")
                continue
            # An MLP gives flat rows, whatever shape the file that it came from puts them in.
            flat = "mlp" in (self._entries[at].runtime.form for at in (index, self.reference))
            if error := _wrong_shape(outputs[index], outputs[self.reference], flat):
                refused[index] = error
            else:
                self.errors[index] = self._error(outputs[index], outputs[self.reference])
        return refused

    def _error(self, outputs: list[Array], reference: list[Array]) -> OutputError:
        batches = min(len(output) for output in (*outputs, *reference))
        rows = min(batches * self._batch_size, self._row_count)
        pairs = [
            (self._by_row(ours[:batches], rows), self._by_row(theirs[:batches], rows))
            for ours, theirs in zip(outputs, reference, strict=True)
        ]
        has_classes = self._has_classes(reference[0][0])
        return {
            "relative": max(relative_error(*pair) for pair in pairs),
            "top1_agreement": top1_agreement(*pairs[0]) if has_classes else None,
            "rows": rows,
        }

    def _by_row(self, stacked: Array, rows: int) -> Array:
        """A line for each row, without the repeats that fill the last batch."""
        if stacked[0].size % self._batch_size or not stacked.size:
            return stacked.reshape(len(stacked), stacked[0].size)
        return stacked.reshape(len(stacked) * self._batch_size, -1)[:rows]

    def _has_classes(self, batch: Array) -> bool:
        """Where the model does not tell, one vector a row is taken for scores: the safer guess."""
        width, rest = divmod(batch.size, self._batch_size)
        is_vector = width > 0 and not rest and (width == 1 or width in batch.shape)
        if self._classifier is None:
            return is_vector and width > 1
        return is_vector and self._classifier


def _numeric(outputs: list[Array]) -> list[Array]:
    return [output for output in outputs if output.dtype.kind in "biuf"]


def _unusable(outputs: list[Array]) -> TaskError | None:
    if not outputs:
        return TaskError("skipped", "it gives no array of numbers to check")
    if not all(np.isfinite(output).all() for output in outputs):
        return TaskError("failed", "its outputs hold NaN or infinity")
    return None


def _wrong_shape(outputs: list[Array], reference: list[Array], flat: bool) -> TaskError | None:
    ours, theirs = ([output[0] for output in side] for side in (outputs, reference))
    if flat and [output.size for output in ours] == [output.size for output in theirs]:
        return None
    shapes, expected = ([output.shape for output in side] for side in (ours, theirs))
    if shapes == expected:
        return None
    return TaskError("failed", f"its outputs have the shapes {shapes}, the reference's {expected}")
