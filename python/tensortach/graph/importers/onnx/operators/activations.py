"""Activations. Those that a dense node lacks are spelled with elementwise operations."""

import numpy as np

from tensortach.graph.importers.onnx.node import Entry, Node
from tensortach.graph.ir import Value

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_SELU_ALPHA, _SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875


def _relu(n: Node) -> Value:
    return n.b.elementwise("max", n[0], 0)


def _elu(n: Node, default_alpha: float = 1.0) -> Value:
    b, x, alpha = n.b, n[0], n.attribute("alpha", default_alpha)
    if alpha == 1:
        return b.elementwise("elu", x)
    below = b.mul(b.elementwise("expm1", x), alpha)
    return b.elementwise("where", b.elementwise("less", x, 0), below, x)


def _celu(n: Node) -> Value:
    b, x, alpha = n.b, n[0], n.attribute("alpha", 1.0)
    if alpha == 1:
        return b.elementwise("elu", x)
    below = b.mul(b.elementwise("expm1", b.div(x, alpha)), alpha)
    return b.add(_relu(n), b.elementwise("min", below, 0))


def _gelu(n: Node) -> Value:
    is_exact = n.choice("approximate", "none", "tanh") == "none"
    return n.b.elementwise("gelu" if is_exact else "gelu_tanh", n[0])


def _mish(n: Node) -> Value:
    return n.b.mul(n[0], n.b.elementwise("tanh", n.b.elementwise("softplus", n[0])))


def _swish(n: Node) -> Value:
    return n.b.mul(n[0], n.b.elementwise("sigmoid", n.b.mul(n[0], n.attribute("alpha", 1.0))))


def _ramp(n: Node, slope: float, offset: float) -> Value:
    line = n.b.add(n.b.mul(n[0], slope), offset)
    return n.b.elementwise("min", n.b.elementwise("max", line, 0), 1)


def _clip(n: Node) -> Value:
    x = n[0]
    for operation, index, name, sign in (("max", 1, "min", -1), ("min", 2, "max", 1)):
        limit = n.optional(index) or n.b.constant(n.attribute(name, sign * np.inf))
        if limit.scalar is None or not sign * limit.scalar >= _LARGEST_FLOAT:
            x = n.b.elementwise(operation, x, limit)
    return x


OPERATORS: dict[str, Entry] = {
    "Celu": _celu,
    "Clip": _clip,
    "Elu": _elu,
    "Gelu": _gelu,
    "HardSigmoid": lambda n: _ramp(n, n.attribute("alpha", 0.2), n.attribute("beta", 0.5)),
    "HardSwish": lambda n: n.b.mul(n[0], _ramp(n, 1 / 6, 0.5)),
    "LeakyRelu": lambda n: n.b.elementwise("prelu", n[0], n.attribute("alpha", 0.01)),
    "Mish": _mish,
    "PRelu": lambda n: n.b.elementwise("prelu", n[0], n[1]),
    "Relu": _relu,
    "Selu": lambda n: n.b.mul(_elu(n, _SELU_ALPHA), n.attribute("gamma", _SELU_GAMMA)),
    "Sigmoid": lambda n: n.b.elementwise("sigmoid", n[0]),
    "Softplus": lambda n: n.b.elementwise("softplus", n[0]),
    "Softsign": lambda n: n.b.div(n[0], n.b.add(n.b.elementwise("abs", n[0]), 1)),
    "Swish": _swish,
    "Tanh": lambda n: n.b.elementwise("tanh", n[0]),
}
