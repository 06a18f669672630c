"""Arithmetic, comparisons, logic and casts."""

import math
from functools import partial, reduce

from tensortach.base.errors import UnsupportedModelError
from tensortach.graph.importers.onnx.node import Entry, Node
from tensortach.graph.importers.onnx.quantized import along_axis
from tensortach.graph.importers.onnx.tensors import type_name
from tensortach.graph.ir import Value

_UNARY = ("Abs", "Ceil", "Cos", "Erf", "Exp", "Expm1", "Floor", "Log", "Neg", "Not", "Round")
_BINARY = ("Add", "And", "Div", "Equal", "Less", "Mul", "Or", "Sub")


def _instruction(operation: str, order: tuple[int, ...], n: Node) -> Value:
    return n.b.elementwise(operation, *(n[index] for index in order))


def _of_all(operation: str, n: Node) -> Value:
    return reduce(partial(n.b.elementwise, operation), n.operands)


def _pow(n: Node) -> Value:
    base, exponent = n[0], n[1]
    dtype = "float32" if exponent.dtype == "float32" else base.dtype
    power = n.b.elementwise("pow", n.b.cast(base, dtype), n.b.cast(exponent, dtype))
    return n.b.cast(power, base.dtype)


def _mod(n: Node) -> Value:
    apply, divisor = n.b.elementwise, n[1]
    rest = apply("mod", n[0], divisor)
    if n.flag("fmod"):
        return rest
    if rest.data is not None and rest.constant is None:
        return apply("mod", apply("add", rest, divisor), divisor)
    # The result takes the divisor's sign.
    is_opposite = apply("less", apply("mul", apply("sign", rest), apply("sign", divisor)), 0)
    return apply("where", is_opposite, apply("add", rest, divisor), rest)


def _is_inf(n: Node) -> Value:
    signs = [s for s, name in ((1, "positive"), (-1, "negative")) if n.flag(f"detect_{name}", True)]
    tests = [n.b.elementwise("equal", n[0], sign * math.inf) for sign in signs]
    return reduce(partial(n.b.elementwise, "or"), tests or [n.b.full(n[0].shape, False, "bool")])


def _cast(n: Node) -> Value:
    # These two concern the 8-bit float types, which are refused.
    n.ignore("saturate", "round_mode")
    dtype = n[1].dtype if n.op == "CastLike" else type_name(n.attribute("to"))
    if dtype == "string" or dtype.startswith(("float8", "float6", "float4")):
        raise UnsupportedModelError(f"it converts to {dtype}")
    return n.b.cast(n[0], dtype)


def _dequantize(n: Node) -> Value:
    b, x = n.b, n[0]
    n.choice("block_size", 0)
    n.choice("output_dtype", 0, 1)
    if n[1].dtype != "float32":
        raise UnsupportedModelError(f"it gives {n[1].dtype}")
    zero = along_axis(n, n[2]) if n.optional(2) else 0
    return b.mul(b.sub(b.cast(x, "float32"), zero), along_axis(n, n[1]))


OPERATORS: dict[str, Entry] = {
    **{op: partial(_instruction, op.lower(), (0,)) for op in (*_UNARY, "Sign", "Sin", "Sqrt")},
    **{op: partial(_instruction, op.lower(), (0, 1)) for op in _BINARY},
    "Cast": _cast,
    "CastLike": _cast,
    "DequantizeLinear": _dequantize,
    "Greater": partial(_instruction, "less", (1, 0)),
    "GreaterOrEqual": partial(_instruction, "less_equal", (1, 0)),
    "IsInf": _is_inf,
    "IsNaN": partial(_instruction, "is_nan", (0,)),
    "LessOrEqual": partial(_instruction, "less_equal", (0, 1)),
    "Max": partial(_of_all, "max"),
    "Mean": lambda n: n.b.div(_of_all("add", n), len(n.inputs)),
    "Min": partial(_of_all, "min"),
    "Mod": _mod,
    "Pow": _pow,
    "Reciprocal": lambda n: n.b.div(1, n[0]),
    "Sum": partial(_of_all, "add"),
    "Where": partial(_instruction, "where", (0, 1, 2)),
    "Xor": lambda n: n.b.elementwise("not", n.b.elementwise("equal", n[0], n[1])),
}
