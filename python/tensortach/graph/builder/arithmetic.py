"""Elementwise operations and reductions.

These work on the source of a transposed operand, and transpose their result. So a bias or an
activation meets the product that it follows, whatever axis order the model uses between them.
"""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.graph import sizes
from tensortach.graph.builder.views import Views
from tensortach.graph.index_map import IndexMap, inverse
from tensortach.graph.ir import Value
from tensortach.graph.sizes import Dim

ACTIVATIONS = (
    "relu",
    "sigmoid",
    "tanh",
    "gelu",
    "gelu_tanh",
    "silu",
    "elu",
    "leaky_relu",
    "relu6",
    "hard_swish",
)
NUMBERS = ("float32", "int32", "int64")
COMPUTED_TYPES = (*NUMBERS, "bool")
STORED_TYPES = (*COMPUTED_TYPES, "float16", "int8", "uint8")

_FLOAT_FUNCTIONS = ("exp", "log", "sqrt", "erf", "sin", "cos", "softplus", "expm1", "prelu")
_ARITHMETIC = ("neg", "abs", "sign", "add", "sub", "mul", "div", "mod", "pow", "min", "max")
_TYPES_OF_OPERATION = {
    **dict.fromkeys((*ACTIVATIONS, *_FLOAT_FUNCTIONS), ("float32",)),
    **dict.fromkeys(("floor", "ceil", "round", "is_nan"), ("float32",)),
    **dict.fromkeys((*_ARITHMETIC, "less", "less_equal"), NUMBERS),
    **dict.fromkeys(("equal", "where"), COMPUTED_TYPES),
    **dict.fromkeys(("not", "and", "or"), ("bool",)),
    **{f"to_{dtype}": STORED_TYPES for dtype in COMPUTED_TYPES},
}
_PREDICATES = ("is_nan", "less", "less_equal", "equal")
# The second operand that leaves the first as it is.
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}
_MAX_SIZES_IN_A_TENSOR = 256


