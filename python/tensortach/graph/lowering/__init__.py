"""Lowers the IR to a Program: places each value in memory, and writes the nodes."""

from collections.abc import Iterable, Mapping, Sequence

from tensortach.backend.numpy_graph.engine import NumpyGraphEngine
from tensortach.backend.program import Port, Program, Requirement, State
from tensortach.base.arrays import Array
from tensortach.graph import sizes
from tensortach.graph.index_map import IndexMap
from tensortach.graph.ir import DelayLine, Op, SizeLimit, Value, count_uses, ops_in_order
from tensortach.graph.lowering.buffers import Buffer, Region
from tensortach.graph.lowering.kinds import place
from tensortach.graph.lowering.placement import PlacedNode, Placement
from tensortach.graph.lowering.writer import Writer, shortened


def lower(
    inputs: Mapping[str, Value],
    outputs: Mapping[str, Value],
    limits: Iterable[SizeLimit],
    state: Mapping[str, str],
    delay_lines: Mapping[str, DelayLine],
) -> Program:
    """`state` maps outputs to the inputs that they feed, and `delay_lines` has some of those."""
    p = Placement()
    destinations: dict[str, Region] = {}
    for output, name in state.items():
        if line := delay_lines.get(output):
            p.regions[inputs[name]] = _delay_line(p, line)
        else:
            p.regions[inputs[name]], destinations[output] = _plain_state(inputs[name])
    for value in inputs.values():
        p.regions.setdefault(value, Buffer("input", value.dtype, value.shape).whole())
    for name, value in outputs.items():
        if name not in state:
            destinations[name] = Buffer("output", value.dtype, value.shape).whole()

    results = [outputs[name] for name in outputs if name in destinations]
    results += [line.joined for line in delay_lines.values()]
    ops = ops_in_order(results)
    used = count_uses(ops, results)
    for op in ops:
        place(p, op, used)
    for name, destination in destinations.items():
        p.name = name
        p.write(outputs[name], destination)
    _align_layouts(p.nodes)

    named = (sizes.axes_of(size) for value in inputs.values() for size in value.shape)
    w = Writer(list(dict.fromkeys(name for names in named for name in sorted(names))))
    fed = {name: output for output, name in state.items()}
    input_ports = [
        Port(n, w.tensor(p.regions[v].buffer)) for n, v in inputs.items() if n not in fed
    ]
    output_ports = [Port(n, w.tensor(destinations[n].buffer)) for n in outputs if n not in state]
    positions = {name: position for position, name in enumerate(outputs)}
    states = [
        State(
            name,
            fed[name],
            position,
            positions[fed[name]],
            w.view(p.regions[value]),
            w.size(sizes.product(value.shape)),
        )
        for position, (name, value) in enumerate(inputs.items())
        if name in fed
    ]
    requirements = [Requirement(w.size(a), w.size(b), shortened(text)) for a, b, text in limits]
    nodes = [w.node(node) for node in p.nodes]
    return Program(
        w.axes,
        tuple(w.formulas),
        tuple(requirements),
        tuple(w.tensors),
        tuple(input_ports),
        tuple(output_ports),
        tuple(states),
        tuple(nodes),
        w.constants,
    )


def compute_constants(op: Op) -> Sequence[Array]:
    """The results of an operation whose inputs are all constants."""
    outputs = {str(number): value for number, value in enumerate(op.outputs)}
    return NumpyGraphEngine(lower({}, outputs, (), {}, {})).run({})


def _plain_state(value: Value) -> tuple[Region, Region]:
    """The state before a call and after it, which are the two halves of one buffer."""
    buffer = Buffer("state", value.dtype, (2, *value.shape))
    halves = (IndexMap.box(buffer.shape).sliced(0, half, 1) for half in (0, 1))
    before, after = (Region(buffer, half.permuted(range(1, value.rank + 1))) for half in halves)
    return before, after


def _delay_line(p: Placement, line: DelayLine) -> Region:
    """The state before a call, in a buffer that has time as its outermost axis."""
    joined = line.joined
    order = [line.axis, *(axis for axis in range(joined.rank) if axis != line.axis)]
    p.regions[joined] = Buffer("state", joined.dtype, joined.shape, order).whole()
    return p.regions[joined].view(line.head)


def _align_layouts(nodes: Sequence[PlacedNode]) -> None:
    """Gives the operands of copies and elementwise nodes the same innermost axis where it can."""
    for node in (*nodes, *reversed(nodes)):
        if node.kind in ("copy", "elementwise"):
            regions = [region for region in (*node.outputs, *node.inputs) if region]
            axes = (region.innermost_axis() for region in regions if not region.is_broadcast)
            if (axis := next((axis for axis in axes if axis is not None), None)) is not None:
                for region in regions:
                    region.prefer_innermost(axis)
