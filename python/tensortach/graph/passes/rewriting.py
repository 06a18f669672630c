"""The walk that all passes share."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensortach.graph.builder import Builder
from tensortach.graph.ir import Op, Value, count_uses, ops_in_order

# Takes an operation and how often each value is read. Gives what replaces its result, or None.
Rule: TypeAlias = Callable[[Op, Counter[Value]], Value | None]


def rewrite(b: Builder, results: Sequence[Value], rule: Rule) -> list[Value]:
    """Applies `rule` to each operation, after its inputs have been rewritten."""
    ops = ops_in_order(results)
    uses = count_uses(ops, results)
    replaced: dict[Value, Value] = {}
    for op in ops:
        b.name = op.name
        inputs = tuple(value and replaced.get(value, value) for value in op.inputs)
        for old, new in zip(op.outputs, rebuild(b, op, inputs), strict=True):
            source, order = b.untransposed(new) if op.kind != "view" else (new, range(new.rank))
            if source.op and (better := rule(source.op, uses)):
                source, new = better, b.transpose(better, order)
            if new is not old:
                replaced[old] = new
                uses.update({new: uses[old], source: uses[old]})
    return [replaced.get(value, value) for value in results]


def rebuild(b: Builder, op: Op, inputs: Sequence[Value | None]) -> Sequence[Value]:
    """The results of the same operation on other inputs."""
    if tuple(inputs) == op.inputs:
        return op.outputs
    operands = [value for value in inputs if value]
    if op.kind == "view":
        return [b.view(operands[0], op.options[0])]
    if op.kind == "elementwise" and op.options[1:] == tuple(range(len(inputs))):
        return [b.elementwise(op.options[0], *operands)]
    results = [(value.dtype, value.shape) for value in op.outputs]
    return b.emit(op.kind, inputs, results, op.options, op.weights)
