"""Checks and converts a graph's arguments, so that both backends refuse in the same words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensortach.backend.arguments import check_out
from tensortach.backend.program import Entry, Program
from tensortach.backend.signature import Slot, port_slots, state_slots
from tensortach.backend.sizes import Sizes, shape_text
from tensortach.base.arrays import Array, as_array
from tensortach.base.errors import InputError

# What DLPack calls memory that only a CUDA device can read.
_DLPACK_CUDA = 2
CPU_ONLY = "a Graph runs on the CPU only"


class GraphArguments:
    """Turns what a caller passes into clean arrays: exact type, C order and fitting shapes."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._inputs = port_slots(program, program.inputs)

    def inputs(self, arrays: Sequence[Any]) -> tuple[Array, ...]:
        """The inputs, which leave out the state."""
        return self.cleaned(self._inputs, arrays)[0]

    def feed(self, feed: Mapping[str, Any]) -> tuple[Array, ...]:
        return self.inputs(in_order(feed, [slot.name for slot in self._inputs]))

    def state(self, arrays: Sequence[Any]) -> tuple[tuple[Array, ...], tuple[int, ...]]:
        """The state, and the lengths of the free axes that it implies, with 1 for the others."""
        return self.cleaned(state_slots(self._program), arrays, "state")

    def axes(self, inputs: Sequence[Array], others: Sequence[int] | None = None) -> tuple[int, ...]:
        """The lengths of the free axes. Those that no input has come from `others`, or are 1."""
        return self._axes(self._inputs, inputs, others)

    def out(
        self, out: object, shapes: Sequence[tuple[int, ...]], inputs: Sequence[Array]
    ) -> tuple[Array, ...]:
        """The arrays to write the outputs into."""
        return checked_out(out, port_slots(self._program, self._program.outputs), shapes, inputs)

    def cleaned(
        self, slots: Sequence[Slot], arrays: Sequence[Any], kind: str = "input"
    ) -> tuple[tuple[Array, ...], tuple[int, ...]]:
        """A clean array for each slot, and the lengths of the free axes."""
        if len(arrays) != len(slots):
            wanted = f"{len(slots)} {kind} array{'s' * (len(slots) != 1)}"
            names = ", ".join(slot.name for slot in slots)
            raise InputError(f"the graph takes {wanted} ({names}), but got {len(arrays)}")
        clean = tuple(
            converted(f"{kind} {slot.name!r}", values, slot.dtype)
            for slot, values in zip(slots, arrays, strict=True)
        )
        for slot, array in zip(slots, clean, strict=True):
            if array.ndim != len(slot.shape):
                raise InputError(self._misfit(kind, slot, array))
        sizes = Sizes(self._program, self._axes(slots, clean, None))
        for slot, array in zip(slots, clean, strict=True):
            if array.shape != (shape := sizes.shape(slot.shape)):
                axes = zip(slot.shape, shape, array.shape, strict=True)
                is_tied = any(isinstance(size, Entry) and a != b for size, a, b in axes)
                cause = f", which the other axes make {shape}" if is_tied else ""
                raise InputError(self._misfit(kind, slot, array) + cause)
        return clean, sizes.axes

    def _axes(
        self, slots: Sequence[Slot], arrays: Sequence[Array], others: Sequence[int] | None
    ) -> tuple[int, ...]:
        found: dict[int, int] = {}
        for slot, array in zip(slots, arrays, strict=True):
            for size, length in zip(slot.shape, array.shape, strict=True):
                if isinstance(size, Entry):
                    found.setdefault(size.number, length)
        defaults = others or [1] * len(self._program.axes)
        return tuple(found.get(axis, default) for axis, default in enumerate(defaults))

    def _misfit(self, kind: str, slot: Slot, array: Array) -> str:
        wanted = shape_text(self._program, slot.shape)
        return f"{kind} {slot.name!r} has shape {array.shape}, but the graph takes {wanted}"


def in_order(feed: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    """The values of `feed`, which must have exactly these names."""
    if not isinstance(feed, Mapping):
        raise InputError(f"expected a dict of arrays by name, not {type(feed).__name__}")
    known = set(names)
    faults = [f"{name!r} is missing" for name in names if name not in feed]
    faults += [f"{name!r} is not one of them" for name in feed if name not in known]
    if faults:
        raise InputError(f"the graph takes {', '.join(names)}: {', '.join(faults)}")
    return [feed[name] for name in names]


def checked_out(
    out: object, slots: Sequence[Slot], shapes: Sequence[tuple[int, ...]], inputs: Sequence[Array]
) -> tuple[Array, ...]:
    arrays = tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(arrays) != len(slots):
        names = ", ".join(slot.name for slot in slots)
        raise InputError(f"out must have an array for each output ({names}): got {len(arrays)}")
    for position, (array, slot, shape) in enumerate(zip(arrays, slots, shapes, strict=True)):
        label = "out" if len(slots) == 1 else f"out[{position}]"
        check_out(label, array, slot.dtype, tuple(shape))
        if any(np.may_share_memory(array, other) for other in (*inputs, *arrays[:position])):
            raise InputError(f"{label} must not share memory with an input or another output")
    return arrays


def converted(label: str, values: Any, dtype: str) -> Array:
    """Floats may be rounded. An integer or boolean input takes only values that it holds."""
    if hasattr(values, "__dlpack_device__") and values.__dlpack_device__()[0] == _DLPACK_CUDA:
        raise InputError(f"{label} is on the GPU, but {CPU_ONLY}")
    array = as_array(values, label)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{label} must hold real numbers, not {array.dtype.name}")
    with np.errstate(all="ignore"):
        clean: Array = np.require(array, dtype, ("C", "A", "E"))
    if clean.dtype.kind != "f" and clean.dtype != array.dtype and (clean != array).any():
        raise InputError(f"{label} is {dtype}, so it cannot hold {array[clean != array][0]}")
    return clean
