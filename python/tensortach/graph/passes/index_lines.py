"""Turns a gather into a view where its indices are evenly spaced, as those from ranges are.

Encoders index their attention mask that way, by every sample and position.
"""

from collections import Counter
from collections.abc import Sequence

from tensortach.graph import sizes
from tensortach.graph.builder import Builder
from tensortach.graph.builder.layers import affine_indices
from tensortach.graph.index_map import IndexMap, scaled
from tensortach.graph.ir import Op, Value
from tensortach.graph.passes.rewriting import rewrite
from tensortach.graph.sizes import Dim


def resolve_index_lines(b: Builder, results: Sequence[Value]) -> list[Value]:
    # Integer tensors that are `start + i * step + ...`, as views of the line of all integers. No
    # step is negative.
    lines: dict[Value, IndexMap] = {}

    def line_of(value: Value) -> IndexMap | None:
        if value.data is not None and value.data.size == 1 and value.dtype in ("int32", "int64"):
            return IndexMap(value.shape, (value.data.item(),), ((0,),) * value.rank)
        if op := value.made_by("view"):
            source = line_of(op.operands[0])
            line = source.then(op.options[0]) if source else None
            return line if line and _rises(line) else None
        if (data := value.constant) is not None and data.dtype.kind == "i" and data.size:
            found = affine_indices(data, 0) if data.min() >= 0 else None
            line = found and IndexMap.of(value.shape, found[:1], [(step,) for step in found[1]])
            return line if line and _rises(line) else None
        return lines.get(value)

    def rule(op: Op, _: Counter[Value]) -> Value | None:
        y = op.outputs[0]
        is_indexed = op.kind == "gather" or op.options[:1] in (("add",), ("mul",), ("less_equal",))
        known = [line_of(value) for value in op.operands] if is_indexed else []
        line = None
        if op.kind == "range":
            line = IndexMap.of(y.shape, op.options[:1], [op.options[1:]])
        elif op.kind == "gather" and all(known[1:]):
            return _as_view(b, op.operands[0], [line for line in known[1:] if line])
        elif op.kind == "elementwise":
            operation = op.options[0]
            if len(known) == 2 and known[0] and known[1]:
                if operation == "less_equal" and sizes.at_most(_last(known[0]), known[1].start[0]):
                    return b.full(y.shape, True, "bool")
                line = _combined(operation, known[0], known[1], y)
        if line and _rises(line):
            lines[y] = line
        return None

    return rewrite(b, results, rule)


def _rises(line: IndexMap) -> bool:
    return all(sizes.at_most(0, step) for (step,) in line.steps)


def _last(line: IndexMap) -> Dim:
    return line.start[0] + line.move(tuple(size - 1 for size in line.shape))[0]


def _combined(operation: str, a: IndexMap, b: IndexMap, y: Value) -> IndexMap | None:
    if operation == "add":
        steps = [(first + second,) for (first,), (second,) in zip(a.steps, b.steps, strict=True)]
        return IndexMap.of(y.shape, (a.start[0] + b.start[0],), steps)
    for line, factor in ((a, b), (b, a)) if operation == "mul" else ():
        if not any(step for (step,) in factor.steps):
            steps = [(step * factor.start[0],) for (step,) in line.steps]
            return IndexMap.of(y.shape, scaled(line.start, factor.start[0]), steps)
    return None


def _as_view(b: Builder, table: Value, indices: Sequence[IndexMap]) -> Value | None:
    """The gather as a view, if its indices provably lie within the table."""
    shape = indices[0].shape
    for line, size in zip(indices, table.shape[len(shape) :], strict=True):
        if not (sizes.at_most(0, line.start[0]) and sizes.at_most(_last(line) + 1, size)):
            return None
    own = IndexMap.box(shape)
    start = (*own.start, *(line.start[0] for line in indices))
    steps = [
        (*step, *(line.steps[axis][0] for line in indices)) for axis, step in enumerate(own.steps)
    ]
    return b.view(table, IndexMap.of(shape, start, steps))
