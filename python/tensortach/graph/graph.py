"""The graph that users hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tensortach import backend
from tensortach.backend.caller import Caller
from tensortach.backend.description import describe
from tensortach.backend.graph_arguments import CPU_ONLY, in_order
from tensortach.backend.program import Program
from tensortach.backend.signature import Slot, source_inputs, source_outputs
from tensortach.backend.sizes import size_name
from tensortach.base.arrays import Array
from tensortach.base.errors import UnsupportedModelError
from tensortach.base.files import StrPath
from tensortach.graph.printing import node_table, signature_text
from tensortach.graph.stream import ExplicitState, Stream


class TensorInfo(NamedTuple):
    """An input or an output of a graph. In `shape`, a free axis is its name."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]


class Graph(Caller):
    """A model of any structure, ready to run on the CPU. `from_model` and `load` make one.

    `graph(*arrays, precision="float32", out=None)` takes the inputs in order, and gives an array,
    or a tuple for several outputs. `precision` is float32, float16 or int8. The results go into
    `out`, an array or a tuple, where it is given. A graph is read-only, so threads can share it.
    """

    def __init__(self, program: Program) -> None:
        if not isinstance(program, Program):
            raise TypeError("make a Graph with Graph.from_model or Graph.load")
        self._program = program
        self._engine = backend.active.graph_engine(program)
        self._call = (
            ExplicitState(program, self._engine).call if program.states else self._engine.call
        )

    @classmethod
    def from_model(
        cls,
        source: object,
        sample: Any = None,
        *,
        shapes: Mapping[str, Sequence[int | str | None]] | None = None,
        constants: Mapping[str, Any] | None = None,
        state: Mapping[str, str] | None = None,
        pooling: str | None = None,
    ) -> Graph:
        """Import a model, and check the result against it at two sizes of each free axis.

        `source` is an ONNX path or ModelProto, `hf:OWNER/NAME[/FILE]`, a torch module, a
        scikit-learn MLP, an `MLP`, or a module of `tensortach.nn`. `sample` is the arguments of
        one call: an array, a tuple of them or a dict by name. A torch module needs it.

        `shapes={"x": (1, 576)}` fixes axes. `constants={"sr": 16000}` turns inputs into constants.
        `state={"new_h": "h"}` names outputs that feed inputs in the next call. `pooling`, "mean"
        or "cls", ends a text encoder in one vector of unit length for each sequence.
        """
        # Here, so that a program that only loads graphs does not pay for the importers.
        from tensortach.graph.sources import ImportOptions, import_graph

        return import_graph(cls, source, ImportOptions(sample, shapes, constants, state, pooling))

    @classmethod
    def load(cls, path: StrPath) -> Graph:
        """Read a file of `Graph.save`, `MLP.save` or `tensortach convert`."""
        from tensortach.model_file.graph import read_graph

        return cls(read_graph(path))

    def save(self, path: StrPath, precision: str = "float32") -> None:
        """Write a safetensors file, atomically, for `load` and the C library.

        float16 and int8 store rounded weights. Run at the precision that it was saved at, the file
        gives this graph's answers, to the bit, unless a large embedding table was rounded too.
        """
        from tensortach.model_file.graph import write_graph

        write_graph(path, self._program, precision)

    def run(self, feed: Mapping[str, Any], precision: str = "float32") -> list[Array]:
        """Take the inputs by name, and give the outputs as a list, in the source's order."""
        if not self._program.states:
            return self._engine.run(feed, precision)
        names = [slot.name for slot in source_inputs(self._program)]
        results = self._call(*in_order(feed, names), precision=precision)
        return list(results) if isinstance(results, tuple) else [results]

    def stream(self, precision: str = "float32") -> Stream:
        """Start a stream, which keeps the state from one call to the next. It starts at zero."""
        return Stream(self, precision)

    def to(self, device: object) -> Graph:
        """Return this graph for "cpu". There is no GPU engine for graphs, so "cuda" is an error."""
        from tensortach.backend.cuda.device import parse_device

        if parse_device(device) != "cpu":
            raise UnsupportedModelError(f"{CPU_ONLY}: MLP and tensortach.nn run on the GPU")
        return self

    def cuda(self) -> Graph:
        """Raise an error, as `to("cuda")` does."""
        return self.to("cuda")

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The inputs of a call, in order, with the state among them."""
        return self._described(source_inputs(self._program))

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The outputs of a call, in order, with the state among them."""
        return self._described(source_outputs(self._program))

    @property
    def state(self) -> dict[str, str]:
        """The name of each output that is state, with the name of the input that it feeds."""
        return {state.output_name: state.input_name for state in self._program.states}

    def __repr__(self) -> str:
        return f"Graph({signature_text(self._program)})"

    def __str__(self) -> str:
        return node_table(self._program)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds what the file does, so that it outlives changes to our classes."""
        return _unpickle, (type(self), describe(self._program), self._program.constants)

    def _described(self, slots: Sequence[Slot]) -> tuple[TensorInfo, ...]:
        return tuple(
            TensorInfo(name, dtype, tuple(size_name(self._program, size) for size in shape))
            for name, dtype, shape in slots
        )


def _unpickle(kind: type[Graph], description: str, constants: dict[int, Array]) -> Graph:
    from tensortach.model_file.graph_description import parse_description

    return kind(dataclasses.replace(parse_description(description), constants=constants))
