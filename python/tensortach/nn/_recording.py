"""Adds an operation's result to the autograd graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensortach.nn._arithmetic import Rule
from tensortach.nn._devices import moved, on_gpu
from tensortach.nn._graph import Backward, Node, grad_enabled
from tensortach.nn._variable import Variable

if TYPE_CHECKING:
    from tensortach.nn._tensor import Tensor


def is_recording(inputs: Sequence[Variable | None]) -> bool:
    return grad_enabled.get() and any(x is not None and x._requires_grad for x in inputs)


def record(
    name: str,
    result: Tensor,
    inputs: Sequence[Variable | None],
    backward: Backward,
    saved: Sequence[Variable],
) -> Tensor:
    """Add `result` to the graph.

    `backward` must refer to arrays only, never to tensors. `saved` lists the tensors whose arrays
    it reads, so that a later write to one is detected.
    """
    parents = [None if x is None or not x._requires_grad else x._node or x for x in inputs]
    result._node = Node(name, backward, parents, [tensor._writes for tensor in saved])
    result._requires_grad = True
    return result


def _on_device_of_input(source: Variable, derivative: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap a derivative on the GPU so that an input on the CPU gets its gradient on the CPU."""
    return derivative if on_gpu(source._data) else lambda grad: moved(derivative(grad), "cpu")


def derive(name: str, rule: Rule, *inputs: Variable) -> Tensor:
    """Wrap an operation's result in a tensor, and record the derivatives that are needed."""
    array, derivatives = rule
    is_view = array.base is not None and np.may_share_memory(array, inputs[0]._data)
    result = inputs[0]._wrap(array, inputs[0]._writes if is_view else None)
    if not is_recording(inputs):
        return result
    wanted = [(x, *pair) for x, pair in zip(inputs, derivatives, strict=True) if x._requires_grad]
    sources, functions, needs = zip(*wanted, strict=True)
    if on_gpu(array):
        functions = tuple(map(_on_device_of_input, sources, functions))
    needed = {id(array) for arrays in needs for array in arrays}
    saved = [tensor for tensor in (result, *inputs) if id(tensor._data) in needed]
    return record(name, result, sources, lambda grad: [each(grad) for each in functions], saved)
