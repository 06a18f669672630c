"""Checking every entry's outputs against the float32 reference, before any is timed."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tensortach.base.errors import InputError
from tensortach.data.inputs import Array, Rows
from tensortach.data.labels import class_indices
from tensortach.measure.task import TaskError
from tensortach.models.model import Model
from tensortach.racing.candidates import Entry
from tensortach.results.record import Measurement, OutputError
from tensortach.results.statistics import relative_error, top1, top1_agreement
from tensortach.runtimes.entrant import Inspection


class Referee:
    """A schedule's judge. Afterwards `reference` is an index, and `mark` gives the findings.

    Should the preferred reference not load, another float32 entry stands in.
    """

    def __init__(
        self, entries: Sequence[Entry], preferred: Entry, model: Model, rows: Rows, batch_size: int
    ) -> None:
        self._entries = entries
        self._preferred = preferred
        self._model = model
        self._rows = rows
        self._batch_size = batch_size
        self.reference: int | None = None
        self._errors: dict[int, OutputError] = {}
        self._accuracies: dict[int, float | str] = {}

    def mark(self, index: int, row: Measurement) -> None:
        row["error"] = error = self._errors.get(index)
        if error and error["top1_agreement"] is None:
            row["unmeasured"]["error.top1_agreement"] = "the outputs are not class scores"
        accuracy = self._accuracies.get(index)
        if isinstance(accuracy, str):
            row["unmeasured"]["accuracy"] = accuracy
        elif accuracy is not None:
            row["accuracy"] = accuracy
            del row["unmeasured"]["accuracy"]

    def __call__(self, inspections: Mapping[int, Inspection]) -> dict[int, TaskError]:
        outputs = {index: _numeric(found.outputs) for index, found in inspections.items()}
        refused = refuse_unusable(inspections)
        sound = [index for index in outputs if index not in refused]
        self.reference = min(
            (index for index in sound if self._entries[index].precision == "float32"),
            key=lambda index: self._entries[index] != self._preferred,
            default=None,
        )
        # Every entry is judged on the same rows: those that the slowest got through.
        batches = min((len(output) for index in sound for output in outputs[index]), default=0)
        for index in sound:
            if self.reference is None:
                refused[index] = TaskError("skipped", "no float32 row ran to check it against")
                continue
            # An MLP gives flat rows, whatever shape the file that it came from puts them in.
            pair = (self._entries[at].runtime for at in (index, self.reference))
            flat = any(runtime.form_for(self._model.own_form) in ("mlp", "nn") for runtime in pair)
            sides = outputs[index], outputs[self.reference]
            if error := _wrong_shape(*sides, flat) or self._judge(index, *sides, batches):
                refused[index] = error
        return refused

    def _judge(
        self, index: int, outputs: list[Array], reference: list[Array], batches: int
    ) -> TaskError | None:
        rows = min(batches * self._batch_size, len(self._rows))
        pairs = [
            (self._by_row(ours[:batches], rows), self._by_row(theirs[:batches], rows))
            for ours, theirs in zip(outputs, reference, strict=True)
        ]
        relative = max(relative_error(*pair) for pair in pairs)
        if relative == math.inf:
            return TaskError("failed", "its outputs and the reference's hold -inf in other places")
        has_classes = self._has_classes(reference[0][0])
        self._errors[index] = {
            "relative": relative,
            "top1_agreement": top1_agreement(*pairs[0]) if has_classes else None,
            "rows": rows,
        }
        self._accuracies[index] = self._accuracy(pairs[0][0], has_classes)
        return None

    def _accuracy(self, scores: Array, has_classes: bool) -> float | str:
        """The share of rows whose class is their label; or why there is none."""
        if self._rows.labels is None:
            return "the data has no labels"
        if not has_classes:
            return "the outputs are not class scores"
        try:
            truth = class_indices(self._rows.labels, self._model.classes, scores.shape[1])
        except InputError as error:
            return str(error)
        return float(np.mean(top1(scores) == truth[: len(scores)]))

    def _by_row(self, stacked: Array, rows: int) -> Array:
        """A line for each row, without the repeats that fill the last batch."""
        if stacked[0].size % self._batch_size or not stacked.size:
            return stacked.reshape(len(stacked), stacked[0].size)
        return stacked.reshape(len(stacked) * self._batch_size, -1)[:rows]

    def _has_classes(self, batch: Array) -> bool:
        """Where the model does not tell, one vector a row is taken for scores: the safer guess."""
        width, rest = divmod(batch.size, self._batch_size)
        is_vector = width > 0 and not rest and (width == 1 or width in batch.shape)
        if self._model.classifier is None:
            return is_vector and width > 1
        return is_vector and self._model.classifier


def refuse_unusable(inspections: Mapping[int, Inspection]) -> dict[int, TaskError]:
    """The judge for entries without a reference."""
    errors = {index: _unusable(_numeric(found.outputs)) for index, found in inspections.items()}
    return {index: error for index, error in errors.items() if error}


def _numeric(outputs: list[Array]) -> list[Array]:
    return [output for output in outputs if output.dtype.kind in "biuf"]


def _unusable(outputs: list[Array]) -> TaskError | None:
    if not outputs:
        return TaskError("skipped", "it gives no array of numbers to check")
    # -inf is what masked logits and log-probabilities hold, but not throughout.
    is_sound = all((output < math.inf).all() for output in outputs)
    if not is_sound or all(output.size and np.isneginf(output).all() for output in outputs):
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
