"""Finds the states that are delay lines: the tail of their own concatenation with new frames."""

from collections import defaultdict
from collections.abc import Mapping

from tensortach.graph.builder import Builder
from tensortach.graph.index_map import IndexMap, inverse
from tensortach.graph.ir import DelayLine, Value, ops_in_order


def find_delay_lines(
    b: Builder, outputs: Mapping[str, Value], state: Mapping[str, str]
) -> dict[str, DelayLine]:
    """The delay lines, by the names of their outputs."""
    joins: defaultdict[Value, list[Value]] = defaultdict(list)
    for op in ops_in_order(outputs.values() if state else ()):
        if op.kind == "assemble" and op.options[0] == IndexMap.box(op.operands[0].shape):
            joins[b.untransposed(op.operands[0])[0]].append(op.outputs[0])
    lines = {}
    for output, name in state.items():
        before = b.inputs[name]
        for joined in joins[before]:
            assert joined.op is not None
            head = joined.op.operands[0]
            longer = [axis for axis in range(head.rank) if head.shape[axis] != joined.shape[axis]]
            if len(longer) != 1:
                continue
            (axis,), order = longer, inverse(b.untransposed(head)[1], before.rank)
            tail = b.slice(joined, axis, joined.shape[axis] - head.shape[axis], head.shape[axis])
            if b.transpose(tail, order) is outputs[output]:
                lines[output] = DelayLine(joined, axis, IndexMap.box(head.shape).permuted(order))
                break
    return lines
