"""Lists the nodes of an ONNX file with their names, shapes and FLOPs, for a profile to refer to."""

from __future__ import annotations

import ast
import contextlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tensortach.base.text import outer_names
from tensortach.data.inputs import Feed
from tensortach.graph.importers.onnx.support import node_name
from tensortach.models import onnx_count
from tensortach.models.onnx_count import Shape
from tensortach.models.onnx_graph import integer_attribute, subgraphs
from tensortach.onnx_io.reading import all_nodes, read_onnx

if TYPE_CHECKING:
    import onnx

_SCOPES = "pkg.torch.onnx.name_scopes"


@dataclass
class SourceNode:
    """A node of the model as it was written. A *product* is one that has a `kind`.

    `label` is the name to show. `kind` is Conv, DepthwiseConv, MatMul or Recurrent for a node of
    that kind which ran on values from the inputs. `flops` are summed over a call's runs of it.
    """

    name: str
    label: str
    operator: str
    inputs: list[str]
    outputs: list[str]
    kind: str | None = None
    flops: int = 0
    input_shapes: tuple[Shape, ...] = ()
    output_shapes: tuple[Shape, ...] = ()


def name_unnamed_nodes(model: onnx.ModelProto) -> bool:
    """Names each such node after its output, as our importer does. Says if there were any."""
    nodes = list(all_nodes(model.graph))
    taken, unnamed = {node.name for node in nodes}, [node for node in nodes if not node.name]
    for node in unnamed:
        name = node_name(node)
        while name in taken:
            name += "_"
        taken.add(name)
        node.name = name
    return bool(unnamed)


def source_nodes(path: Path, feed: Feed, module_prefix: str = "") -> list[SourceNode]:
    """Runs the scratch file at `path` on `feed`. Labels lose the `module_prefix` of an export."""
    model = onnx_count.inlined(read_onnx(path, external_data=False))
    name_unnamed_nodes(model)
    protos = list(all_nodes(model.graph))
    nodes = [
        SourceNode(p.name, p.name, p.op_type, _tensors_read(p), [*filter(None, p.output)])
        for p in protos
    ]
    activations = onnx_count.activations_of(model)
    for proto, shapes in onnx_count.numbered_executions(model, feed, path)[0]:
        node = nodes[int(proto.name)]
        node.input_shapes = tuple(shapes[name] for name in proto.input if name in shapes)
        node.output_shapes = tuple(shapes[name] for name in proto.output if name in shapes)
        if onnx_count.is_product(proto) and activations.intersection(proto.input):
            with contextlib.suppress(KeyError, IndexError, ValueError):
                node.kind, macs = onnx_count.macs_of(proto, shapes)
                node.flops += 2 * macs
                groups = integer_attribute(proto, "group")
                if node.kind == "Conv" and 1 < groups == node.input_shapes[0][1]:
                    node.kind = "DepthwiseConv"
    _label_by_module(nodes, protos, module_prefix)
    return nodes


def _tensors_read(node: onnx.NodeProto) -> list[str]:
    """An If or a Loop also reads the results of its bodies."""
    results = [value.name for body in subgraphs(node) for value in body.output]
    return [*filter(None, node.input), *results]


def _label_by_module(nodes: list[SourceNode], protos: list[onnx.NodeProto], prefix: str) -> None:
    """Labels nodes as PyTorch's own profile does, where torch.export has noted their modules.

    That exporter's names, such as node_Conv_293, say nothing to the model's author.
    """
    places = [(node, _place(node, proto)) for node, proto in zip(nodes, protos, strict=True)]
    modules = [(node, *place) for node, place in places if place]
    members = Counter(module for _, module, _ in modules)
    products = Counter(module for node, module, _ in modules if node.kind)
    seen, outer = Counter[str](), outer_names(members)
    # Products come first, so that a module's second one has the number that PyTorch's run gives it.
    for node, module, operator in sorted(modules, key=lambda entry: not entry[0].kind):
        is_whole = (products if node.kind else members)[module] == 1 and module not in outer
        own = f"{module}.".removeprefix(prefix).removesuffix(".")
        label = own if is_whole and own else f"{own}/{operator}".lstrip("/")
        node.label = f"{label}_{seen[label]}" if seen[label] else label
        seen[label] += 1


def _place(node: SourceNode, proto: onnx.NodeProto) -> tuple[str, str] | None:
    """Returns the node's module and its PyTorch operator."""
    noted = {entry.key: entry.value for entry in proto.metadata_props}
    try:
        *_, module, operator = map(str, ast.literal_eval(noted[_SCOPES]))
    except (KeyError, ValueError, TypeError, SyntaxError, RecursionError):
        return None
    # A convolution with a batch norm folded in is noted as the norm, but keeps its own weights.
    weights = node.inputs[1] if len(node.inputs) > 1 else ""
    if node.operator.startswith("Conv") and weights.endswith(".weight"):
        module = weights.removesuffix(".weight")
    return module, operator.rstrip("0123456789").rstrip("_")
