"""The NumPy backend's graph engine and its streams."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensortach.backend.arguments import precision_index
from tensortach.backend.graph_arguments import GraphArguments
from tensortach.backend.numpy_graph.executor import Executor, allocate, view_of
from tensortach.backend.program import Program
from tensortach.backend.protocol import PRECISIONS
from tensortach.backend.sizes import Sizes
from tensortach.base.arrays import Array
from tensortach.base.errors import InputError


class NumpyGraphEngine:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._arguments = GraphArguments(program)
        self._executors: dict[str, Executor] = {}

    def prepare(self, precision: str, /) -> None:
        if PRECISIONS[precision_index(precision)] not in self._executors:
            self._executors[precision] = Executor(self._program, precision)

    def call(self, *arrays: Any, precision: str = "float32", out: Any = None) -> Any:
        return self.stream(precision).call(*arrays, out=out)

    def run(self, feed: Mapping[str, Any], precision: str = "float32") -> list[Array]:
        return list(self.stream(precision).step(self._arguments.feed(feed), None))

    def stream(self, precision: str, /) -> "NumpyStream":
        self.prepare(precision)
        return NumpyStream(self._program, self._arguments, self._executors[precision])


class NumpyStream:
    def __init__(self, program: Program, arguments: GraphArguments, executor: Executor) -> None:
        self._program = program
        self._arguments = arguments
        self._executor = executor
        self.reset()

    def reset(self) -> None:
        # The sizes of the latest call or set_state, and the kept values of each state.
        self._sizes: Sizes | None = None
        self._kept: list[Array] = []

    def call(self, *arrays: Any, out: Any = None) -> Any:
        outputs = self.step(self._arguments.inputs(arrays), out)
        return outputs[0] if len(outputs) == 1 else outputs

    def step(self, inputs: Sequence[Array], out: Any) -> tuple[Array, ...]:
        """Runs clean inputs. A call that fails leaves the state as it was."""
        program = self._program
        earlier = None if self._sizes is None else self._sizes.axes
        sizes = Sizes(program, self._arguments.axes(inputs, earlier))
        sizes.check_requirements()
        before = self._state_at(sizes)
        if out is None:
            outputs = tuple(allocate(program, tensor, sizes) for _, tensor in program.outputs)
        else:
            shapes = [sizes.shape(program.tensors[tensor].shape) for _, tensor in program.outputs]
            outputs = self._arguments.out(out, shapes, inputs)
        ports = zip((*program.inputs, *program.outputs), (*inputs, *outputs), strict=True)
        given = {port.tensor: np.asarray(array).reshape(-1) for port, array in ports}
        lines = [
            allocate(program, state.view.tensor, sizes).reshape(-1) for state in program.states
        ]
        for state, line, kept in zip(program.states, lines, before, strict=True):
            line[: len(kept)] = kept
            given[state.view.tensor] = line
        self._executor.run(sizes, given)
        self._kept = [
            line[len(line) - len(kept) :] for line, kept in zip(lines, before, strict=True)
        ]
        self._sizes = sizes
        return outputs

    def get_state(self) -> list[Array]:
        sizes = self._sizes or Sizes(self._program, [1] * len(self._program.axes))
        pairs = zip(self._program.states, self._state_at(sizes), strict=True)
        return [view_of(kept, state.view, sizes).copy() for state, kept in pairs]

    def set_state(self, arrays: Sequence[Array], axes: Sequence[int], /) -> None:
        sizes = Sizes(self._program, axes)
        values = self._state_at(sizes)
        for state, kept, array in zip(self._program.states, values, arrays, strict=True):
            view_of(kept, state.view, sizes)[...] = array
        self._sizes, self._kept = sizes, values

    def _state_at(self, sizes: Sizes) -> list[Array]:
        """The kept values, which start at zero. Refuses sizes that change their shape."""
        states, tensors = self._program.states, self._program.tensors
        if self._sizes is None:
            return [np.zeros(sizes.of(s.kept), tensors[s.view.tensor].dtype) for s in states]
        for state in states:
            held, wanted = self._sizes.shape(state.view.shape), sizes.shape(state.view.shape)
            if held != wanted:
                raise InputError(
                    f"state {state.input_name!r} has shape {held}, but this call needs {wanted}: "
                    "reset the stream to change its size"
                )
        return self._kept
