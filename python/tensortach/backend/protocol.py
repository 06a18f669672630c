"""Defines the interface that the compiled backend and the NumPy backend both implement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy.typing as npt

from tensortach.backend.ops_protocol import Ops
from tensortach.backend.training_protocol import MlpTrainer, TrainOptions
from tensortach.base.arrays import Array, FloatArray

if TYPE_CHECKING:
    from tensortach.backend.program import Program

# Both in the order of the C enums.
PRECISIONS = ("float32", "float16", "int8")
ACTIVATIONS = (
    "identity",
    "relu",
    "sigmoid",
    "tanh",
    "gelu",
    "gelu_tanh",
    "silu",
    "softmax",
    "elu",
    "leaky_relu",
)
# The gradients of these activations need the input. The others need only the output.
SAVES_INPUT = ("gelu", "gelu_tanh", "silu")


class Layer(NamedTuple):
    """A dense layer, `activation(x @ weights + bias)`, with finite, C-ordered, read-only arrays."""

    weights: FloatArray
    bias: FloatArray
    activation: str


def numbered(layers: Sequence[Layer]) -> list[tuple[FloatArray, FloatArray, int]]:
    """Return the layers as the extension takes them, with each activation as its enum value."""
    return [(weights, bias, ACTIVATIONS.index(name)) for weights, bias, name in layers]


class MlpEngine(Protocol):
    """Runs fixed layers, packing them for each precision at its first use."""

    def forward(self, x: npt.ArrayLike, precision: str, out: FloatArray | None, /) -> FloatArray:
        """Return the outputs for `x`, as `MLP.forward` does."""


class GraphStream(Protocol):
    """Runs a graph one call after another, and owns its state. One thread uses it at a time."""

    def call(self, *arrays: Any, out: Any = None) -> Any:
        """An array, or a tuple for several outputs. Inputs and outputs leave out the state."""

    def reset(self) -> None:
        """Set the state to zeros, whose size the next call or `set_state` fixes."""

    def get_state(self) -> list[Array]:
        """Copies, in the order of the program's states."""

    def set_state(self, arrays: Sequence[Array], axes: Sequence[int], /) -> None:
        """Takes the pair that `GraphArguments.state` gives."""


class GraphEngine(Protocol):
    """Runs a fixed program, packing its weights for each precision at its first use."""

    def prepare(self, precision: str, /) -> None:
        """Pack the weights now."""

    def call(self, *arrays: Any, precision: str = "float32", out: Any = None) -> Any:
        """See `Graph`. This and `run` are for programs without state."""

    def run(self, feed: Mapping[str, Any], precision: str = "float32") -> list[Array]: ...

    def stream(self, precision: str, /) -> GraphStream: ...


class Backend(Protocol):
    @property
    def name(self) -> str:
        """The backend's name, `compiled` or `numpy`."""

    @property
    def isa(self) -> str | None:
        """The instruction set of our kernels; None where NumPy does the work."""

    @property
    def ops(self) -> Ops: ...

    def set_num_threads(self, n: int) -> None:
        """Set the thread count. 0 means every available CPU."""

    def get_num_threads(self) -> int: ...

    def gpu_memory(self) -> tuple[int, int]:
        """Return the bytes that we hold on the GPU, and their peak since the last call."""

    def mlp_engine(self, layers: Sequence[Layer]) -> MlpEngine: ...

    def graph_engine(self, program: Program) -> GraphEngine: ...

    def mlp_trainer(self, layers: Sequence[Layer], options: TrainOptions) -> MlpTrainer: ...
