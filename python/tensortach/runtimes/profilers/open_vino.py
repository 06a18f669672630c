"""Reads OpenVINO's performance counters."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from tensortach.runtimes.operators import OperatorTime, bytes_moved, common_name
from tensortach.runtimes.profilers.rounds import rounds_of, typical_round

_WARM_UP_CALLS = 2
# A counter is a mean in whole microseconds, which is too coarse for the rounds of a quicker node.
_SHORTEST_FOR_ROUNDS_S = 300e-6


def profile_nodes(source: Any, compiled: Any, inputs: Any, calls: int) -> list[OperatorTime]:
    """Profiles `compiled`, which is the `openvino.Model` `source` with its counters on."""
    request, done = compiled.create_infer_request(), 0
    rounds, each = rounds_of(calls)
    totals: list[dict[str, float]] = []
    for count in (_WARM_UP_CALLS, *[each] * rounds):
        for _ in range(count):
            request.infer(inputs, True, True)
        done += count
        # The counters are means over all the calls so far.
        ran = [node for node in request.profiling_info if node.status == node.Status.EXECUTED]
        totals.append({node.node_name: done * node.real_time.total_seconds() for node in ran})
    originals = {node.get_friendly_name(): node for node in source.get_ops()}
    compiled_nodes = {n.get_friendly_name(): n for n in compiled.get_runtime_model().get_ops()}
    timings = []
    for counter in ran:
        name, operator = counter.node_name, counter.node_type
        sums = [total.get(name, 0) for total in totals]
        by_round = [max(0, (after - before) / each) for before, after in pairwise(sums)]
        seconds = max(0, (sums[-1] - sums[0]) / (rounds * each))
        if seconds > _SHORTEST_FOR_ROUNDS_S:
            seconds = typical_round(by_round)
        timing = OperatorTime(operator, common_name(operator) or operator, 1, seconds, node=name)
        if node := compiled_nodes.get(name):
            timing = _described(timing, node, originals)
        timings.append(timing)
    return timings


def _described(timing: OperatorTime, node: Any, originals: Mapping[str, Any]) -> OperatorTime:
    """Adds the shapes, and the nodes and tensors of the ONNX file that this node stands for."""
    names = _original_names(node)
    if timing.kind == "Recurrent" and originals.keys().isdisjoint(names):
        # It is one direction of a layer. What joins the directions has the layer's name.
        later = (_original_names(each) for level in _levels_from(node) for each in level)
        names = next((own for own in later if not originals.keys().isdisjoint(own)), names)
    fused = [originals[name] for name in names if name in originals]
    kind, types = timing.kind, [original.get_type_name() for original in fused]
    if timing.name == "Subgraph" and "MatMul" in types:
        is_attention = "Softmax" in types and "MatMul" in types[types.index("Softmax") :]
        kind = "Attention" if is_attention else "MatMul"
    (inputs, read), (outputs, written) = _sizes(node.inputs()), _sizes(node.outputs())
    return timing._replace(
        kind=kind,
        sources=(*names, *(name for original in fused for name in _tensor_names(original))),
        inputs=inputs,
        outputs=outputs,
        bytes_moved=bytes_moved(timing.name, read, written),
    )


def _tensor_names(node: Any) -> list[str]:
    """Returns the ONNX tensors that a node makes, or else the first that its results lead to.

    OpenVINO reads some ONNX nodes as several of its own, of which only the last has a name.
    """
    for level in _levels_from(node):
        ports = (port for each in level for port in each.outputs())
        if names := [name for port in ports for name in sorted(port.get_names())]:
            return names
    return []


def _original_names(node: Any) -> list[str]:
    return [*filter(None, node.get_rt_info()["originalLayersNames"].astype(str).split(","))]


def _levels_from(node: Any) -> Iterator[list[Any]]:
    """Yields the node, then the nodes that read its results, then those that read theirs."""
    level = [node]
    while level:
        yield level
        targets = (t for each in level for port in each.outputs() for t in port.get_target_inputs())
        level = list({t.get_node().get_name(): t.get_node() for t in targets}.values())


def _sizes(ports: Sequence[Any]) -> tuple[tuple[tuple[int, ...], ...], int]:
    """Returns the ports' shapes and their bytes; nothing if a shape depends on the data."""
    if any(port.get_partial_shape().is_dynamic for port in ports):
        return (), 0
    shapes = tuple(tuple(port.get_shape()) for port in ports)
    bits = (math.prod(port.get_shape()) * port.get_element_type().bitwidth for port in ports)
    return shapes, sum(bits) // 8
