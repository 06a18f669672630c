"""Finds which axes of a module's inputs may change, by running the module at other sizes."""

from collections.abc import Callable, Iterator, Mapping
from itertools import count, islice, product

from tensortach.base.arrays import Array
from tensortach.graph.check_inputs import resized

# The input's name and the axis's position.
Place = tuple[str, int]
# For each input, the names of its free axes by their position.
FreeAxes = Mapping[str, Mapping[int, str]]

_MAX_TRIES = 32
# Of an input with more axes, such as an image, only the batch is left free.
_MAX_SEQUENCE_RANK = 3


def find_free_axes(
    run: Callable[[dict[str, Array]], object], sample: Mapping[str, Array], fixed: set[Place]
) -> dict[str, list[Place]]:
    """Each free axis's name, with the places that must change together."""
    axes: dict[str, list[Place]] = {}
    taken = set(fixed)
    for name, array in sample.items():
        for axis in range(array.ndim if array.ndim <= _MAX_SEQUENCE_RANK else 1):
            if (name, axis) in taken:
                continue
            length = _unused_length(sample, array.shape[axis])
            for places in islice(_groups(sample, (name, axis), taken), _MAX_TRIES):
                try:
                    run(with_lengths(sample, dict.fromkeys(places, length)))
                except Exception:  # The module's own code may raise anything.
                    continue
                usual = "sequence" if axis else "batch"
                axes[f"{name}_{axis}" if usual in axes else usual] = places
                taken.update(places)
                break
    return axes


def with_lengths(sample: Mapping[str, Array], lengths: Mapping[Place, int]) -> dict[str, Array]:
    return {
        name: resized(array, [lengths.get((name, axis), n) for axis, n in enumerate(array.shape)])
        for name, array in sample.items()
    }


def for_export(sample: Mapping[str, Array], axes: Mapping[str, list[Place]]) -> dict[str, Array]:
    """The sample with no free axis of length 1, which exporters would take as fixed."""
    feed = dict(sample)
    for places in axes.values():
        name, axis = places[0]
        if feed[name].shape[axis] < 2:
            feed = with_lengths(feed, dict.fromkeys(places, _unused_length(feed, 1)))
    return feed


def by_input(axes: Mapping[str, list[Place]]) -> FreeAxes:
    named: dict[str, dict[int, str]] = {}
    for axis_name, places in axes.items():
        for name, axis in places:
            named.setdefault(name, {})[axis] = axis_name
    return named


def _unused_length(sample: Mapping[str, Array], above: int) -> int:
    used = {length for array in sample.values() for length in array.shape}
    return next(length for length in count(above + 1) if length not in used)


def _groups(sample: Mapping[str, Array], first: Place, taken: set[Place]) -> Iterator[list[Place]]:
    """`first`, with each choice of other inputs' axes of its length. Like inputs go together."""
    length = sample[first[0]].shape[first[1]]
    alike: dict[tuple[int, ...], list[str]] = {}
    for name, array in sample.items():
        same = tuple(a for a, n in enumerate(array.shape) if n == length and (name, a) not in taken)
        if same and name != first[0]:
            alike.setdefault(same, []).append(name)

    def choices(same: tuple[int, ...]) -> list[tuple[int, ...]]:
        tied = [*((axis,) for axis in same), *[same] * (len(same) > 1)]
        # An axis of length 1 runs unchanged too, by broadcasting, so that proves nothing.
        return [*tied, ()] if length == 1 else [(), *tied]

    for picked in product(*map(choices, alike)):
        pairs = zip(alike.values(), picked, strict=True)
        yield [first, *((name, axis) for names, axes in pairs for name in names for axis in axes)]
