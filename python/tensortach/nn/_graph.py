"""Defines the autograd graph and its backward pass, both on plain arrays.

A node points only to its inputs' nodes, so reference counting frees a graph, and an intermediate
array lives only as long as a backward function needs it.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Generator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from tensortach.base.arrays import FloatArray
from tensortach.base.errors import UserError
from tensortach.nn._devices import on_gpu, ops_for

Backward = Callable[[FloatArray], Sequence[FloatArray | None]]
"""A function that maps the output's gradient to each input's gradient.

It must not write to its argument. It returns new arrays, or views of the argument.
"""

_Function = TypeVar("_Function", bound=Callable[..., Any])

grad_enabled = ContextVar("tensortach_grad_enabled", default=True)
_creation_order = itertools.count()


class AutogradError(UserError, RuntimeError):
    """The gradients that were asked for cannot be computed, or would be wrong."""


class no_grad:
    """Turns off graph recording in this thread or task: `with no_grad():` or `@no_grad()`."""

    def __enter__(self) -> None:
        self._outer = [*getattr(self, "_outer", ()), grad_enabled.get()]
        grad_enabled.set(False)

    def __exit__(self, *exception: object) -> None:
        grad_enabled.set(self._outer.pop())

    def __call__(self, function: _Function) -> _Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with no_grad():
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            send, received = self(function(*args, **kwargs).send), None
            try:
                while True:
                    received = yield send(received)
            except StopIteration as end:
                return end.value

        async def wait(*args: Any, **kwargs: Any) -> Any:
            with no_grad():
                return await function(*args, **kwargs)

        wrapper: Callable[..., Any] = call
        if inspect.isgeneratorfunction(function):
            wrapper = generate
        elif inspect.iscoroutinefunction(function):
            wrapper = wait
        return cast(_Function, functools.wraps(function)(wrapper))


class Writes:
    """A version counter for one block of memory, shared by a tensor and its views.

    `backward` uses it to detect that a saved tensor has changed. Pickles refer to it by this name.
    """

    count = 0


class Leaf(Protocol):
    """A tensor that the user created, in which gradients accumulate."""

    def _add_to_grad(self, grad: FloatArray, is_own: bool) -> None: ...


class Node:
    """One recorded operation, with the versions of the tensors that its backward function reads."""

    __slots__ = ("backward", "inputs", "name", "order", "saved")

    def __init__(
        self,
        name: str,
        backward: Backward,
        inputs: Sequence[Node | Leaf | None],
        saved: Sequence[Writes],
    ) -> None:
        self.name = name
        self.backward: Backward | None = backward
        self.inputs = inputs
        self.saved = [(writes, writes.count) for writes in saved]
        self.order = next(_creation_order)


def propagate(root: Node, grad: FloatArray, retain_graph: bool) -> None:
    """Run the backward pass from `root`. If the graph is freed or stale, no gradient changes."""
    nodes = _checked_nodes(root)
    grads = {root: grad}
    with np.errstate(all="ignore"):
        while nodes:
            _run(nodes.pop(), grads, retain_graph)


def _run(node: Node, grads: dict[Node, FloatArray], retain_graph: bool) -> None:
    grad, inputs = grads.pop(node), node.inputs
    results = cast(Backward, node.backward)(grad)
    if not retain_graph:
        node.backward, node.inputs = None, ()
    for target, result in zip(inputs, results, strict=True):
        if target is None or result is None:
            continue
        if not on_gpu(result):
            result = np.asarray(result, np.float32)
        if not isinstance(target, Node):
            # A retained graph may return the same array again, so the leaf must copy it.
            target._add_to_grad(result, not (retain_graph or np.may_share_memory(result, grad)))
        elif target in grads:
            grads[target] = ops_for("add", result).binary("add", grads[target], result)
        else:
            grads[target] = result


def _checked_nodes(root: Node) -> list[Node]:
    """Return the nodes under `root` in creation order, which is a topological order."""
    found, waiting = {root}, [root]
    while waiting:
        node = waiting.pop()
        if node.backward is None:
            raise AutogradError(
                f"backward: an earlier backward() has freed the graph at {node.name}: "
                "run the forward pass again, or pass retain_graph=True the first time"
            )
        for writes, count in node.saved:
            if writes.count != count:
                raise AutogradError(
                    f"backward: a tensor that {node.name} needs was changed in place after the "
                    "forward pass: call backward() before the change or the optimizer's step()"
                )
        for parent in node.inputs:
            if isinstance(parent, Node) and parent not in found:
                found.add(parent)
                waiting.append(parent)
    return sorted(found, key=lambda node: node.order)
