"""Runs an imported graph beside its source, at two sizes of each free axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensortach.backend.graph_arguments import GraphArguments
from tensortach.backend.program import Entry
from tensortach.backend.signature import Slot, source_inputs
from tensortach.backend.sizes import Sizes
from tensortach.base.arrays import Array
from tensortach.base.errors import InputError, UnsupportedModelError, one_line
from tensortach.graph.check_inputs import Feed, feeds_at

if TYPE_CHECKING:
    from tensortach.graph.graph import Graph

Reference = Callable[[Feed], Sequence[Any]]
"""Gives the source's outputs in the graph's order. It may raise anything."""

MAX_RELATIVE_ERROR = 1e-4
# Runtimes give a probability to about 1e-7, however small it is.
_SMALLEST_OUTPUT_SCALE = 1e-2
# Lengths to try for an axis that is not the batch: a short sequence, images, frames of audio.
_LENGTHS = (7, 32, 64, 224, 512, 1024, 1, 16000)
_MAX_INPUT_VALUES = 2**27
# A few units in float32's last place, and how much of their effect on the source is allowed for.
_NUDGE, _NUDGES_ALLOWED = 4e-7, 10


def relative_error(actual: Array, expected: Any) -> float:
    """Relative L2 error: NaN if either side has NaN, and infinite if the sizes differ."""
    wanted = np.asarray(expected, np.float64).ravel()
    if actual.size != wanted.size:
        return math.inf
    size = np.maximum(np.linalg.norm(wanted), _SMALLEST_OUTPUT_SCALE * math.sqrt(wanted.size or 1))
    return float(np.linalg.norm(actual.ravel() - wanted) / size)


def mismatch(what: str, error: float, limit: float = MAX_RELATIVE_ERROR) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"the imported model differs from its source on {what}: the relative error "
        f"is {100 * error:.3g}%, and at most {100 * limit:g}% is accepted"
    )


def check_graph(
    graph: Graph,
    reference: Reference,
    sample: Mapping[str, Array] | None = None,
    limit: float = MAX_RELATIVE_ERROR,
) -> None:
    """Raises unless the two agree. `sample` gives sizes and values that the source accepts."""
    with np.errstate(all="ignore"):
        _Comparison(graph, reference, sample, limit).run()


class _Comparison:
    def __init__(
        self, graph: Graph, reference: Reference, sample: Mapping[str, Array] | None, limit: float
    ) -> None:
        self._graph, self._reference, self._sample, self._limit = graph, reference, sample, limit
        self._program = graph._program
        self._slots = source_inputs(self._program)
        self._batch_axes = batch_axes(self._program.axes, self._slots)
        # Why the source refused a call, and why we refused one that the source ran.
        self._source_refusals: list[str] = []
        self._our_refusals: list[str] = []

    def run(self) -> None:
        first = next((axes for axes in self._first_sizes() if self._agree_at(axes)), None)
        if first is None:
            cause = (self._our_refusals or self._source_refusals or ["its inputs are too large"])[0]
            remedy = "" if self._sample is not None else ". Give sample= or shapes="
            raise UnsupportedModelError(f"the import cannot be checked: {cause}{remedy}")
        every = range(len(first))
        if not first or any(self._agree_at(axes) for axes in self._other_sizes(first, every)):
            return
        for axis, name in enumerate(self._program.axes):
            self._our_refusals.clear()
            is_checked = any(self._agree_at(axes) for axes in self._other_sizes(first, [axis]))
            # An axis at which the source itself takes no other size has nothing more to check.
            if not is_checked and self._our_refusals:
                raise UnsupportedModelError(
                    f"the axis {name!r} cannot stay free, so fix it with shapes=: "
                    f"{self._our_refusals[0]}"
                )

    def _first_sizes(self) -> Iterator[tuple[int, ...]]:
        if self._sample is not None:
            arrays = [self._sample[slot.name] for slot in self._slots]
            yield GraphArguments(self._program).cleaned(self._slots, arrays, "the sample's input")[
                1
            ]
        every = range(len(self._program.axes))
        yield from dict.fromkeys(
            tuple(1 if axis in self._batch_axes else length for axis in every)
            for length in _LENGTHS
        )

    def _other_sizes(self, first: Sequence[int], changed: Sequence[int]) -> list[tuple[int, ...]]:
        """The first choice gives each axis another length, so that two swapped axes would show."""

        def choices(axis: int) -> tuple[int, ...]:
            length = first[axis]
            if axis not in changed:
                return (length,) * 3
            if axis in self._batch_axes:
                return (3 if length != 3 else 2,) * 3
            return length + 4 + axis, length + 32, 2 * length

        return list(dict.fromkeys(zip(*map(choices, range(len(first))), strict=True)))

    def _agree_at(self, axes: Sequence[int]) -> bool:
        """False if either side refuses these sizes. Different outputs are an error."""
        sizes = Sizes(self._program, axes)
        shapes = [sizes.shape(slot.shape) for slot in self._slots]
        if any(min(s, default=0) < 0 or math.prod(s) > _MAX_INPUT_VALUES for s in shapes):
            return False
        not_finite = None
        for feed in feeds_at(self._program, shapes, self._sample):
            try:
                expected = [np.asarray(output) for output in self._reference(feed)]
            except Exception as error:  # Runtimes' errors share no base class.
                self._source_refusals.append(f"the source does not run: {one_line(error)}")
                continue
            try:
                actual = self._graph.run(feed)
            except InputError as error:
                self._our_refusals.append(str(error))
                continue
            if all(np.isfinite(array).all() for array in (*actual, *expected)):
                self._compare(sizes, feed, actual, expected)
                return True
            not_finite = (sizes, feed, actual, expected)
        if not_finite is not None:
            self._compare(*not_finite)
        return not_finite is not None

    def _compare(
        self, sizes: Sizes, feed: Feed, actual: list[Array], expected: list[Array]
    ) -> None:
        for place, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            where = f", where {sizes}" if sizes.axes else ""
            what = f"sample inputs, in output {self._graph.outputs[place].name!r}{where}"
            if ours.shape != theirs.shape:
                raise UnsupportedModelError(
                    f"the imported model differs from its source on {what}: "
                    f"its shape is {ours.shape}, not {theirs.shape}"
                )
            # The same infinity or NaN on both sides is no difference.
            counts = np.isfinite(ours) | ((ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs)))
            error = relative_error(ours[counts], theirs[counts])
            if not (error <= self._limit or error <= self._rounding_effect(feed, place, theirs)):
                raise mismatch(what, error, self._limit)

    def _rounding_effect(self, feed: Feed, place: int, expected: Array) -> float:
        """How far float32's rounding alone can move this output of the source."""
        random = np.random.default_rng(1)
        nudged = {
            name: np.asarray(
                array * (1 + _NUDGE * random.standard_normal(array.shape)), array.dtype
            )
            for name, array in feed.items()
            if array.dtype.kind == "f"
        }
        moved = relative_error(np.asarray(self._reference(feed | nudged)[place]), expected)
        return min(_NUDGES_ALLOWED * moved, 100 * MAX_RELATIVE_ERROR)


def batch_axes(names: Sequence[str], slots: Sequence[Slot]) -> set[int]:
    """Those named so, or else the first input's first axis."""
    named = {axis for axis, name in enumerate(names) if "batch" in name.lower()}
    first = slots[0].shape[:1] if slots else ()
    return named or {size.number for size in first if isinstance(size, Entry)}
