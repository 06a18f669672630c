"""Finds which nodes of the model as written each node of a runtime stands for.

Runtimes fuse nodes, and name the result after one of them or after a tensor, with a suffix. The
*products* (convolutions, matrix products and recurrent layers) are what must be found exactly,
since they have the FLOPs.
"""

import re
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from tensortach.models.onnx_nodes import SourceNode
from tensortach.runtimes.operators import FUSED_CONVOLUTIONS, PRODUCTS, OperatorTime, common_name

START = "(start)"
# The kinds of product that a runtime's node of each kind may stand for. Our engine runs a 1x1
# convolution as a matrix product, under the convolution's own name.
_CONVOLUTIONS = ("Conv", "DepthwiseConv")
_FAMILIES: dict[str, tuple[str, ...]] = {
    "Attention": ("MatMul",),
    **dict.fromkeys((*_CONVOLUTIONS, FUSED_CONVOLUTIONS), _CONVOLUTIONS),
}


class NamedNode(NamedTuple):
    """A runtime's node, with the name, kind, shapes and FLOPs of the model as written.

    A *layer* is a product and what follows it, up to the next product. `layers` has the FLOPs of
    those that this node works on, by their names. `position` orders nodes as the model does.
    """

    timing: OperatorTime
    sources: list[str]
    layers: dict[str, int]
    position: int


def named_by_order(timings: Sequence[OperatorTime]) -> list[NamedNode]:
    """For a runtime that runs the model as it is written, and so has named its own nodes."""
    nodes, layer = [], {START: 0}
    for position, timing in enumerate(timings):
        layer = {timing.node: timing.flops} if timing.kind in PRODUCTS else layer
        nodes.append(NamedNode(timing, [], layer, position))
    return nodes


def named_by_source(
    timings: Sequence[OperatorTime], source: Sequence[SourceNode]
) -> list[NamedNode]:
    """A node that stands for nothing in `source`, such as a reorder, joins the layer before it."""
    graph = _Graph(source)
    anchors = [graph.find(timing.sources) for timing in timings]
    owned = _products_of(timings, anchors, graph)
    nodes: list[NamedNode] = []
    for timing, named, products in zip(timings, anchors, owned, strict=True):
        if not (products or named):
            before = nodes[-1] if nodes else NamedNode(timing, [], {START: 0}, -1)
            nodes.append(before._replace(timing=timing, sources=[]))
            continue
        main = products[0] if products else _most_alike(timing, named, source)
        layers = {source[at].label: source[at].flops for at in products or graph.layer_of[main]}
        names = [source[at].name for at in sorted({*products, *named})]
        own = [source[at] for at in products]
        described = _as_products(timing, own) if own else _as_other(timing, source[main])
        nodes.append(NamedNode(described, names, layers or {START: 0}, main))
    return _with_recurrent_parts_joined(nodes)


class _Graph:
    """The source's nodes, by their positions."""

    def __init__(self, nodes: Sequence[SourceNode]) -> None:
        self.nodes = nodes
        self._makers = {name: at for at, node in enumerate(nodes) for name in node.outputs}
        self._named = self._makers | {node.name: at for at, node in enumerate(nodes)}
        # The latest product that each node depends on, as a list of one or none.
        self.layer_of: list[list[int]] = []
        for at, node in enumerate(nodes):
            earlier = [self.layer_of[maker] for maker in self._inputs(at) if maker < at]
            self.layer_of.append([at] if node.kind else max(earlier, default=[]))

    def find(self, names: Sequence[str]) -> list[int]:
        """Returns the nodes that have these names, or make these tensors, less any suffix."""
        found = []
        for name in names:
            ends = [len(name), *reversed([cut.start() for cut in re.finditer("[/_]", name)])]
            stems = (name[:end] for end in ends)
            # ONNX Runtime's own "Transpose_token_3" is not the source's node "Transpose".
            known = [
                stem
                for stem in stems
                if stem in self._named and not re.fullmatch(r"(_token)?_\d+", name[len(stem) :])
            ]
            found += [self._named[stem] for stem in known[:1]]
        return list(dict.fromkeys(found))

    def products_before(self, starts: Sequence[int]) -> Iterator[int]:
        """Yields the products that feed these nodes through no other product, nearest first."""
        queue, seen = list(starts), set(starts)
        for at in queue:
            if self.nodes[at].kind and at not in starts:
                yield at
            else:
                fresh = [maker for maker in self._inputs(at) if maker not in seen]
                queue += dict.fromkeys(fresh)
                seen.update(fresh)

    def _inputs(self, at: int) -> list[int]:
        # A node that reads only a shape does none of the work that made the tensor.
        names = () if self.nodes[at].operator in ("Shape", "Size") else self.nodes[at].inputs
        return [self._makers[name] for name in names if name in self._makers]


