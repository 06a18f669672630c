"""A graph in the form that backends run and files store. docs/graph-file.md defines each field."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy.typing as npt


class Entry(NamedTuple):
    """A size that is known only in a call: an index into the free axes followed by the formulas."""

    number: int


Size: TypeAlias = int | Entry
Role: TypeAlias = Literal["input", "output", "constant", "state", "temporary"]


class Formula(NamedTuple):
    """A size that is computed from two earlier ones."""

    operation: str
    left: Size
    right: Size


class Requirement(NamedTuple):
    """A call is refused with `message` unless `smaller <= larger`."""

    smaller: Size
    larger: Size
    message: str


class Tensor(NamedTuple):
    """A block of values in C order."""

    role: Role
    dtype: str
    shape: tuple[Size, ...]


class View(NamedTuple):
    """Some values of a tensor. `start` and `strides` count values."""

    tensor: int
    start: Size
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]


class Port(NamedTuple):
    """An input or an output that is not part of the state."""

    name: str
    tensor: int


class State(NamedTuple):
    """An input of the source that one of its outputs feeds in the next call."""

    input_name: str
    output_name: str
    input_position: int
    output_position: int
    view: View
    kept: Size


class Node(NamedTuple):
    """One step of a call. Its name is that of the source's node, and names its profiler region."""

    kind: str
    name: str
    inputs: tuple[View | None, ...]
    outputs: tuple[View | None, ...]
    weights: tuple[int | None, ...] = ()
    options: tuple[str | Size, ...] = ()


@dataclass(frozen=True)
class Program:
    """A whole graph. All fields but `constants` are the file's description, in its order."""

    axes: tuple[str, ...]
    sizes: tuple[Formula, ...]
    requirements: tuple[Requirement, ...]
    tensors: tuple[Tensor, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...]
    nodes: tuple[Node, ...]
    # The values of the constant tensors, by their index.
    constants: dict[int, npt.NDArray[Any]]
    # The position in `inputs` of a mask whose trailing zeros mark tokens that nothing reads.
    padding_mask: int | None = None
