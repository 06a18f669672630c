"""Checks all of a program that depends on no free axis, as csrc/graph/check.c does."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeGuard

from tensortach.backend.program import Entry, Node, Program, Role, View
from tensortach.backend.signature import source_inputs, source_outputs
from tensortach.backend.sizes import LARGEST_SIZE
from tensortach.base.errors import InputError
from tensortach.model_file.node_checks import check_node, expect

# Nodes may share weights, and each packs its own copy, so the file's size does not bound them.
_MAX_WEIGHT_VALUES = 2**32
_PANEL_COLUMNS = 16


def check_program(program: Program) -> None:
    """Needs no values of the constants."""
    entries = len(program.axes)
    for formula in program.sizes:
        _check_entries(formula, entries)
        entries += 1
    for requirement in program.requirements:
        _check_entries(requirement, entries)
    for index, (role, _, shape) in enumerate(program.tensors):
        _check_entries(shape, entries)
        if _are_fixed(shape):
            fault = f"tensor {index} has a negative axis, or more than the limit of 2^40 values"
            expect(_is_shape(shape), fault)
        else:
            expect(role != "constant", f"the shape of constant {index} depends on a free axis")
    _check_ports(program)
    _check_padding(program)
    _check_nodes(program)


def _check_entries(sizes: Iterable[object], count: int) -> None:
    if any(isinstance(size, Entry) and size.number >= count for size in sizes):
        raise InputError("a size refers to an entry that does not come before it")


def _are_fixed(sizes: Sequence[object]) -> TypeGuard[Sequence[int]]:
    return all(isinstance(size, int) for size in sizes)


def _is_shape(shape: Sequence[int]) -> bool:
    return min(shape, default=0) >= 0 and math.prod(filter(None, shape)) <= LARGEST_SIZE


def _role(program: Program, tensor: int) -> Role:
    expect(tensor < len(program.tensors), f"there is no tensor {tensor}")
    return program.tensors[tensor].role


def _check_view(program: Program, view: View) -> None:
    """A view that depends on a free axis is checked with each call's sizes."""
    _role(program, view.tensor)
    expect(len(view.shape) == len(view.strides), "a view must have a stride for each axis")
    whole, (_, start, shape, strides) = program.tensors[view.tensor].shape, view
    _check_entries((start, *shape, *strides), len(program.axes) + len(program.sizes))
    if _are_fixed(whole) and _are_fixed(shape) and _are_fixed(strides) and isinstance(start, int):
        reaches = [stride * (length - 1) for stride, length in zip(strides, shape, strict=True)]
        lowest = start + sum(min(reach, 0) for reach in reaches)
        highest = start + sum(max(reach, 0) for reach in reaches)
        is_inside = 0 in shape or (lowest >= 0 and highest < math.prod(whole))
        expect(_is_shape(shape) and is_inside, f"a view reaches outside tensor {view.tensor}")


def _check_padding(program: Program) -> None:
    if program.padding_mask is None:
        return
    fault = "its padding mask does not fit its inputs and outputs"
    expect(program.padding_mask < len(program.inputs) and not program.states, fault)
    _, dtype, shape = program.tensors[program.inputs[program.padding_mask].tensor]
    expect(len(shape) == 2 and dtype in ("float32", "int32", "int64", "bool"), fault)
    axes = [Entry(number) for number in range(len(program.axes))]
    batch, length = shape
    expect(length in axes and batch != length and (batch == 1 or batch in axes), fault)
    for role, _, shape in program.tensors:
        if role in ("input", "output"):
            leading = 2 if role == "input" and shape[1:2] == (length,) else 1
            expect(shape[:1] == (batch,) and _are_fixed(shape[leading:]), fault)


def _check_ports(program: Program) -> None:
    expect(program.outputs or program.states, "it has no output")
    named = [("input", *port) for port in program.inputs]
    named += [("output", *port) for port in program.outputs]
    named += [("state", state.input_name, state.view.tensor) for state in program.states]
    listed = set()
    for role, name, tensor in named:
        fault = f"{name[:60]!r} names tensor {tensor}, which has another role or another name"
        expect(_role(program, tensor) == role and tensor not in listed, fault)
        listed.add(tensor)
    for index, (role, _, _) in enumerate(program.tensors):
        if index not in listed and role not in ("constant", "temporary"):
            raise InputError(f"tensor {index} has the role {role}, but is not listed with it")
    for state in program.states:
        _check_view(program, state.view)
        _check_entries([state.kept], len(program.axes) + len(program.sizes))
    for ports, positions in (
        (program.inputs, {state.input_position for state in program.states}),
        (program.outputs, {state.output_position for state in program.states}),
    ):
        count = len(program.states)
        are_places = len(positions) == count and max(positions, default=-1) < len(ports) + count
        expect(are_places, "two states have one position, or one lies beyond the last")
    for kind, names in (
        ("free axes", program.axes),
        ("inputs", [slot.name for slot in source_inputs(program)]),
        ("outputs", [slot.name for slot in source_outputs(program)]),
    ):
        for name, count in Counter(names).most_common(1):
            expect(count == 1, f"it has two {kind} named {name[:60]!r}")


def _check_nodes(program: Program) -> None:
    written: set[int] = set()
    weight_values = 0
    for node in program.nodes:
        try:
            _check_uses(program, node, written)
            check_node(program, node)
        except InputError as error:
            raise InputError(f"{node.kind[:40]!r} node {node.name[:60]!r}: {error}") from None
        for shape in (program.tensors[index].shape for index in node.weights if index is not None):
            if _are_fixed(shape):  # Packing pads the last axis to whole panels.
                weight_values += math.prod(shape[:-1]) * (shape[-1] + -shape[-1] % _PANEL_COLUMNS)
    expect(weight_values <= _MAX_WEIGHT_VALUES, "its nodes use more than the limit of 2^32 weights")
    for name, tensor in program.outputs:
        expect(tensor in written, f"no node writes the output {name[:60]!r}")


def _check_uses(program: Program, node: Node, written: set[int]) -> None:
    _check_entries(node.options, len(program.axes) + len(program.sizes))
    for view in filter(None, node.inputs):
        _check_view(program, view)
        expect(
            view.tensor in written or _role(program, view.tensor) not in ("output", "temporary"),
            f"it reads tensor {view.tensor} before any node writes it, so the nodes are out of "
            "order or form a cycle",
        )
    for view in filter(None, node.outputs):
        _check_view(program, view)
        fault = f"it writes to tensor {view.tensor}, which is an input or a constant"
        expect(_role(program, view.tensor) not in ("input", "constant"), fault)
        written.add(view.tensor)
    for place, index in enumerate(node.weights):
        is_constant = index is None or _role(program, index) == "constant"
        expect(is_constant, f"weight {place} is not a constant")
