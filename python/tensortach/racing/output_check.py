"""Checks every candidate's outputs against the float32 reference, before any is timed.

The samples go to the workers in chunks, and each chunk's outputs are added up and dropped.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from tensortach.base.errors import InputError
from tensortach.base.text import counted
from tensortach.data.inputs import Array, Rows, batch_indices
from tensortach.measure.task import TaskError
from tensortach.models.model import Model
from tensortach.racing.candidates import Candidate
from tensortach.racing.criteria import Criteria
from tensortach.racing.error_sums import Block, ErrorSums, blocks_of
from tensortach.racing.output_reading import NOT_SCORES, OutputReading, Runs, is_numeric
from tensortach.racing.scoring import KeptOutput, score_of
from tensortach.racing.workload import Chunk, Inspection
from tensortach.results.record import Measurement, OutputError

Run = Callable[[Chunk], Runs]

_BUDGET_S, _QUICK_BUDGET_S = 3.0, 0.4
# A slow model gets longer, until it has run this many samples.
_FEW_SAMPLES, _SLOW_BUDGET_S = 50, 6.0
_CHUNK_S, _CHUNK_BYTES = 0.2, 2**22
_REPEATED_BATCHES = 32


class OutputChecker:
    """Is called with a function that runs each candidate, and returns those not to be timed.

    `models` has each candidate's model. Afterwards `reference` is the index of the candidate that
    served as the reference: `preferred`, or another float32 one of its model if that did not run.
    """

    def __init__(
        self,
        candidates: Sequence[Candidate],
        preferred: Candidate,
        models: Sequence[Model],
        batch_size: int,
        criteria: Criteria,
    ) -> None:
        self._candidates, self._preferred, self._models = candidates, preferred, models
        self._batch_size, self._criteria = batch_size, criteria
        self.reference: int | None = None
        self.notes: list[str] = []
        self._errors: dict[int, OutputError] = {}
        self._accuracies: dict[int, float | str] = {}
        self._all_random = False

    def __call__(self, runs: Mapping[int, Run]) -> dict[int, TaskError]:
        self._runs, self._refused = dict(runs), dict[int, TaskError]()
        order = sorted(runs, key=lambda index: self._candidates[index] != self._preferred)
        for index in order:
            candidate = self._candidates[index]
            is_fit = candidate.precision == "float32" and candidate.model == self._preferred.model
            if is_fit and index in self._runs:
                with self._refusing(index), ExitStack() as cleanup:
                    self._check_against(index, cleanup)
                    self.reference = index
                    return self._refused
        error = TaskError("skipped", "no float32 candidate ran to check it against")
        return self._refused | dict.fromkeys(self._runs, error)

    def add_results(self, index: int, row: Measurement) -> None:
        """Writes a candidate's error and accuracy into its measurement."""
        row["error"] = error = self._errors.get(index)
        if self._all_random:
            row["unmeasured"]["error"] = "the reference's outputs change from call to call"
        if error and error["top1_agreement"] is None:
            row["unmeasured"]["error.top1_agreement"] = NOT_SCORES
        accuracy = self._accuracies.get(index)
        if isinstance(accuracy, str):
            row["unmeasured"]["accuracy"] = accuracy
        elif accuracy is not None:
            row["accuracy"] = accuracy
            del row["unmeasured"]["accuracy"]

    @contextmanager
    def _refusing(self, index: int) -> Iterator[None]:
        try:
            yield
        except TaskError as error:
            self._refused[index] = error
            del self._runs[index]

    def _check_against(self, reference: int, cleanup: ExitStack) -> None:
        """Checks all candidates on the same samples. A `TaskError` is the reference's own."""
        model, criteria = self._models[reference], self._criteria
        self._count = len(model.dataset if criteria.check_all and model.dataset else model.rows)
        batches = batch_indices(self._count, self._batch_size, bool(model.rows.state))
        step = self._read_outputs(reference, batches)
        if not self._reading.judged:
            return
        self._sums = {index: ErrorSums() for index in self._runs}
        self._kept = {
            index: [KeptOutput(cleanup) for _ in self._reading.judged if criteria.metric]
            for index in self._runs
        }
        self._labels: list[Array] = []
        self._no_accuracy = "" if self._reading.has_classes else NOT_SCORES
        self._misshapen, self._spent_s = Counter[int](), dict.fromkeys(self._runs, 0.0)
        done = 0
        while done < len(batches) and self._slowest_s() < self._budget_s(done):
            chunk = batches[done : done + step]
            size = self._check_chunk(reference, chunk, is_first=not done)
            done += len(chunk)
            step = min(4 * step, _batches_in_a_chunk(self._slowest_s() / done, size / len(chunk)))
        self._finish(reference, batches[:done])

    def _budget_s(self, batches_done: int) -> float:
        if self._criteria.check_all:
            return math.inf
        if self._criteria.is_quick:
            return _QUICK_BUDGET_S
        return _BUDGET_S if batches_done * self._batch_size >= _FEW_SAMPLES else _SLOW_BUDGET_S

    def _slowest_s(self) -> float:
        return max(self._spent_s[index] for index in self._runs)

    def _read_outputs(self, reference: int, batches: Array) -> int:
        """Runs the reference's first batches twice. Returns how many batches that was."""
        model, run = self._models[reference], self._runs[reference]
        rows, start = self._samples(model, batches[:1]), time.perf_counter()
        size = _bytes_of(rows, run(Chunk(rows, True)))
        count = min(_REPEATED_BATCHES, _batches_in_a_chunk(time.perf_counter() - start, size))
        rows = self._samples(model, batches[:count])
        first, again = (run(Chunk(rows, True)) for _ in range(2))
        masks = self._masks(rows, len(first))
        self._reading = OutputReading(model, self._criteria, self._batch_size, first, again, masks)
        self._all_random, self.notes = not self._reading.judged, []
        if self._reading.random:
            names = ", ".join(self._reading.random)
            self.notes.append(
                "These outputs are not checked, since the reference itself gives other values each "
                f"time (they are random, or the model has state): {names}."
            )
        return count

    def _samples(self, model: Model, batches: Array) -> Rows:
        positions = batches.ravel() % self._count
        if self._criteria.check_all:
            return model.samples_in_order(positions)
        return model.rows.take(positions)

    def _masks(self, rows: Rows, batches: int) -> list[Array | None]:
        indices = batch_indices(batches * self._batch_size, self._batch_size)
        if rows.kept_positions(indices[0]) is None:
            return [None] * batches
        return [rows.kept_positions(batch) for batch in indices]

    def _check_chunk(self, reference: int, batches: Array, is_first: bool) -> int:
        """Adds one chunk to every candidate's sums. Returns its size in bytes."""
        models = {id(self._models[index]): self._models[index] for index in self._runs}
        samples = {key: self._samples(model, batches) for key, model in models.items()}

        def run(index: int) -> list[list[Array]]:
            start = time.perf_counter()
            runs = self._runs[index](Chunk(samples[id(self._models[index])], is_first))
            self._spent_s[index] += time.perf_counter() - start
            if order := _output_order(self._models[index], self._models[reference], len(runs[0])):
                runs = [[outputs[position] for position in order] for outputs in runs]
            return [[*filter(is_numeric, outputs)] for outputs in runs]

        exact, rows = run(reference), samples[id(self._models[reference])]
        masks = self._masks(rows, len(batches))
        labels = None if rows.labels is None else rows.labels[batches.ravel() < self._count]
        self._labels += [labels] if labels is not None and self._criteria.metric else []
        expected = self._blocks(exact, batches, masks)
        self._add(reference, expected, expected, labels)
        self._keep(reference, exact, batches, masks)
        for index in [index for index in self._runs if index != reference]:
            with self._refusing(index):
                ours = run(index)
                if is_first:
                    self._check_shapes(index, reference, ours[0], exact[0])
                aligned = [self._aligned(index, *pair) for pair in zip(ours, exact, strict=True)]
                self._add(index, self._blocks(aligned, batches, masks), expected, labels)
                self._keep(index, ours, batches, masks)
        return _bytes_of(rows, exact)

    def _check_shapes(
        self, index: int, reference: int, ours: Sequence[Array], exact: Sequence[Array]
    ) -> None:
        # An MLP's output is a matrix, whatever shape the original model gives it.
        formats = {
            self._candidates[at].runtime.format_for(self._models[at].native_format)
            for at in (index, reference)
        }
        is_flat = not formats.isdisjoint(("mlp", "engine", "nn"))
        # Another model, such as one with shorter embeddings, can still be scored.
        is_scored = self._criteria.metric and self._models[index] is not self._models[reference]
        if len(ours) != len(exact) or not all(
            is_scored
            or (ours[at].size == exact[at].size if is_flat else ours[at].shape == exact[at].shape)
            for at in self._reading.judged
        ):
            shapes, expected = ([output.shape for output in side] for side in (ours, exact))
            cause = f"its outputs have the shapes {shapes}, the reference's {expected}"
            raise TaskError("failed", cause)

    def _aligned(self, index: int, ours: list[Array], exact: Sequence[Array]) -> list[Array]:
        """Returns the outputs in the reference's shapes. One of another size is all wrong."""
        if len(ours) != len(exact):
            raise TaskError("failed", f"it gives {len(ours)} outputs, the reference {len(exact)}")
        aligned = list(ours)
        for at in (at for at in self._reading.judged if ours[at].shape != exact[at].shape):
            if ours[at].size == exact[at].size:
                aligned[at] = ours[at] = ours[at].reshape(exact[at].shape)
            else:
                aligned[at] = np.where(np.isneginf(exact[at]), exact[at], 0)
                self._misshapen[index] += 1
        return aligned

    def _mask_for(self, at: int, output: Array, mask: Array | None) -> Array | None:
        fits = at in self._reading.by_token and mask is not None and output.shape[:2] == mask.shape
        return mask if fits else None

    def _blocks(self, runs: Runs, batches: Array, masks: list[Array | None]) -> list[list[Block]]:
        """Returns the blocks of each judged output."""
        blocks = []
        for at in self._reading.judged:
            outputs = [run[at] for run in runs]
            own = [self._mask_for(at, *pair) for pair in zip(outputs, masks, strict=True)]
            blocks.append(blocks_of(outputs, batches, own, self._count))
        return blocks

    def _add(
        self, index: int, ours: list[list[Block]], exact: list[list[Block]], labels: Array | None
    ) -> None:
        sums, reading = self._sums[index], self._reading
        for output, sides in enumerate(zip(ours, exact, strict=True)):
            for block, expected in zip(*sides, strict=True):
                sums.add_values(output, block, expected)
        for block, expected in zip(ours[0], exact[0], strict=True):
            if self._criteria.task == "embedding":
                sums.add_vectors(block, expected)
            if reading.has_classes and block.values.size:
                truth = self._no_accuracy or reading.truth(labels, expected.values)
                self._no_accuracy = truth if isinstance(truth, str) else ""
                classes = reading.classes(block.values), reading.classes(expected.values)
                sums.add_classes(block.samples, *classes, None if isinstance(truth, str) else truth)

    def _keep(self, index: int, runs: Runs, batches: Array, masks: list[Array | None]) -> None:
        for at, kept in zip(self._reading.judged, self._kept[index], strict=False):
            for run, batch, mask in zip(runs, batches, masks, strict=True):
                kept.add(run[at], batch, self._mask_for(at, run[at], mask), self._count)

    def _finish(self, reference: int, batches: Array) -> None:
        criteria, samples = self._criteria, batches[batches < self._count]
        if criteria.scores_accuracy and self._no_accuracy:
            raise InputError(f"max_drop needs a metric, since {self._no_accuracy}")
        labels = np.concatenate(self._labels)[np.argsort(samples)] if self._labels else None
        no_labels = "the data has no labels" * (self._models[reference].rows.labels is None)
        for index in sorted(self._runs, key=lambda index: index != reference):
            sums = self._sums[index]
            error = sums.result(len(samples), self._sums[reference], criteria.scores_accuracy)
            if criteria.metric:
                error["score"] = score = score_of(criteria.metric, self._kept[index], labels)
                if not abs(score) < 1e29 and index == reference:
                    raise InputError(f"the metric gives the reference a score of {score}")
                if not abs(score) < 1e29:
                    self._refused[index] = TaskError("failed", f"its score is {score}")
                    continue
                error["drop"] = self._errors.get(reference, error)["score"] - score
            self._errors[index] = error
            self._accuracies[index] = no_labels or self._no_accuracy or sums.accuracy.value
            if count := self._misshapen[index]:
                self.notes.append(
                    f"{self._candidates[index].name} gave {counted(count, 'output')} of another "
                    "size than the reference's. Each counts as an error of 100%."
                )


