"""A module of ours, run with an observer between it and the backend's operations."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tensortach import backend
from tensortach.backend.block_by_parts import block_by_parts
from tensortach.models.eager import Eager
from tensortach.models.modules import evaluating

Observer = Callable[[str, int, Callable[[], Any]], Any]
"""Given an operation's name, its multiply-accumulates and the operation, it runs it."""


@contextmanager
def watching(model: Eager, observer: Observer) -> Iterator[Eager]:
    """Gives a copy of the model, since packed layers would go round the observer.

    The backend is replaced for the whole process, so other threads' operations are seen too.
    """
    real, model = backend.active, copy.deepcopy(model)
    backend.active = _Overlay(real, ops=_WatchedOps(real.ops, observer))
    try:
        with evaluating(model.function):
            yield model
    finally:
        backend.active = real


class _Overlay:
    def __init__(self, inner: object, **replaced: object) -> None:
        self._inner = inner
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class _WatchedOps:
    def __init__(self, ops: Any, observer: Observer) -> None:
        self._ops, self._observer = ops, observer

    def __getattr__(self, name: str) -> Any:
        operation = getattr(self._ops, name)
        return lambda *args, **kwargs: self._observer(
            name, _macs(name, args), partial(operation, *args, **kwargs)
        )

    def pack_linear(self, weight: Any, bias: Any) -> _Overlay:
        packed = self._ops.pack_linear(weight, bias)

        def forward(x: Any, *rest: Any) -> Any:
            return self._observer("linear", len(x) * weight.size, partial(packed.forward, x, *rest))

        return _Overlay(packed, forward=forward)

    def transformer_block(self: Any, *arguments: Any) -> Any:
        return block_by_parts(self, *arguments)


def _macs(name: str, args: tuple[Any, ...]) -> int:
    if name == "linear":
        return int(len(args[0]) * args[1].size)
    if name == "matmul":
        a, b = (operand.shape for operand in args)
        return math.prod((*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:], b[-1]))
    if name == "attention":
        return int(2 * args[0].query.size * args[0].key.shape[1])
    return 0
