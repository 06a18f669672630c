"""Describes a profiled node in the same terms for all runtimes: its figures and its kind."""

import re
from typing import NamedTuple

# The first that matches wins. Names are matched in lower case, without punctuation.
_PATTERNS = {
    "Attention": r".*attention.*|mha",
    "Recurrent": r".*(lstm|gru|rnn).*",
    "Conv": r"(?!convert).*conv(?!ert).*",
    "MatMul": r".*(matmul|gemm|fullyconnected).*|(add|badd)?b?mm(activation)?|mv|einsum|dense"
    r"|linear(dynamic|classifier|regressor)?",
    "Normalization": r".*norm.*|mvn|lrn|rms",
    "Softmax": r".*softmax.*",
    "Pooling": r".*pool.*",
    "Resize": r"resize|interpolate|upsample.*",
    "Quantization": r".*quantize.*",
    "Activation": r".*(relu|gelu|sigmoid|swish).*|silu|s?elu|tanh|hardtanh|mish|softplus|erf|clip"
    r"|clamp(min)?|activation",
    "Gather": r"gather.*|embedding.*|index(select)?|arrayfeatureextractor",
    "Scatter": r"scatter.*|indexput",
    "Reduction": r"reduce.*|mean|sum|var|std|arg(max|min)|a(max|min)|topk|cumsum",
    "Elementwise": r"(qlinear)?(add|mul)|r?sub|div|pow|r?sqrt|exp|log|neg|abs|where|select|min|max"
    r"|multiply|subtract|divide|power.*|eltwise|subgraph|scaler|maskedfill|equal|greater|less|not"
    r"|binary|unary|sin|cos|floor|round",
    "Layout": r"reorder.*|reshape|transpose|permute|t|view|unsafeview|(un)?flatten|(un)?squeeze"
    r"|concat|cat|stack|split.*|chunk|.*slice|expand.*|broadcast|tile|pad|cast|convert|to|tocopy"
    r"|copy|clone|contiguous|shape(of)?|identity|dropout|memcpy.*|constantofshape|range|arange"
    r"|empty.*|zeros.*|detach|alias|asstrided|resolve.*|liftfresh|transformbiasrescaleqkv",
}
CONTROL_FLOW = ("If", "Loop", "Scan", "TensorIterator", "SequenceMap", "BeamSearch", "GreedySearch")
# One node that runs a convolution and a depthwise one, whose times cannot be told apart.
FUSED_CONVOLUTIONS = "Conv+Depthwise"
# The kinds that multiply matrices or convolve. Their names alone do not tell depthwise ones apart.
PRODUCTS = ("Conv", "DepthwiseConv", FUSED_CONVOLUTIONS, "MatMul", "Attention", "Recurrent")
_MOVES_NOTHING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape", "ShapeOf")

Shape = tuple[int, ...]


class OperatorTime(NamedTuple):
    """One node's figures for one call of the model, from a runtime's profiler.

    `name` is the runtime's name for its operator, and `kind` the name that this has on every
    runtime. `node` is the runtime's name for the node. `sources` are names, with or without a
    suffix, of the ONNX nodes and tensors that it was made from. What is unknown is empty or 0.
    """

    name: str
    kind: str
    runs: float
    seconds: float
    node: str = ""
    sources: tuple[str, ...] = ()
    inputs: tuple[Shape, ...] = ()
    outputs: tuple[Shape, ...] = ()
    flops: int = 0
    bytes_moved: int = 0


def common_name(name: str) -> str | None:
    """Returns the operator's kind, or None if it is of no common kind."""
    if name in ("aten::resize_", "resize_"):  # It only changes a tensor's storage.
        return "Layout"
    plain = re.sub(r"[^a-z0-9]", "", name.rpartition("::")[2].lower())
    return next((kind for kind, form in _PATTERNS.items() if re.fullmatch(form, plain)), None)


def bytes_moved(operator: str, input_bytes: int, output_bytes: int) -> int:
    """Returns the least that an operator reads and writes, given the sizes of its tensors."""
    if operator in _MOVES_NOTHING or operator in CONTROL_FLOW:
        return 0
    reads_a_part = common_name(operator) == "Gather" or re.search("(?i)slice|embed", operator)
    return 2 * output_bytes if reads_a_part else input_bytes + output_bytes
