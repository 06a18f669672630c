"""Counts an ONNX model's parameters and MACs, from the tensor shapes of a real run."""

from __future__ import annotations

import contextlib
import json
import math
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tensortach.base.errors import UserError
from tensortach.base.optional import require
from tensortach.data.inputs import Feed
from tensortach.models.macs import Count
from tensortach.models.onnx_graph import constants, integer_attribute, set_input_shapes, subgraphs
from tensortach.onnx_io.reading import all_nodes, graph_inputs, read_onnx

if TYPE_CHECKING:
    import onnx

Shape = tuple[int, ...]
_Execution = tuple["onnx.NodeProto", Mapping[str, Shape]]
"""One execution of a node, with the shapes of its inputs and outputs by name."""

_MATMULS = {"MatMul", "MatMulInteger", "QLinearMatMul", "Gemm", "QGemm", "FusedGemm", "MatMulNBits"}
_MATMULS |= {"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "FusedMatMul"}
# The index of each convolution's weights among its inputs.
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
    Unsqueeze Upsample Where Xor ZipMap
    GatherBlockQuantized If Loop Scan""".split()  # noqa: SIM905
)
# From this input on, these operators take statistics or scales, which are not parameters.
_FIRST_STATISTIC = {"BatchNormalization": 3, "DequantizeLinear": 1, "QuantizeLinear": 1}
_FIRST_STATISTIC |= {"Resize": 1, "MatMulNBits": 2, "GatherBlockQuantized": 2}
_INTEGER_TYPES = (6, 7, 8, 9)  # int32, int64, string, bool: shapes, labels and masks
# ONNX Runtime's profiler drops the events after this many.
_MAX_EVENTS = 1_000_000


def count_onnx(path: Path, feed: Feed) -> Count:
    """Counts one call on `feed`. It writes files beside `path`, which must be a scratch file."""
    model = inlined(read_onnx(path, external_data=False))
    uncounted = {node.op_type for node in all_nodes(model.graph)} - _COUNTED - _WITHOUT_PRODUCTS
    executions, has_run = numbered_executions(model, feed, path)
    executions = [execution for execution in executions if is_product(execution[0])]
    for node in () if has_run else model.graph.node:
        if any(is_product(inner) for body in subgraphs(node) for inner in all_nodes(body)):
            uncounted.add(node.op_type)
    executed = {node.name for node, _ in executions}
    expected = (node for node in model.graph.node if node.op_type in _COUNTED)
    uncounted |= {node.op_type for node in expected if node.name not in executed}
    macs: Counter[str] = Counter()
    activations = activations_of(model)
    for node, shapes in executions:
        try:
            kind, count = macs_of(node, shapes)
        except (KeyError, IndexError, ValueError):
            uncounted.add(node.op_type)
            continue
        is_attention = kind == "MatMul" and len(activations.intersection(node.input[:2])) == 2
        macs["Attention" if is_attention else kind] += count
    params = sum(dict(_parameters(model.graph, ChainMap())).values())
    return Count(params or (None if uncounted else 0), sorted(uncounted), macs)


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    return require("onnx.inliner").inline_local_functions(model) if model.functions else model


def is_product(node: onnx.NodeProto) -> bool:
    return node.op_type in _COUNTED


def numbered_executions(
    model: onnx.ModelProto, feed: Feed, path: Path
) -> tuple[list[_Execution], bool]:
    """Names each node after its place in `all_nodes`, and lists the executions of one call.

    Also says whether the model ran. If not, the shapes are inferred, and bodies are left out.
    """
    nodes = list(all_nodes(model.graph))
    for number, node in enumerate(nodes):
        node.name = str(number)
    try:
        return _executions_in_a_run(model, nodes, feed, path), True
    except UserError:
        raise
    except Exception:  # ONNX Runtime cannot run it, so which branches are taken is unknown.
        return _executions_by_inference(model, feed), False


def _executions_in_a_run(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], feed: Feed, path: Path
) -> list[_Execution]:
    """Reads them from ONNX Runtime's profiler, which also sees inside branches and loops."""
    if not any(node.op_type in _COUNTED for node in nodes):
        return []
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.enable_profiling, options.profile_file_prefix = True, str(path.with_suffix(""))
    # The profiler leaves out the shapes of weights that have been packed.
    options.add_session_config_entry("session.disable_prepacking", "1")
    numbered = path.with_suffix(".numbered.onnx")
    try:
        numbered.write_bytes(model.SerializeToString())
        session = runtime.InferenceSession(
            str(numbered), options, ["CPUExecutionProvider"], enable_fallback=0
        )
        session.run(None, {value.name: feed[value.name] for value in session.get_inputs()})
    finally:
        numbered.unlink(missing_ok=True)
    events = json.loads(Path(session.end_profiling()).read_bytes())
    if len(events) >= _MAX_EVENTS:
        raise OverflowError("the profile is incomplete")
    by_event = {f"{node.name}_kernel_time": node for node in nodes}
    executions: list[_Execution] = []
    for event in events:
        if node := by_event.get(event["name"]):
            shapes: dict[str, Shape] = {}
            for names, side in ((node.input, "input"), (node.output, "output")):
                listed = [tuple(*entry.values()) for entry in event["args"][f"{side}_type_shape"]]
                shapes.update(zip(filter(None, names), listed, strict=False))
            executions.append((node, shapes))
    return executions


def _executions_by_inference(model: onnx.ModelProto, feed: Feed) -> list[_Execution]:
    set_input_shapes(model, feed)
    with contextlib.suppress(Exception):
        model = require("onnx.shape_inference").infer_shapes(model, data_prop=True)
    graph = model.graph
    types = {v.name: v.type.tensor_type for v in (*graph.input, *graph.value_info, *graph.output)}
    shapes = {
        name: tuple(dim.dim_value for dim in tensor.shape.dim)
        for name, tensor in types.items()
        if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
    }
    shapes |= {name: tuple(tensor.dims) for name, tensor in constants(graph).items()}
    return [(node, shapes) for node in graph.node]


def activations_of(model: onnx.ModelProto) -> set[str]:
    """Returns the tensors whose values depend on the inputs. Attention multiplies two of them."""
    names = {value.name for value in graph_inputs(model)}
    for node in all_nodes(model.graph):
        bodies = subgraphs(node)
        names.update(value.name for body in bodies for value in body.input)
        if bodies or (names.intersection(node.input) and node.op_type not in ("Shape", "Size")):
            names.update(node.output)
    return names


def macs_of(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> tuple[str, int]:
    attributes = {attribute.name: attribute for attribute in node.attribute}
    first = shapes[node.input[0]]
    if node.op_type in _MATMULS:
        transposed = integer_attribute(node, "transA")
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
    """Raises ValueError for three or more operands, whose cost depends on the runtime's order."""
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


def _parameters(
    graph: onnx.GraphProto, outer: ChainMap[str, onnx.TensorProto], scopes: tuple[str, ...] = ("",)
) -> Iterator[tuple[object, int]]:
    """Yields each use of a parameter, with a key that is the same for a shared one."""
    tensors = outer.new_child(constants(graph))
    for node in graph.node:
        for place, name in enumerate(node.input[: _FIRST_STATISTIC.get(node.op_type)]):
            tensor = tensors.get(name)
            # ONNX Runtime's quantizer turns w into w_quantized, w_scale and w_zero_point.
            stem = name.removesuffix("_scale").removesuffix("_zero_point")
            if not (tensor and tensor.dims) or (stem != name and f"{stem}_quantized" in tensors):
                continue
            # Two branches may each have a weight of the same name.
            key = next(s for s, own in zip(scopes, tensors.maps, strict=False) if name in own), name
            if node.op_type == "MatMulNBits" and place == 1:  # Several weights share a byte.
                yield key, integer_attribute(node, "K") * integer_attribute(node, "N")
            elif tensor.data_type not in _INTEGER_TYPES or node.op_type == "DequantizeLinear":
                yield key, math.prod(tensor.dims)
        for attribute in node.attribute:
            if attribute.name in ("coefficients", "intercepts"):
                yield (node.name, attribute.name), len(attribute.floats)
        for number, body in enumerate(subgraphs(node)):
            yield from _parameters(body, tensors, (f"{node.name}.{number}", *scopes))