class Arithmetic(Views):
    def elementwise(self, operation: str, *arguments: Value | float) -> Value:
        """An instruction of docs/graph-file.md, with NumPy's broadcasting.

        A Python number takes the type of the other operands.
        """
        typed = arguments[1:] if operation == "where" else arguments
        dtype = next((x.dtype for x in typed if isinstance(x, Value)), "float32")
        operands = [x if isinstance(x, Value) else self.constant(x, dtype) for x in arguments]
        dtypes = [x.dtype for x in operands]
        if dtypes != ["bool"] * (len(arguments) - len(typed)) + [dtype] * len(typed):
            raise InputError(f"its operands have the types {dtypes}, which do not go together")
        require_type(dtype, _TYPES_OF_OPERATION[operation])
        result_type = "bool" if operation in _PREDICATES else dtype
        result_type = operation[3:] if operation.startswith("to_") else result_type
        shape = self.broadcast_shape(*(x.shape for x in operands))
        # What is the same along an axis is computed once, and broadcast afterwards.
        operands = [self._unbroadcast(self.aligned(x, shape)) for x in operands]
        if operation in ("add", "mul", "min", "max") and operands[0].constant is not None:
            operands.reverse()
        result = (
            self._simplified(operation, operands)
            or self._on_sizes(operation, operands, result_type)
            or self._before_flattening(operation, operands)
            or self._before_transposing(operation, operands, result_type)
        )
        return self.broadcast(result, shape)

    def add(self, a: Value | float, b: Value | float) -> Value:
        return self.elementwise("add", a, b)

    def sub(self, a: Value | float, b: Value | float) -> Value:
        return self.elementwise("sub", a, b)

    def mul(self, a: Value | float, b: Value | float) -> Value:
        return self.elementwise("mul", a, b)

    def div(self, a: Value | float, b: Value | float) -> Value:
        return self.elementwise("div", a, b)

    def cast(self, x: Value, dtype: str) -> Value:
        if x.dtype == dtype:
            return x
        if x.constant is not None and (x.dtype not in COMPUTED_TYPES or dtype not in NUMBERS):
            return self.constant(x.constant.astype(dtype))
        if x.data is not None and {x.dtype, dtype} == {"int32", "int64"}:
            return self.known(x.data if x.constant is None else x.data.astype(dtype), dtype)
        if dtype not in COMPUTED_TYPES:
            raise UnsupportedModelError(f"it rounds to {dtype}")
        return self.elementwise(f"to_{dtype}", x)

    def activation(self, x: Value, name: str) -> Value:
        """Any activation of a dense layer, `identity` and `softmax` included."""
        if name == "softmax":
            return self.softmax(x)
        return x if name == "identity" else self.elementwise(name, x)

    def reduce(self, x: Value, how: str, axes: Sequence[int], keep: bool = True) -> Value:
        """A reduction of docs/graph-file.md. Under `keep` its axes stay, with length 1."""
        require_type(x.dtype, COMPUTED_TYPES if how in ("max", "min") else NUMBERS)
        axes = [axis % x.rank for axis in axes]
        dtype = "int64" if "arg" in how else x.dtype
        if all(x.shape[axis] == 1 for axis in axes):
            result = self.full(x.shape, 0, dtype) if "arg" in how else x
        else:
            result = self._along(x, axes, "reduce", dtype, [how])
        kept = [axis for axis in range(x.rank) if keep or axis not in axes]
        return self.transpose(result, kept)

    def softmax(self, x: Value, axes: Sequence[int] = (-1,), log: bool = False) -> Value:
        require_type(x.dtype, ("float32",))
        return self._along(x, axes, "softmax", x.dtype, ["log" if log else "plain"])

    def cumsum(self, x: Value, axis: int) -> Value:
        require_type(x.dtype, NUMBERS)
        return self._along(x, [axis], "cumsum", x.dtype, [])

    def normalize(self, x: Value, axes: Sequence[int], epsilon: float, how: str = "layer") -> Value:
        """A `layer` or `rms` norm without weights. A scale and a shift after it are fused in."""
        require_type(x.dtype, ("float32",))
        count = sizes.product(x.shape[axis] for axis in axes)
        if not isinstance(count, int):
            x = self.sub(x, self.reduce(x, "mean", axes)) if how == "layer" else x
            variance = self.reduce(self.mul(x, x), "mean", axes)
            return self.div(x, self.elementwise("sqrt", self.add(variance, epsilon)))
        weights = [self.full([count], 1), self.full([count], 0), self.full([1], epsilon)]
        return self._along(x, axes, "norm", x.dtype, [how], weights)

    def untransposed(self, x: Value) -> tuple[Value, list[int | None]]:
        """A value and an order of its axes that give `x`. It is `x` unless that is a transpose."""
        op = x.made_by("view")
        order = op.options[0].as_order(op.operands[0].shape) if op else None
        return (op.operands[0], order) if op and order is not None else (x, list(range(x.rank)))

    def _along(
        self,
        x: Value,
        axes: Sequence[int],
        kind: str,
        dtype: str,
        options: Sequence[str],
        weights: Sequence[Value] = (),
    ) -> Value:
        source, order = self.untransposed(x)
        own = tuple(
            sorted(a for axis in axes if x.shape[axis] != 1 and (a := order[axis]) is not None)
        )
        shape = [1 if kind == "reduce" and a in own else n for a, n in enumerate(source.shape)]
        (result,) = self.emit(kind, [source], [(dtype, tuple(shape))], [*options, own], weights)
        return self.transpose(result, order)

    def _unbroadcast(self, x: Value) -> Value:
        """`x` with length 1 on each axis along which it repeats one value."""
        if op := x.made_by("view"):
            moves = [any(step) for step in op.options[0].steps]
        elif x.constant is not None and x.constant.size:
            moves = [stride != 0 for stride in x.constant.strides]
        else:
            return x
        shape = [size if move else 1 for size, move in zip(x.shape, moves, strict=True)]
        return self.view(x, IndexMap.box(shape))

    def _before_flattening(self, operation: str, operands: list[Value]) -> Value | None:
        """The operation on the rows that its operands were reshaped from."""
        if not (op := operands[0].made_by("reshape")):
            return None
        shape, rows = operands[0].shape, op.operands[0].shape
        sources = []
        for x in operands:
            if (op := x.made_by("reshape")) and (x.shape, op.operands[0].shape) == (shape, rows):
                sources.append(op.operands[0])
            elif x.constant is not None and sizes.product(x.shape[:-1]) == 1:
                sources.append(self.transpose(x, [x.rank - 1]))
            else:
                return None
        if rows[-1] != shape[-1]:
            return None
        return self.reshape(self.elementwise(operation, *sources), shape)

    def _before_transposing(self, operation: str, operands: list[Value], dtype: str) -> Value:
        shape = self.broadcast_shape(*(x.shape for x in operands))
        whole = [self.untransposed(x) for x in operands if x.shape == shape and x.data is None]
        whole.sort(key=lambda pair: not pair[0].made_by("dense", "depthwise"))
        source, order = whole[0] if whole else self.untransposed(Value(dtype, shape))
        operands = [self.transpose(x, inverse(order, source.rank)) for x in operands]
        options = [operation, *range(len(operands))]
        (result,) = self.emit("elementwise", operands, [(dtype, source.shape)], options)
        return self.transpose(result, order)

    def _simplified(self, operation: str, operands: list[Value]) -> Value | None:
        x, number = operands[0], operands[-1].scalar
        if operation == "where" and x.scalar is not None:
            return operands[1 if x.scalar else 2]
        if len(operands) != 2 or number is None:
            return None
        if _NEUTRAL.get(operation) == number:
            return x
        if operation == "pow" and number in (2, 3):
            return self.mul(self.mul(x, x), x) if number == 3 else self.mul(x, x)
        if x.dtype != "float32":
            return None
        if (operation, number) == ("pow", 0.5):
            return self.elementwise("sqrt", x)
        if (operation, number) == ("prelu", float(np.float32(0.01))):
            return self.elementwise("leaky_relu", x)
        return self.elementwise("relu", x) if (operation, number) == ("max", 0) else None

    def _on_sizes(self, operation: str, operands: list[Value], dtype: str) -> Value | None:
        """Shape arithmetic, if the result is a formula or a comparison that can be decided."""
        arrays = [x.data for x in operands if x.data is not None]
        if len(arrays) < len(operands) or all(x.constant is not None for x in operands):
            return None
        formulas: dict[str, Callable[..., Dim | None]] = {
            **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
            "abs": lambda a: sizes.maximum(a, -a),
            "div": self._quotient,
            "mod": lambda a, b: a - b * self._quotient(a, b),
            "min": self.minimum,
            "max": self.maximum,
            "where": lambda condition, a, b: a if condition else b,
            "less": lambda a, b: self._decide(a + 1, b),
            "less_equal": self._decide,
            "equal": self._decide_equal,
        }
        together = np.broadcast(*(array.astype(object) for array in arrays))
        if operation not in formulas or together.size > _MAX_SIZES_IN_A_TENSOR:
            return None
        results = [formulas[operation](*arguments) for arguments in together]
        if None in results:
            return None
        return self.sizes(np.array(results, object).reshape(together.shape), dtype)

    def _quotient(self, a: Dim, b: Dim) -> Dim:
        """Rounds toward zero, as the division of integer tensors does."""
        if sizes.at_most(b, -1):
            return -self._quotient(a, -b)
        if (exact := sizes.exact_quotient(a, b)) is not None:
            return exact
        self.require(1, b, f"the divisor {b} must be positive")
        return sizes.maximum(a, 0) // b - sizes.maximum(-a, 0) // b

    def _decide(self, smaller: Dim, larger: Dim) -> bool | None:
        if self.at_most(smaller, larger):
            return True
        return False if self.at_most(larger + 1, smaller) else None

    def _decide_equal(self, a: Dim, b: Dim) -> bool | None:
        if a == b:
            return True
        return False if self.at_most(a + 1, b) or self.at_most(b + 1, a) else None


def require_type(dtype: str, allowed: Sequence[str]) -> None:
    if dtype not in allowed:
        raise UnsupportedModelError(
            f"it works on {dtype}, and the engine takes {', '.join(allowed)}"
        )
