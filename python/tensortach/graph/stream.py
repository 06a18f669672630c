"""Runs a graph with state: as a stream that owns the state, or with the state passed in and out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensortach.backend.arguments import precision_index
from tensortach.backend.caller import Caller
from tensortach.backend.graph_arguments import GraphArguments, checked_out, in_order
from tensortach.backend.program import Program
from tensortach.backend.protocol import PRECISIONS, GraphEngine, GraphStream
from tensortach.backend.signature import merged, source_inputs, source_outputs
from tensortach.base.arrays import Array

if TYPE_CHECKING:
    from tensortach.graph.graph import Graph


class Stream(Caller):
    """Runs a graph one frame after another, and keeps its state. `Graph.stream` makes one.

    `stream(*arrays, out=None)` takes the inputs and gives the outputs that are not state. One
    thread uses a stream at a time; any number of streams can share a graph.
    """

    def __init__(self, graph: Graph, precision: str = "float32") -> None:
        self._graph, self._precision = graph, precision
        self._names = [state.input_name for state in graph._program.states]
        self._stream = graph._engine.stream(precision)
        self._call = self._stream.call

    def reset(self) -> None:
        """Set the state to zero. The next call may have another batch size."""
        self._stream.reset()

    @property
    def state(self) -> dict[str, Array]:
        """Copies of the state's arrays, by input name. Assign such a dict, or a list, to set it."""
        return dict(zip(self._names, self._stream.get_state(), strict=True))

    @state.setter
    def state(self, state: Mapping[str, Any] | Sequence[Any]) -> None:
        arrays = state if isinstance(state, list | tuple) else in_order(state, self._names)  # type: ignore[arg-type]
        clean, axes = GraphArguments(self._graph._program).state(arrays)
        self._stream.reset()
        self._stream.set_state(clean, axes)

    def __repr__(self) -> str:
        return f"Stream({self._graph!r}, {self._precision!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy goes on from the same state. One of zeros is left free to take any size."""
        state = self.state
        is_zero = not any(array.any() for array in state.values())
        return (
            type(self),
            (self._graph, self._precision),
            (None, {} if is_zero else {"state": state}),
        )


class ExplicitState:
    """Calls that take the state among their inputs, and give it among their outputs."""

    def __init__(self, program: Program, engine: GraphEngine) -> None:
        self._engine = engine
        self._arguments = GraphArguments(program)
        self._inputs, self._outputs = source_inputs(program), source_outputs(program)
        self._state_inputs = [state.input_position for state in program.states]
        self._state_outputs = [state.output_position for state in program.states]
        self._other_inputs = sorted({*range(len(self._inputs))} - {*self._state_inputs})
        # Streams that no call is using, for each precision.
        self._idle: list[list[GraphStream]] = [[] for _ in PRECISIONS]

    def call(self, *arrays: Any, precision: str = "float32", out: Any = None) -> Any:
        idle = self._idle[precision_index(precision)]
        clean, axes = self._arguments.cleaned(self._inputs, arrays)
        try:
            stream = idle.pop()
        except IndexError:
            stream = self._engine.stream(precision)
        stream.reset()
        stream.set_state([clean[position] for position in self._state_inputs], axes)
        plain = stream.call(*(clean[position] for position in self._other_inputs))
        plain = plain if isinstance(plain, tuple) else (plain,)
        results = tuple(merged(plain, stream.get_state(), self._state_outputs))
        idle.append(stream)
        if out is not None:
            targets = checked_out(out, self._outputs, [array.shape for array in results], ())
            for target, array in zip(targets, results, strict=True):
                target[...] = array
            results = targets
        return results[0] if len(results) == 1 else results
