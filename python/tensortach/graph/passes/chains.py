"""Merges elementwise operations into nodes of several instructions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tensortach.graph.builder import Builder
from tensortach.graph.ir import Op, Value, ops_in_order
from tensortach.graph.passes.rewriting import rebuild

_MAX_INPUTS = 8
_MAX_INSTRUCTIONS = 16


@dataclass(eq=False)
class _Chain:
    """The operations of one node, the last first, and the values that they read from outside."""

    ops: list[Op]
    inputs: set[Value]


def merge_elementwise(b: Builder, results: Sequence[Value]) -> list[Value]:
    ops = ops_in_order(results)
    chains = _chains(ops, results)
    replaced: dict[Value, Value] = {}
    for op in ops:
        b.name = op.name
        if op not in chains:
            inputs = [value and replaced.get(value, value) for value in op.inputs]
            replaced.update(zip(op.outputs, rebuild(b, op, inputs), strict=True))
        elif (chain := chains[op]).ops[0] is op:
            members, y = chain.ops[::-1], op.outputs[0]
            read = dict.fromkeys(x for m in members for x in m.operands if x in chain.inputs)
            numbers = {x: i for i, x in enumerate([*read, *(m.outputs[0] for m in members)])}
            words = [w for m in members for w in (m.options[0], *(numbers[x] for x in m.operands))]
            operands = [replaced.get(x, x) for x in read]
            replaced[y] = b.emit("elementwise", operands, [(y.dtype, y.shape)], words)[0]
    return [replaced.get(value, value) for value in results]


def _chains(ops: Sequence[Op], results: Sequence[Value]) -> dict[Op, _Chain]:
    """An operation joins the chain that holds all its readers, so nothing is computed twice."""
    chains: dict[Op, _Chain] = {}
    readers: defaultdict[Value, set[_Chain | None]] = defaultdict(set)
    for value in results:
        readers[value].add(None)
    for op in reversed(ops):
        if op.kind == "elementwise":
            y = op.outputs[0]
            chain = next(iter(readers[y])) if len(readers[y]) == 1 else None
            inputs = (chain.inputs - {y}) | set(op.operands) if chain else set()
            if (
                chain
                and chain.ops[0].outputs[0].shape == y.shape
                and len(chain.ops) < _MAX_INSTRUCTIONS
                and len(inputs) <= _MAX_INPUTS
            ):
                chain.ops.append(op)
                chain.inputs = inputs
            else:
                chain = _Chain([op], set(op.operands))
            chains[op] = chain
        for value in op.operands:
            readers[value].add(chains.get(op))
    return chains