def _products_of(
    timings: Sequence[OperatorTime], anchors: Sequence[list[int]], graph: _Graph
) -> list[list[int]]:
    """Shares out the source's products among the runtime's, from the surest evidence on."""
    source, owned = graph.nodes, [list[int]() for _ in timings]
    free = {at for at, node in enumerate(source) if node.kind}
    takers = [index for index, timing in enumerate(timings) if timing.kind in PRODUCTS]

    def take(index: int, products: Sequence[int]) -> None:
        owned[index] += [at for at in products if at in free]
        free.difference_update(products)

    def free_before(index: int) -> list[int]:
        """Returns the free products of a suitable kind that lead to this node, nearest first."""
        kinds = _FAMILIES.get(timings[index].kind, (timings[index].kind,))
        before = graph.products_before([*anchors[index], *owned[index]])
        return [at for at in before if at in free and source[at].kind in kinds]

    for index in takers:  # The products that it names.
        take(index, anchors[index])
    for index in takers:  # The nearest product before the activation or bias that it names.
        if not owned[index] and timings[index].kind != "Attention":
            take(index, free_before(index)[:1])
    for index in takers:  # Products of the same input, if it counts their FLOPs too.
        if len(owned[index]) == 1 and timings[index].flops > source[owned[index][0]].flops:
            first = source[owned[index][0]]
            alike = [at for at in sorted(free) if source[at].inputs[:1] == first.inputs[:1]]
            if first.flops + sum(source[at].flops for at in alike) == timings[index].flops:
                take(index, alike)
    for index in takers:  # Fused attention has all the products that lead to it and are left.
        while timings[index].kind == "Attention" and (products := free_before(index)):
            take(index, products)
    # An imported MLP's layers have no names, but keep the source's order and sizes.
    nameless = [index for index in takers if not owned[index] and not anchors[index]]
    if [timings[index].flops for index in nameless] == [source[at].flops for at in sorted(free)]:
        for index, at in zip(nameless, sorted(free), strict=True):
            take(index, [at])
    return [sorted(products) for products in owned]


def _most_alike(timing: OperatorTime, named: Sequence[int], source: Sequence[SourceNode]) -> int:
    """Of the nodes that were fused, returns one of the result's kind, or else the first."""
    return min(named, key=lambda at: common_name(source[at].operator) != timing.kind)


def _as_products(timing: OperatorTime, products: Sequence[SourceNode]) -> OperatorTime:
    """Takes the source's shapes where they fit, since a runtime may pad or reorder its own."""
    first, last = products[0], products[-1]
    flops = timing.flops or sum(product.flops for product in products)
    timing = timing._replace(node=first.label, flops=flops)
    if timing.kind == "Attention":
        return timing
    is_mixed = {product.kind for product in products} == {*_CONVOLUTIONS}
    timing = timing._replace(kind=FUSED_CONVOLUTIONS if is_mixed else first.kind or timing.kind)
    if len(products) > 1:
        timing = timing._replace(node=f"{first.label} and {len(products) - 1} more")
    # Products of one input have one wide result, which the source lacks.
    if last.output_shapes and (first is last or first.inputs[:1] != last.inputs[:1]):
        return timing._replace(inputs=first.input_shapes, outputs=last.output_shapes)
    return timing


def _as_other(timing: OperatorTime, node: SourceNode) -> OperatorTime:
    """Describes a node without products, such as a pool that the runtime runs as a reduction."""
    own_kind, timing = common_name(node.operator), timing._replace(node=node.label)
    if own_kind == "Pooling" and timing.kind in ("Elementwise", "Reduction"):
        timing = timing._replace(kind=own_kind)
    if timing.kind == own_kind and node.output_shapes:
        is_same_size = not timing.outputs or prod(timing.outputs[0]) == prod(node.output_shapes[0])
        if is_same_size or own_kind == "Pooling":
            return timing._replace(inputs=node.input_shapes, outputs=node.output_shapes)
    return timing


def _with_recurrent_parts_joined(nodes: Sequence[NamedNode]) -> list[NamedNode]:
    """Joins the directions or steps that a runtime has split one recurrent layer into."""
    joined: list[NamedNode] = []
    places: dict[tuple[str, ...], int] = {}
    for node in sorted(nodes, key=lambda n: n.timing.kind == "Recurrent" and not n.timing.flops):
        part, key = node.timing, tuple(node.layers)
        if part.kind == "Recurrent" and not part.flops and key in places:
            whole = joined[places[key]]
            timing = whole.timing._replace(
                runs=whole.timing.runs + part.runs,
                seconds=whole.timing.seconds + part.seconds,
                bytes_moved=whole.timing.bytes_moved + part.bytes_moved,
            )
            joined[places[key]] = whole._replace(timing=timing)
            continue
        if part.kind == "Recurrent":
            places[key] = len(joined)
        joined.append(node)
    return joined