def refuse_unusable(inspections: Mapping[int, Inspection]) -> dict[int, TaskError]:
    """Refuses the candidates whose outputs are missing or not finite. It needs no reference."""
    errors = {at: _unusable([*filter(is_numeric, i.outputs)]) for at, i in inspections.items()}
    return {index: error for index, error in errors.items() if error}


def _unusable(outputs: list[Array]) -> TaskError | None:
    if not outputs:
        return TaskError("skipped", "it gives no array of numbers to check")
    # Masked logits and log-probabilities hold -inf, but not in every place.
    is_sound = all((output < math.inf).all() for output in outputs)
    if not is_sound or all(output.size and np.isneginf(output).all() for output in outputs):
        return TaskError("failed", "its outputs hold NaN or infinity")
    return None


def _output_order(model: Model, reference: Model, count: int) -> list[int] | None:
    """Returns where a model has each of the reference's outputs, if the names are the same."""
    formats = {model.native_format, reference.native_format}
    if model is reference or not formats <= {"onnx", "graph"}:
        return None
    names = model.output_names
    is_alike = len(names) == count and sorted(names) == sorted(reference.output_names)
    return [*map(names.index, reference.output_names)] if is_alike else None


def _bytes_of(rows: Rows, runs: Runs) -> int:
    return rows.nbytes + sum(output.nbytes for run in runs for output in run)


def _batches_in_a_chunk(batch_s: float, batch_bytes: float) -> int:
    return max(1, int(min(_CHUNK_S / max(batch_s, 1e-9), _CHUNK_BYTES / max(batch_bytes, 1))))
