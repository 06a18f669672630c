"""Imports an ONNX model. docs/onnx-operators.md lists what it takes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from tensortach.backend.program import Program
from tensortach.base.errors import UnsupportedModelError
from tensortach.graph.builder import AxisIsBound, Builder
from tensortach.graph.importers.onnx.inputs import declare_inputs
from tensortach.graph.importers.onnx.state_pairs import suggest_state
from tensortach.graph.importers.onnx.support import with_unsupported_operators
from tensortach.graph.importers.onnx.walk import Walk
from tensortach.graph.ir import Value
from tensortach.graph.passes import to_program
from tensortach.graph.sizes import Dim

if TYPE_CHECKING:
    import onnx

__all__ = ["build_onnx", "import_onnx", "suggest_state"]

_Result = TypeVar("_Result")


def import_onnx(
    model: onnx.ModelProto,
    *,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    constants: Mapping[str, Any] | None = None,
    state: Mapping[str, str] | None = None,
) -> Program:
    """The model as a Program.

    `shapes` fixes inputs' axes, `constants` turns inputs into constants, and `state` maps outputs
    to the inputs that they feed. An axis that the model forces to equal another size takes it.
    """
    return build_onnx(model, partial(to_program, state=state), shapes, constants)


def build_onnx(
    model: onnx.ModelProto,
    finish: Callable[[Builder, dict[str, Value]], _Result],
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> _Result:
    """What `finish` makes of the builder and the outputs, before any pass has run."""
    bound: dict[str, Dim] = {}
    while True:
        b = Builder()
        inputs = declare_inputs(b, model, shapes or {}, constants or {}, bound)
        try:
            return finish(b, Walk(b, model).outputs(inputs))
        except AxisIsBound as found:
            bound[found.axis] = found.size
        except UnsupportedModelError as refusal:
            raise with_unsupported_operators(model, refusal) from None
