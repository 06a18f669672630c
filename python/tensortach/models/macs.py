"""Multiply-accumulates of matrix products and convolutions, given the shapes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

from tensortach.mlp import MLP
from tensortach.onnx_io.reading import all_nodes, graph_inputs

if TYPE_CHECKING:
    import onnx

Shape = tuple[int, ...]

_MATMULS = {"MatMul", "MatMulInteger", "QLinearMatMul", "Gemm", "QGemm", "FusedGemm", "MatMulNBits"}
_MATMULS |= {"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "FusedMatMul"}
# Where each has its weights.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "FusedConv": 1, "QLinearConv": 3, "ConvTranspose": 1}
_RECURRENT = {"RNN", "GRU", "LSTM"}
_LINEAR_MODELS = {"LinearClassifier", "LinearRegressor"}
_COUNTED = {*_MATMULS, *_CONVOLUTIONS, *_RECURRENT, *_LINEAR_MODELS, "Einsum"}
_WITHOUT_PRODUCTS = set(
    """Abs Acos Acosh Add And ArgMax ArgMin ArrayFeatureExtractor Asin Asinh Atan Atanh AveragePool
    BatchNormalization BiasGelu Binarizer Cast CastLike Ceil Celu Clip Compress Concat Constant
    ConstantOfShape Cos Cosh CumSum DepthToSpace DequantizeLinear Div Dropout DynamicQuantizeLinear
    Elu EmbedLayerNormalization Equal Erf Exp Expand EyeLike FastGelu Flatten Floor Gather
    GatherElements GatherND Gelu GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual
    GroupNormalization HardSigmoid HardSwish Hardmax Identity Imputer InstanceNormalization IsInf
    IsNaN LRN LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization Max
    MaxPool Mean Min Mish Mod Mul Neg NonZero Normalizer Not OneHot Or PRelu Pad Pow QLinearAdd
    QLinearGlobalAveragePool QLinearMul QuantizeLinear RMSNormalization Range Reciprocal ReduceL1
    ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
    Relu Reshape Resize Round Scaler ScatterElements ScatterND Selu SequenceAt Shape Sigmoid Sign
    Sin Sinh Size SkipLayerNormalization Slice Softmax Softplus Softsign SpaceToDepth Split
    SplitToSequence Sqrt Squeeze Sub Sum Swish Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu
    Unsqueeze Upsample Where Xor ZipMap""".split()  # noqa: SIM905
)
# From this input on, these take statistics or scales, which are not learned.
_FIRST_STATISTIC = {
    "BatchNormalization": 3,
    "DequantizeLinear": 1,
    "QuantizeLinear": 1,
    "Resize": 1,
}
_INTEGER_TYPES = (6, 7, 8, 9)  # int32, int64, string, bool: shapes, labels and masks


@dataclass
class Count:
    """Matrix products and convolutions only. `uncounted` names the operators without a formula.

    `macs` and `flops` are None for a callable that cannot be looked into.
    """

    params: int | None
    uncounted: list[str] = field(default_factory=list)
    macs_by_operator: Counter[str] | None = field(default_factory=Counter)

    @property
    def macs(self) -> int | None:
        return None if self.macs_by_operator is None else sum(self.macs_by_operator.values())

    @property
    def flops(self) -> int | None:
        return None if self.macs is None else 2 * self.macs


def count_mlp(mlp: MLP, rows: int) -> Count:
    weights = sum(inputs * outputs for inputs, outputs in pairwise(mlp.layer_sizes))
    return Count(weights + sum(mlp.layer_sizes[1:]), [], Counter(MatMul=rows * weights))


def shapes_needed(model: onnx.ModelProto) -> set[str]:
    nodes = [node for node in model.graph.node if node.op_type in _COUNTED]
    return {name for node in nodes for name in (*node.input, *node.output) if name}


def count_graph(model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> Count:
    """A product of two computed tensors, as attention has, is kept apart from one with weights."""
    macs: Counter[str] = Counter()
    uncounted = set()
    computed = {value.name for value in graph_inputs(model)}
    for node in model.graph.node:
        if computed.intersection(node.input):
            computed.update(node.output)
        inner = [part for attribute in node.attribute for part in all_nodes(attribute.g)]
        if node.op_type in _COUNTED:
            try:
                operator, count = _macs(node, shapes)
            except (KeyError, IndexError, ValueError):
                uncounted.add(node.op_type)
                continue
            is_attention = operator == "MatMul" and len(computed.intersection(node.input[:2])) == 2
            macs["Attention" if is_attention else operator] += count
        elif any(part.op_type not in _WITHOUT_PRODUCTS for part in inner or [node]):
            uncounted.add(node.op_type)
    return Count(_parameters(model), sorted(uncounted), macs)


def _macs(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> tuple[str, int]:
    attributes = {attribute.name: attribute for attribute in node.attribute}
    first = shapes[node.input[0]]
    if node.op_type in _MATMULS:
        transposed = "transA" in attributes and attributes["transA"].i
        return "MatMul", math.prod(shapes[node.output[0]]) * first[-2 if transposed else -1]
    if node.op_type in _CONVOLUTIONS:
        filters = shapes[node.input[_CONVOLUTIONS[node.op_type]]]
        swept = first if node.op_type == "ConvTranspose" else shapes[node.output[0]]
        return "Conv", math.prod(swept) * math.prod(filters[1:])
    if node.op_type in _RECURRENT:
        weights = sum(math.prod(shapes[name]) for name in node.input[1:3])
        return "Recurrent", first[0] * first[1] * weights
    if node.op_type in _LINEAR_MODELS:
        return "MatMul", math.prod(first[:-1]) * len(attributes["coefficients"].floats)
    return "MatMul", _einsum(attributes["equation"].s.decode(), [shapes[n] for n in node.input])


def _einsum(equation: str, operands: list[Shape]) -> int:
    """With three operands or more, the cost depends on an order that the runtime chooses."""
    if len(operands) == 1:
        return 0
    left, right = equation.replace(" ", "").partition("->")[0].split(",")
    sizes: dict[object, int] = {}
    for term, shape in zip((left, right), operands, strict=True):
        before, _, after = term.partition("...")
        axes = [*before, *range(len(before) + len(after) - len(shape), 0), *after]
        for axis, size in zip(axes, shape, strict=True):
            sizes[axis] = max(size, sizes.get(axis, 1))
    return math.prod(sizes.values())


def _parameters(model: onnx.ModelProto) -> int:
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = list(all_nodes(model.graph))
    tensors |= {
        node.output[0]: node.attribute[0].t
        for node in nodes
        if node.op_type == "Constant" and node.attribute
    }
    learned = {
        name: math.prod(tensors[name].dims)
        for node in nodes
        for name in node.input[: _FIRST_STATISTIC.get(node.op_type)]
        if name in tensors
        and tensors[name].dims
        and (tensors[name].data_type not in _INTEGER_TYPES or node.op_type == "DequantizeLinear")
        and not (name.endswith(("_scale", "_zero_point")) and _quantized_twin(name) in tensors)
    }
    inline = sum(
        len(attribute.floats)
        for node in nodes
        for attribute in node.attribute
        if attribute.name in ("coefficients", "intercepts")
    )
    return sum(learned.values()) + inline


def _quantized_twin(name: str) -> str:
    """ONNX Runtime's quantizer turns w into w_quantized, w_scale and w_zero_point."""
    return name.removesuffix("_scale").removesuffix("_zero_point") + "_quantized"
