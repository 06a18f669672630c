"""Reads an imported graph as the layers of an MLP, or names the step that is no part of one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from tensortach.backend import ACTIVATIONS
from tensortach.base.arrays import Array
from tensortach.base.errors import UnsupportedModelError
from tensortach.graph import sizes
from tensortach.graph.index_map import IndexMap
from tensortach.graph.ir import Op, Value, ops_in_order
from tensortach.mlp.importers.affine import Affine, Doubles
from tensortach.mlp.importers.elementwise import Expression

# Stands in for a free batch size. A prime, so that no reshape can split it.
_ANY_BATCH = 1_000_003
_LARGEST = float(np.finfo(np.float32).max)
_NO_PART = "this operator is no part of an MLP"


class _Rows(NamedTuple):
    """A function of the input, whose elements lie row after row. `origin` computed it."""

    expression: Expression
    origin: Op | None

    @property
    def width(self) -> int:
        return self.expression.z.width


def read_network(
    x: Value, width: int, y: Value, describe: Callable[[str], str], doubles: Iterable[Array] = ()
) -> Affine:
    """Returns the network from `x`, in rows of `width` values, to `y`.

    `describe` turns an operation's name into words for an error. `doubles` are the source's float64
    constants, which the graph has rounded: a large mean needs all of its digits.
    """
    return _Reader(x, width, describe, doubles).read(y)


class _Reader:
    def __init__(
        self, x: Value, width: int, describe: Callable[[str], str], doubles: Iterable[Array]
    ) -> None:
        self._rows = {x: _Rows(Expression(Affine(width)), None)}
        self._describe = describe
        self._unrounded = {array.astype(np.float32).tobytes(): array for array in doubles}

    def read(self, y: Value) -> Affine:
        readers: dict[str, Callable[[Op], Expression | Affine]] = {
            "view": self._view,
            "reshape": lambda op: self._expression(op, op.operands[0]),
            "dense": self._dense,
            "elementwise": self._elementwise,
            "softmax": self._softmax,
            "assemble": self._two_classes,
        }
        for op in ops_in_order([y]):
            if not any(value in self._rows for value in op.operands):
                continue  # A constant that is as large as the batch, or a size.
            if op.kind not in readers:
                raise self._refusal(op, _NO_PART)
            result = readers[op.kind](op)
            expression = result if isinstance(result, Expression) else Expression(result)
            origin = self._rows[op.operands[0]].origin if op.kind in ("view", "reshape") else op
            self._rows[op.outputs[0]] = _Rows(expression, origin)
        if y not in self._rows:
            raise UnsupportedModelError("an MLP has one output computed from its input")
        return self._affine(y)

    def _refusal(self, op: Op | None, reason: str) -> UnsupportedModelError:
        what = "the input" if op is None else self._describe(op.name)
        return UnsupportedModelError(f"cannot import {what}: {reason}")

    def _expression(self, op: Op, value: Value) -> Expression:
        if value not in self._rows:
            raise self._refusal(op, "its input is not the previous layer's output")
        return self._rows[value].expression

    def _affine(self, value: Value) -> Affine:
        affine = self._rows[value].expression.as_affine()
        if affine is None:
            raise self._not_an_activation(value)
        return affine

    def _not_an_activation(self, value: Value) -> UnsupportedModelError:
        return self._refusal(self._rows[value].origin, "its result is none of an MLP's activations")

    def _through(self, value: Value, function: str) -> Expression:
        result = self._rows[value].expression.through(function)
        if result is None:
            raise self._not_an_activation(value)
        return result

    def _view(self, op: Op) -> Expression:
        (x,), (index,) = op.operands, op.options
        is_whole = sizes.product(x.shape) == sizes.product(index.shape)
        if not is_whole or IndexMap.box(x.shape).reshaped(index.shape) != (index, []):
            raise self._refusal(op, "it picks out values, repeats them or changes their order")
        return self._rows[x].expression

    def _dense(self, op: Op) -> Affine:
        (x,), (activation, patch_axes, _) = op.operands, op.options
        weights, bias, scale = (None if w is None else w.constant for w in op.weights)
        if patch_axes != 1 or weights is None:
            raise self._refusal(op, _NO_PART)
        if len(weights) != self._rows[x].width:
            reason = f"its input's last axis is not a whole row of {self._rows[x].width} values"
            raise self._refusal(op, reason)
        affine = self._affine(x).times(weights)
        affine = affine.scaled(1.0 if scale is None else scale, 0.0 if bias is None else bias)
        return affine if activation == "identity" else affine.activated(activation)

    def _softmax(self, op: Op) -> Expression:
        (x,), (form, axes) = op.operands, op.options
        if form == "log":
            raise self._refusal(op, "an MLP has no log-softmax: end it with softmax or logits")
        shape = _shape(x)
        row_axes = range(axes[0] if axes else len(shape), len(shape))
        is_last = all(axis in axes or shape[axis] == 1 for axis in row_axes)
        if not is_last or math.prod(shape[axis] for axis in axes) != self._rows[x].width:
            along = f"axis {axes[0]}" if axes else "an axis of length 1"
            raise self._refusal(op, f"it works along {along}, not along each row's features")
        return self._through(x, "softmax")

    def _elementwise(self, op: Op) -> Expression | Affine:
        operation, x = op.options[0], op.operands[0]
        if operation in ("add", "sub", "mul", "div"):
            return self._arithmetic(op, operation)
        expression = self._expression(op, x)
        if operation in (*ACTIVATIONS, "erf"):
            return self._through(x, operation)
        if operation == "neg":
            return expression.scaled(-1.0, 0.0)
        if operation == "to_float32" and self._rows[x].origin is None:
            return expression
        if operation in ("min", "max") and (limit := op.operands[1].constant) is not None:
            if operation == "max" and not limit.any():
                return self._through(x, "relu")
            if (limit >= _LARGEST if operation == "min" else limit <= -_LARGEST).all():
                return expression
            raise self._refusal(op, "only a clip from 0 with no upper limit is ReLU")
        if operation == "prelu":
            raise self._refusal(op, "an MLP's leaky ReLU has a slope of 0.01")
        reason = "an MLP has no such activation, or not with these attributes"
        raise self._refusal(op, f"{reason}: it computes {operation}")

    def _arithmetic(self, op: Op, operation: str) -> Expression | Affine:
        left, right = op.operands
        if operation == "div" and right in self._rows:
            raise self._refusal(op, "it divides by a value that depends on the data")
        sign = -1.0 if operation == "sub" else 1.0
        if left in self._rows and right in self._rows:
            a, b = self._rows[left].expression, self._rows[right].expression
            joined = a.times(b) if operation == "mul" else a.plus(b.scaled(sign, 0.0))
            if joined is None or left.shape != right.shape:
                raise self._refusal(
                    op, "it joins two branches, as a skip connection or a gate does"
                )
            return joined
        x, other = (left, right) if left in self._rows else (right, left)
        values = self._per_feature(op, x, other)
        scale, offset = {
            "add": (1.0, values),
            "sub": (1.0, -values) if x is left else (-1.0, values),
            "mul": (values, 0.0),
            "div": (1 / values, 0.0),
        }[operation]
        if values.size == 1:
            # One number for all features may be a step of an activation that is spelled out.
            return self._rows[x].expression.scaled(
                np.asarray(scale).item(), np.asarray(offset).item()
            )
        return self._affine(x).scaled(scale, offset)  # type: ignore[arg-type]

    def _per_feature(self, op: Op, x: Value, other: Value) -> Doubles:
        """The constant `other`, broadcast against `x`, as one value or one for each feature."""
        constant, shape = _unbroadcast(other), _shape(x)
        if constant is None:
            raise self._refusal(op, "it depends on the batch size")
        constant = self._unrounded.get(constant.tobytes(), constant).reshape(constant.shape)
        if x.shape == op.outputs[0].shape:
            if constant.size == 1:
                return constant.astype(np.float64).ravel()
            for start in range(len(shape) + 1):
                row_shape = (1,) * start + shape[start:]
                if math.prod(row_shape) == self._rows[x].width:
                    lengths: tuple[int, ...] = constant.shape
                    if all(own in (1, n) for own, n in zip(lengths, row_shape, strict=True)):
                        return np.broadcast_to(constant, row_shape).astype(np.float64).ravel()
                    break
        raise self._refusal(
            op, f"its constant of shape {constant.shape} is not one value per feature"
        )

    def _two_classes(self, op: Op) -> Affine:
        """`[1 - p, p]`, which is how a binary classifier gives its probabilities."""
        parts = [self._rows.get(value) for value in op.operands]
        first, second = parts if len(parts) == 2 else (None, None)
        if first and second and second.width == 1 and op.options[1].start[-1] == 1:
            total = first.expression.plus(second.expression)
            is_complement = total is not None and total.plain.coef.tolist() == [1.0]
            logit, activation = self._affine(op.operands[1]).finished or (None, None)
            if is_complement and logit is not None and activation == "sigmoid":
                return logit.two_classes()
        raise self._refusal(op, "it joins branches, or pads")


def _shape(value: Value) -> tuple[int, ...]:
    return tuple(sizes.evaluate(size, _ANY_BATCH) for size in value.shape)


def _unbroadcast(value: Value) -> Array | None:
    """A constant, with length 1 on each axis along which it only repeats."""
    if (op := value.made_by("view")) and op.operands[0].scalar is not None:
        return np.full((1,) * value.rank, op.operands[0].scalar)
    if (op and (data := op.operands[0].constant) is not None) and not any(op.options[0].start):
        index = op.options[0]
        kept = [
            size if any(step) else 1 for size, step in zip(index.shape, index.steps, strict=True)
        ]
        is_plain = IndexMap.box(data.shape).reshaped(kept) == (
            IndexMap.of(kept, index.start, index.steps),
            [],
        )
        return data.reshape(kept) if is_plain and sizes.product(kept) == data.size else None
    if (data := value.constant) is None:
        return None
    return data[tuple(slice(None) if stride else slice(1) for stride in data.strides) or ...]
