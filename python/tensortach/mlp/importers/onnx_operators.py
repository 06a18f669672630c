"""What each ONNX operator does to a value that depends on the model's input."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tensortach.base.optional import require
from tensortach.mlp.importers.onnx_values import Answers, Constant, Node, Rows, Value
from tensortach.mlp.readout import Readout

_ZERO, _ONE = np.zeros(()), np.ones(())


def apply_operator(node: Node) -> Value:
    first = node.inputs[0]
    if isinstance(first, Answers) and node.op in _KEEP_ANSWERS:
        return first
    if node.op == "LogSoftmax":
        raise node.refusal("the engine has no log-softmax: end the model with softmax or logits")
    if node.op not in _OPERATORS:
        raise node.refusal("this operator is no part of an MLP that the engine runs")
    return _OPERATORS[node.op](node)


def _scaled(node: Node, rows: Rows, scale: Constant, offset: Constant) -> Rows:
    if scale.size == offset.size == 1:
        # One number for all features may be a step of an activation that is spelled out.
        shape = (1,) * (max(scale.ndim, offset.ndim) - len(rows.shape)) + rows.shape
        return node.result(rows.expression.scaled(float(scale.item()), float(offset.item())), shape)
    scale, offset = node.per_feature(rows, scale), node.per_feature(rows, offset)
    return node.result(rows.affine().scaled(scale, offset), rows.shape)


def _arithmetic(node: Node) -> Rows:
    left, right = node.inputs
    sign = -1.0 if node.op == "Sub" else 1.0
    if node.op == "Div":
        return _scaled(node, node.rows(0), 1 / node.constant(1).astype(np.float64), _ZERO)
    if isinstance(left, Rows) and isinstance(right, Rows):
        a, b = left.expression, right.expression
        joined = a.times(b) if node.op == "Mul" else a.plus(b.scaled(sign, 0.0))
        if joined is None or left.shape != right.shape:
            raise node.refusal("it joins two branches, as a skip connection or a gate does")
        return node.result(joined, left.shape)
    side = 0 if isinstance(left, Rows) else 1
    rows, constant = node.rows(side), node.constant(1 - side)
    if node.op == "Mul":
        return _scaled(node, rows, constant, _ZERO)
    if side == 0:
        return _scaled(node, rows, _ONE, sign * constant)
    return _scaled(node, rows, sign * _ONE, constant)


def _power(node: Node) -> Rows:
    rows, exponent = node.rows(), node.constant(1)
    power = rows.expression.times(rows.expression)
    if power is not None and np.all(exponent == 3):
        power = power.times(rows.expression)
    elif not np.all(exponent == 2):
        power = None
    if power is None:
        raise node.refusal("this power is no part of an activation")
    return node.result(power, rows.shape)


def _matrix_product(node: Node) -> Rows:
    rows, matrix, bias = node.rows(), node.constant(1), node.optional(2)
    node.require_whole_rows(rows, 0 if node.attributes.get("transA") else -1)
    if node.attributes.get("transB"):
        matrix = matrix.T
    if matrix.ndim not in (1, 2) or len(matrix) != rows.width:
        raise node.refusal(f"weights of shape {matrix.shape} do not fit rows of {rows.width}")
    affine = rows.affine().times(matrix.reshape(rows.width, -1))
    product = node.result(affine, rows.shape[:-1] + matrix.shape[1:])
    offset = (
        0.0 if bias is None else node.attributes.get("beta", 1) * node.per_feature(product, bias)
    )
    return node.result(affine.scaled(node.attributes.get("alpha", 1.0), offset), product.shape)


def _batch_norm(node: Node) -> Rows:
    if node.attributes.get("training_mode"):
        raise node.refusal("it uses each batch's own statistics: export the model in eval mode")
    rows = node.rows()
    channels = (-1,) + (1,) * (len(rows.shape) - 2)
    gain, shift, mean, variance = (
        node.constant(index).astype(np.float64).reshape(channels) for index in range(1, 5)
    )
    scale = gain / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return _scaled(node, rows, scale, shift - mean * scale)


def _scaler(node: Node) -> Rows:
    scale = np.array(node.attributes.get("scale", 1.0))
    return _scaled(node, node.rows(), scale, -np.array(node.attributes.get("offset", 0.0)) * scale)


def _apply(function: str, node: Node, index: int = 0) -> Rows:
    rows = node.rows(index)
    result = rows.expression.through(function)
    if result is None:
        raise rows.not_an_activation()
    return node.result(result, rows.shape)


def _gelu(node: Node) -> Rows:
    return _apply("gelu_tanh" if node.attributes.get("approximate") == b"tanh" else "gelu", node)


def _swish(node: Node) -> Rows:
    if node.attributes.get("alpha", 1) != 1:
        raise node.refusal("only an alpha of 1 is SiLU")
    return _apply("silu", node)


def _clip(node: Node) -> Rows:
    low = node.attributes.get("min", node.optional(1))
    high = node.attributes.get("max", node.optional(2))
    if low != 0 or (high is not None and high < np.finfo(np.float32).max):
        raise node.refusal("only a clip from 0 with no upper limit is ReLU")
    return _apply("relu", node)


def _maximum(node: Node) -> Rows:
    side = 0 if isinstance(node.inputs[0], Rows) else 1
    if len(node.inputs) != 2 or node.constant(1 - side).any():
        raise node.refusal("only the maximum with 0 is ReLU")
    return _apply("relu", node, side)


def _softmax(node: Node) -> Rows:
    node.require_whole_rows(node.rows(), node.attributes.get("axis", -1 if node.opset >= 13 else 1))
    return _apply("softmax", node)


def _unchanged(node: Node) -> Rows:
    return node.rows()


def _dropout(node: Node) -> Rows:
    if node.optional(2):
        raise node.refusal("it drops values at random: export the model in eval mode")
    return node.rows()


def _cast(node: Node) -> Rows:
    types = require("onnx").TensorProto
    if node.attributes["to"] not in (types.FLOAT, types.DOUBLE):
        raise node.refusal(f"it rounds to {types.DataType.Name(node.attributes['to']).lower()}")
    return node.rows()


def _shape(node: Node) -> Constant:
    start, end = node.attributes.get("start"), node.attributes.get("end")
    return np.array(node.rows().shape[start:end], np.int64)


def _reshape(node: Node) -> Rows:
    rows = node.rows()
    # A view of one number: NumPy works out the new shape, and no memory is needed.
    view = np.broadcast_to(False, rows.shape)
    axes = node.attributes.get("axes", node.optional(1))
    if node.op == "Flatten":
        view = view.reshape(math.prod(rows.shape[: node.attributes.get("axis", 1)]), -1)
    elif node.op == "Squeeze":
        view = view.squeeze(None if axes is None else tuple(axes))
    elif node.op == "Unsqueeze":
        view = np.expand_dims(view, tuple(node.constant(1) if axes is None else axes))
    else:
        sizes = [size or rows.shape[axis] for axis, size in enumerate(node.constant(1))]
        try:
            view = view.reshape(sizes)
        except ValueError:
            raise node.refusal(f"its shape does not fit rows of {rows.width} values") from None
    return replace(rows, shape=view.shape)


def _two_classes(node: Node) -> Rows:
    """`[1 - p, p]`, which is how a binary classifier gives its probabilities."""
    if len(node.inputs) == 2 and node.rows(1).width == 1:
        rows = node.rows(1)
        node.require_whole_rows(rows, node.attributes["axis"])
        total = node.rows(0).expression.plus(rows.expression)
        is_complement = total is not None and total.plain.coef.tolist() == [1.0]
        logit, activation = rows.affine().finished or (None, None)
        if is_complement and logit is not None and activation == "sigmoid":
            return node.result(logit.two_classes(), (*rows.shape[:-1], 2))
    raise node.refusal("it joins branches")


def _arg_max(node: Node) -> Answers:
    rows = node.rows()
    node.require_whole_rows(rows, node.attributes.get("axis", 0))
    return Answers(rows, Readout("classification"))


def _binarizer(node: Node) -> Answers:
    if node.attributes.get("threshold") != 0.5:
        raise node.refusal("only a threshold of 0.5 on the last layer is supported")
    return Answers(node.rows(), Readout("multilabel"))


def _look_up_labels(node: Node) -> Answers:
    answers = node.inputs[1]
    if not isinstance(answers, Answers) or answers.readout.task != "classification":
        raise node.refusal("it picks values out, and only a look-up of class labels is supported")
    labels = node.constant(0)
    if labels.shape != (answers.scores.width,):
        raise node.refusal(f"it has {labels.size} labels for {answers.scores.width} classes")
    dtype = {"O": str, "i": np.int64}.get(labels.dtype.kind, labels.dtype)
    return Answers(answers.scores, Readout("classification", labels.astype(dtype)))


_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_KEEP_ANSWERS = ("Cast", "Identity", *_RESHAPES)
_OPERATORS: dict[str, Callable[[Node], Value]] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    **dict.fromkeys(("Gemm", "MatMul"), _matrix_product),
    **dict.fromkeys(("ArrayFeatureExtractor", "Gather"), _look_up_labels),
    **dict.fromkeys(("Identity", "ZipMap"), _unchanged),
    **dict.fromkeys(_RESHAPES, _reshape),
    **{op: partial(_apply, op.lower()) for op in ("Erf", "Relu", "Sigmoid", "Tanh")},
    "ArgMax": _arg_max,
    "BatchNormalization": _batch_norm,
    "Binarizer": _binarizer,
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _two_classes,
    "Dropout": _dropout,
    "Gelu": _gelu,
    "Max": _maximum,
    "Neg": lambda node: _scaled(node, node.rows(), -_ONE, _ZERO),
    "Pow": _power,
    "Scaler": _scaler,
    "Shape": _shape,
    "Softmax": _softmax,
    "Swish": _swish,
}
