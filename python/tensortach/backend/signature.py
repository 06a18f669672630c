"""Lists a program's inputs, outputs and state as the arrays that a caller sees."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tensortach.backend.program import Port, Program, Size

_Item = TypeVar("_Item")


class Slot(NamedTuple):
    """An array that a caller passes or gets."""

    name: str
    dtype: str
    shape: tuple[Size, ...]


def port_slots(program: Program, ports: Sequence[Port]) -> list[Slot]:
    return [Slot(name, *program.tensors[tensor][1:]) for name, tensor in ports]


def state_slots(program: Program) -> list[Slot]:
    """The states, under the names of their inputs."""
    return [
        Slot(state.input_name, program.tensors[state.view.tensor].dtype, state.view.shape)
        for state in program.states
    ]


def source_inputs(program: Program) -> list[Slot]:
    """The inputs and the state, in the source's order."""
    positions = [state.input_position for state in program.states]
    return merged(port_slots(program, program.inputs), state_slots(program), positions)


def source_outputs(program: Program) -> list[Slot]:
    """The outputs and the state, in the source's order."""
    pairs = zip(state_slots(program), program.states, strict=True)
    states = [slot._replace(name=state.output_name) for slot, state in pairs]
    positions = [state.output_position for state in program.states]
    return merged(port_slots(program, program.outputs), states, positions)


def merged(
    plain: Sequence[_Item], states: Sequence[_Item], positions: Sequence[int]
) -> list[_Item]:
    """One list, with each of `states` at its position and `plain` in the other places."""
    placed, others = dict(zip(positions, states, strict=True)), iter(plain)
    return [placed[at] if at in placed else next(others) for at in range(len(plain) + len(states))]
