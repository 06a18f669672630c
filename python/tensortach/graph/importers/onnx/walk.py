"""Builds an ONNX graph node by node, with its functions inlined and its branches decided."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tensortach.base.errors import InputError, UnsupportedModelError, UserError, one_line
from tensortach.base.optional import require
from tensortach.graph import sizes
from tensortach.graph.builder import AxisIsBound, Builder
from tensortach.graph.importers.onnx.node import Node, not_known
from tensortach.graph.importers.onnx.operators import OPERATORS
from tensortach.graph.importers.onnx.quantized import with_float_steps
from tensortach.graph.importers.onnx.support import (
    UnknownOperator,
    defining_schema,
    domain_of,
    needed_nodes,
    node_name,
    operator_name,
)
from tensortach.graph.importers.onnx.tensors import array_of, array_of_sparse, element_type
from tensortach.graph.ir import Value

if TYPE_CHECKING:
    import onnx

_MAX_NESTING = 64
_MAX_NODES = 1_000_000


@dataclass(frozen=True)
class _Scope:
    """The values that nodes can name. In a function, also the call's attributes and its name."""

    values: ChainMap[str, Value | None]
    opsets: Mapping[str, int]
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    caller: str = ""
    depth: int = 0


class Walk:
    def __init__(self, b: Builder, model: onnx.ModelProto) -> None:
        self._b, self._model = b, model
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._nodes_built = 0
        # What a failure is blamed on.
        self._place = ""

    def outputs(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        names = [output.name for output in self._model.graph.output]
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise UnsupportedModelError(
                f"the model lists the output {twice[0]!r} twice, and a graph's outputs need "
                "distinct names: remove one, or put an Identity node before it"
            )
        scope = _Scope(ChainMap(dict(inputs)), _opsets(self._model.opset_import))
        try:
            values = self._graph(self._model.graph, scope)
        except AxisIsBound:
            raise
        except UserError as error:
            error.args = (f"cannot import {self._place}: {error}",)
            raise
        except Exception as error:  # A damaged file can hold anything in any field.
            cause = f"it is malformed: {one_line(error)}"
            raise InputError(f"cannot import {self._place}: {cause}") from error
        return dict(zip(names, values, strict=True))

    def _graph(self, graph: onnx.GraphProto, scope: _Scope) -> list[Value]:
        names = [output.name for output in graph.output]
        nodes, needed = needed_nodes(with_float_steps(graph.node), names)
        stored: list[tuple[str, Any, Any]] = [(t.name, array_of, t) for t in graph.initializer]
        stored += [(t.values.name, array_of_sparse, t) for t in graph.sparse_initializer]
        for name, read, tensor in stored:
            if name in needed:
                self._place = f"tensor {name!r}"
                scope.values[name] = self._b.constant(read(tensor))
        self._build(nodes, needed, scope)
        self._place = "the model's outputs"
        values = [_look_up(scope, name) for name in names]
        if None in values:
            raise ValueError("an output has no value")
        return [value for value in values if value]

    def _build(self, nodes: Sequence[onnx.NodeProto], needed: set[str], scope: _Scope) -> None:
        self._nodes_built += len(nodes)
        if scope.depth > _MAX_NESTING or self._nodes_built > _MAX_NODES:
            raise UnsupportedModelError(
                f"the limits are {_MAX_NODES} nodes, and functions and branches {_MAX_NESTING} deep"
            )
        for proto in nodes:
            self._b.name = scope.caller or node_name(proto)
            self._place = f"node {self._b.name!r} ({repr(proto.op_type)[1:-1]})"
            wanted = [name in needed for name in proto.output]
            results = self._results(proto, wanted, scope)
            if any(wanted[len(results) :]):
                raise UnsupportedModelError(
                    f"the engine gives its first {len(results)} outputs only"
                )
            scope.values.update(zip(proto.output, results, strict=False))

    def _results(
        self, proto: onnx.NodeProto, wanted: list[bool], scope: _Scope
    ) -> Sequence[Value | None]:
        inputs = [_look_up(scope, name) if name else None for name in proto.input]
        given = {
            a.name: scope.attributes[a.ref_attr_name] if a.ref_attr_name else a
            for a in proto.attribute
            if not a.ref_attr_name or a.ref_attr_name in scope.attributes
        }
        name, opset = operator_name(proto), scope.opsets.get(domain_of(proto.domain), 1)
        if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self._call(function, inputs, wanted, defaults | given, scope)
        if name not in OPERATORS and name != "If":
            if (schema := defining_schema(proto, opset)) is None:
                raise UnknownOperator("the engine does not support this operator")
            defaults = {
                n: a.default_value for n, a in schema.attributes.items() if a.default_value.type
            }
            _refuse_unread(given.keys() - schema.attributes.keys())
            function = _definition(schema, proto, opset, inputs, given)
            return self._call(function, inputs, wanted, defaults | given, scope)
        attributes = {key: _attribute_value(attribute) for key, attribute in given.items()}
        node = Node(self._b, proto.op_type, opset, inputs, attributes, wanted)
        if name == "If":
            branch = node.attribute("then_branch" if self._holds(node[0]) else "else_branch")
            inner = replace(scope, values=scope.values.new_child(), depth=scope.depth + 1)
            return self._graph(branch, inner)
        results = OPERATORS[name](node)
        _refuse_unread(node.unread)
        return [results] if isinstance(results, Value) else results

    def _call(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[Value | None],
        wanted: Sequence[bool],
        attributes: Mapping[str, onnx.AttributeProto],
        outer: _Scope,
    ) -> list[Value | None]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = {**outer.opsets, **_opsets(function.opset_import)}
        scope = _Scope(ChainMap(values), opsets, attributes, self._b.name, outer.depth + 1)
        names = [name if read else "" for name, read in zip(function.output, wanted, strict=False)]
        self._build(*needed_nodes(function.node, names), scope)
        return [_look_up(scope, name) if name else None for name in names]

    def _holds(self, condition: Value) -> bool:
        """Decides a branch at import.

        torch exports `squeeze(axis)` as a branch on whether that axis has length 1. Where the
        length is computed from a free axis, as a convolution's is, it is required to be 1.
        """
        if condition.scalar is not None:
            return bool(condition.scalar)
        match self._b.untransposed(condition)[0].operands_of("equal"):
            case (length, one) if one.scalar == 1 and length.data is not None:
                if not sizes.axis_name(size := length.data.item()):
                    self._b.require_equal(size, 1, "a squeezed length and 1")
                    return True
        raise not_known(self._b, condition, "condition")


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def _look_up(scope: _Scope, name: str) -> Value | None:
    try:
        return scope.values[name]
    except KeyError:
        raise ValueError(f"no earlier node gives {name!r}") from None


def _attribute_value(attribute: onnx.AttributeProto) -> Any:
    if attribute.type == attribute.STRINGS:
        return [text.decode(errors="replace") for text in attribute.strings]
    value = require("onnx.helper").get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _refuse_unread(names: Iterable[str]) -> None:
    for name in sorted(names):
        raise UnsupportedModelError(f"the engine does not support its attribute {name!r}")


def _definition(
    schema: Any,
    proto: onnx.NodeProto,
    opset: int,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, onnx.AttributeProto],
) -> onnx.FunctionProto:
    """The function that ONNX gives for this node's attributes and input types."""
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max((v for v in versions if v <= opset), default=min(versions))
    if schema.has_context_dependent_function:
        node = require("onnx").NodeProto(op_type=proto.op_type, output=proto.output)
        node.input.extend(name if x else "" for name, x in zip(proto.input, inputs, strict=True))
        for name, attribute in attributes.items():
            node.attribute.append(attribute)
            node.attribute[-1].name = name
        types = [_type_proto(value).SerializeToString() if value else b"" for value in inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    else:
        body = schema.get_function_with_opset_version(version)
    if not body:
        raise UnsupportedModelError("ONNX gives no definition of it for these inputs")
    function: onnx.FunctionProto = require("onnx").FunctionProto.FromString(body)
    return function


def _type_proto(value: Value) -> Any:
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return require("onnx.helper").make_tensor_type_proto(element_type(value.dtype), shape)
