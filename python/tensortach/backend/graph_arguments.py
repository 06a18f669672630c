"""Checks and converts a graph's arguments, so that both backends refuse in the same words."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensortach.backend.arguments import check_out
from tensortach.backend.program import Entry, Program, Size
from tensortach.backend.sizes import Sizes, shape_text
from tensortach.base.arrays import Array, as_array
from tensortach.base.errors import InputError

# What DLPack calls memory that only a CUDA device can read.
_DLPACK_CUDA = 2
CPU_ONLY = "a Graph runs on the CPU only"


class Slot(NamedTuple):
    """An array that a caller passes. `label` names it in messages."""

    label: str
    dtype: str
    shape: tuple[Size, ...]


class GraphArguments:
    """Turns what a caller passes into clean arrays: exact type, C order and fitting shapes."""

    def __init__(self, program: Program) -> None:
        self._program = program
        tensors = program.tensors
        self._names = [name for name, _ in program.inputs]
        self._inputs = [
            Slot(f"input {name!r}", *tensors[index][1:]) for name, index in program.inputs
        ]
        self._states = [
            Slot(f"state {state.input_name!r}", tensors[state.view.tensor].dtype, state.view.shape)
            for state in program.states
        ]

    def inputs(self, arrays: Sequence[Any]) -> tuple[Array, ...]:
        """The inputs, which leave out the state."""
        check_count("input", self._names, len(arrays))
        return self._cleaned(self._inputs, arrays)

    def feed(self, feed: Mapping[str, Any]) -> tuple[Array, ...]:
        return self.inputs(in_order(feed, self._names))

    def state(self, arrays: Sequence[Any]) -> tuple[tuple[Array, ...], tuple[int, ...]]:
        """The state, and the lengths of the free axes that it implies, with 1 for the others."""
        check_count("state", [state.input_name for state in self._program.states], len(arrays))
        clean = self._cleaned(self._states, arrays)
        return clean, self._axes(self._states, clean, None)

    def axes(self, inputs: Sequence[Array], others: Sequence[int] | None = None) -> tuple[int, ...]:
        """The lengths of the free axes. Those that no input has come from `others`, or are 1."""
        return self._axes(self._inputs, inputs, others)

    def out(
        self, out: object, shapes: Sequence[tuple[int, ...]], inputs: Sequence[Array]
    ) -> tuple[Array, ...]:
        """The arrays to write the outputs into."""
        ports = self._program.outputs
        arrays = tuple(out) if isinstance(out, tuple | list) else (out,)
        if len(arrays) != len(ports):
            names = ", ".join(name for name, _ in ports)
            raise InputError(f"out must have an array for each output ({names}): got {len(arrays)}")
        for position, (array, port, shape) in enumerate(zip(arrays, ports, shapes, strict=True)):
            label = "out" if len(ports) == 1 else f"out[{position}]"
            check_out(label, array, self._program.tensors[port.tensor].dtype, tuple(shape))
            if any(np.may_share_memory(array, other) for other in (*inputs, *arrays[:position])):
                raise InputError(f"{label} must not share memory with an input or another output")
        return arrays

    def _cleaned(self, slots: Sequence[Slot], arrays: Sequence[Any]) -> tuple[Array, ...]:
        clean = tuple(_converted(*pair) for pair in zip(slots, arrays, strict=True))
        sizes = Sizes(self._program, self._axes(slots, clean, None))
        for slot, array in zip(slots, clean, strict=True):
            if array.shape != sizes.shape(slot.shape):
                raise self._misfit(slot, array, sizes)
        return clean

    def _axes(
        self, slots: Sequence[Slot], arrays: Sequence[Array], others: Sequence[int] | None
    ) -> tuple[int, ...]:
        found: dict[int, int] = {}
        for slot, array in zip(slots, arrays, strict=True):
            if array.ndim != len(slot.shape):
                raise self._misfit(slot, array, None)
            for size, length in zip(slot.shape, array.shape, strict=True):
                if isinstance(size, Entry):
                    found.setdefault(size.number, length)
        defaults = others or [1] * len(self._program.axes)
        return tuple(found.get(axis, default) for axis, default in enumerate(defaults))

    def _misfit(self, slot: Slot, array: Array, sizes: Sizes | None) -> InputError:
        wanted = shape_text(self._program, slot.shape)
        message = f"{slot.label} has shape {array.shape}, but the graph takes {wanted}"
        if sizes is not None and any(
            isinstance(size, Entry) and sizes.of(size) != length
            for size, length in zip(slot.shape, array.shape, strict=True)
        ):
            message += f", which the other axes make {sizes.shape(slot.shape)}"
        return InputError(message)


def check_count(kind: str, names: Sequence[str], given: int) -> None:
    if given != len(names):
        wanted = f"{len(names)} {kind} array{'s' * (len(names) != 1)}"
        raise InputError(f"the graph takes {wanted} ({', '.join(names)}), but got {given}")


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


def _converted(slot: Slot, values: Any) -> Array:
    """Floats may be rounded. An integer or boolean input takes only values that it holds."""
    if _is_on_gpu(values):
        raise InputError(f"{slot.label} is on the GPU, but {CPU_ONLY}")
    array = as_array(values, slot.label)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{slot.label} must hold real numbers, not {array.dtype.name}")
    with np.errstate(all="ignore"):
        clean: Array = np.require(array, slot.dtype, ("C", "A", "E"))
    if clean.dtype.kind != "f" and clean.dtype != array.dtype and (clean != array).any():
        raise InputError(
            f"{slot.label} is {slot.dtype}, so it cannot hold {array[clean != array][0]}"
        )
    return clean


def _is_on_gpu(values: Any) -> bool:
    return hasattr(values, "__dlpack_device__") and values.__dlpack_device__()[0] == _DLPACK_CUDA
