"""Which nodes a graph needs, and which of their operators the engine lacks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tensortach.base.errors import UnsupportedModelError
from tensortach.base.optional import require
from tensortach.graph.importers.onnx.operators import OPERATORS
from tensortach.graph.importers.onnx.quantized import with_float_steps

if TYPE_CHECKING:
    import onnx

_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomUniform")


class UnknownOperator(UnsupportedModelError):
    """A node's operator has neither an entry nor a definition by other operators."""


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def operator_name(node: onnx.NodeProto) -> str:
    """The node's key in the table of operators."""
    return f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def defining_schema(node: onnx.NodeProto, opset: int) -> Any:
    """The operator's schema, if ONNX defines it by a function of other operators."""
    definitions = require("onnx.defs")
    try:
        schema = definitions.get_schema(node.op_type, opset, domain_of(node.domain))
    except definitions.SchemaError:
        return None
    is_defined = schema.has_function or schema.has_context_dependent_function
    return schema if is_defined and not node.op_type.startswith(_RANDOM) else None


def needed_nodes(
    nodes: Iterable[onnx.NodeProto], outputs: Iterable[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that these values depend on, in their order, and the names of all values read."""
    needed, kept = set(outputs) - {""}, []
    for node in reversed(list(nodes)):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(filter(None, _names_read(node)))
    return kept[::-1], needed


def with_unsupported_operators(
    model: onnx.ModelProto, refusal: UnsupportedModelError
) -> UnsupportedModelError:
    """The refusal, made to list every operator of the model that the engine lacks."""
    outputs = [output.name for output in model.graph.output]
    missing = _unsupported(model, outputs)
    if not missing:
        return refusal
    listed = ", ".join(f"{_printable(op)} (node {name!r})" for op, name in missing.items())
    message = f"the engine does not support the operator{'s' * (len(missing) > 1)} {listed}"
    if any(op.startswith(_RANDOM) for op in missing):
        message += ". It draws no random numbers"
        if others := [name for name in outputs if not _unsupported(model, [name])]:
            message += f": keep the outputs {others} only, with onnx.utils.extract_model"
    if not isinstance(refusal, UnknownOperator):
        message += f"; also, {refusal}"
    return UnknownOperator(message)


def _unsupported(model: onnx.ModelProto, outputs: list[str]) -> dict[str, str]:
    """Each such operator, with the name of its first node."""
    opsets = {domain_of(entry.domain): entry.version for entry in model.opset_import}
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    called: set[tuple[str, str, str]] = set()
    missing: dict[str, str] = {}
    pending = needed_nodes(with_float_steps(model.graph.node), outputs)[0]
    for node in pending:
        pending += [inner for attribute in node.attribute for inner in attribute.g.node]
        key, name = (node.domain, node.op_type, node.overload), operator_name(node)
        if key in functions:
            pending += [] if key in called else functions[key].node
            called.add(key)
        elif not (name in OPERATORS or name == "If" or name in missing):
            opset = opsets.get(domain_of(node.domain), 1)
            missing |= {} if defining_schema(node, opset) else {name: node_name(node)}
    return missing


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    """The node's inputs, and those of the nodes in its branches."""
    yield from node.input
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from (output.name for output in attribute.g.output)
            for inner in attribute.g.node:
                yield from _names_read(inner)


def _printable(text: str) -> str:
    return repr(text)[1:-1]
