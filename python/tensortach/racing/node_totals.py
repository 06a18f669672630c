"""Sums a profile's nodes by kind and by layer, and finds what bounds each one."""

from collections import Counter
from collections.abc import Sequence

from tensortach.racing.source_names import NamedNode
from tensortach.results.layers import connected
from tensortach.results.record import Bound, Layer, Operator, ProfiledNode
from tensortach.runtimes.operators import PRODUCTS, OperatorTime

# A node that takes this many times as long as either limit asks for is bound by something else.
_FAR_FROM_LIMITS = 10


def node_rows(
    nodes: Sequence[NamedNode], peak: float | None, bandwidth: float | None
) -> list[ProfiledNode]:
    """Returns the nodes, the costliest first. `peak` is in FLOP/s, and `bandwidth` in bytes/s."""
    return [
        {
            "name": timing.node,
            "kind": timing.kind,
            "operator": timing.name,
            "sources": sources,
            "inputs": [list(shape) for shape in timing.inputs],
            "outputs": [list(shape) for shape in timing.outputs],
            "count": round(timing.runs, 6),
            "seconds": timing.seconds,
            "flops": timing.flops or None,
            "bytes": timing.bytes_moved or None,
            "bound": bound_of(timing, peak, bandwidth) if peak and bandwidth else None,
        }
        for timing, sources, _, _ in sorted(nodes, key=lambda node: -node.timing.seconds)
    ]


def bound_of(timing: OperatorTime, peak: float, bandwidth: float) -> Bound | None:
    """Applies the roofline model: of the FLOPs and the bytes, what needs longer is the bound."""
    if not timing.bytes_moved or (timing.kind in PRODUCTS and not timing.flops):
        return None
    arithmetic_s, memory_s = timing.flops / peak, timing.bytes_moved / bandwidth
    if timing.seconds > _FAR_FROM_LIMITS * max(arithmetic_s, memory_s):
        return "neither"
    return "arithmetic" if arithmetic_s >= memory_s else "memory"


def by_kind(timings: Sequence[OperatorTime]) -> list[Operator]:
    """A kind has FLOPs only if all its nodes do, since its rate would otherwise read low."""
    kinds: dict[str, list[OperatorTime]] = {}
    for timing in timings:
        kinds.setdefault(timing.kind, []).append(timing)
    total_s = sum(timing.seconds for timing in timings)
    operators: list[Operator] = []
    for kind, members in kinds.items():
        parts: dict[str, float] = {}
        part_flops, part_bytes = Counter[str](), Counter[str]()
        for timing in members:
            part_bytes[timing.name] += timing.bytes_moved
            part_flops[timing.name] += timing.flops
            parts[timing.name] = parts.get(timing.name, 0) + timing.seconds
        is_counted = kind not in PRODUCTS or all(timing.flops for timing in members)
        seconds, flops = sum(parts.values()), (part_flops.total() * is_counted) or None
        operators.append(
            {
                "name": kind,
                "count": round(sum(timing.runs for timing in members), 6),
                "seconds": seconds,
                "share": min(1, seconds / total_s) if total_s else 0,
                "flops": flops,
                "flops_per_s": flops / seconds if flops and seconds else None,
                "parts": dict(sorted(parts.items(), key=lambda part: -part[1])),
                "part_flops": dict(+part_flops) if is_counted else {},
                "part_bytes": dict(+part_bytes),
            }
        )
    return sorted(operators, key=lambda operator: -operator["seconds"])


def by_layer(nodes: Sequence[NamedNode]) -> list[Layer]:
    """Returns the layers in the model's order. Those that share a fused node count as one."""
    ordered = sorted(nodes, key=lambda node: node.position)
    layers: list[Layer] = []
    for group in connected([list(node.layers) for node in ordered]):
        members = [ordered[at] for at in group]
        flops = {name: count for node in members for name, count in node.layers.items()}
        main = max((n.timing for n in members), key=lambda t: (t.kind in PRODUCTS, t.flops))
        layers.append(
            {
                "names": list(flops),
                "kind": main.kind,
                "inputs": [list(shape) for shape in main.inputs],
                "outputs": [list(shape) for shape in main.outputs],
                "seconds": sum(node.timing.seconds for node in members),
                "flops": sum(flops.values()) or None,
            }
        )
    return layers
