"""Conv and ConvTranspose. The engine works channels-last, and the transposes are views."""

import math
from collections.abc import Sequence

import numpy as np

from tensortach.base.arrays import Array
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.graph.builder.arithmetic import require_type
from tensortach.graph.builder.windows import Window, convolve, convolve_transposed
from tensortach.graph.importers.onnx.node import Entry, Node
from tensortach.graph.ir import Value
from tensortach.graph.sizes import Dim

# A transposed convolution takes a node for each position within a stride.
_MAX_PHASES = 4096


def sliding_windows(n: Node, kernel: Sequence[int], round_up: bool = False) -> list[Window]:
    """The windows of a convolution or a pool over the node's first input."""
    b, windows = n.b, []
    mode = _padding_mode(n)
    for size, taps, stride, dilation, low, high in _geometry(n, kernel):
        extent = (taps - 1) * dilation + 1
        before: Dim = low
        after: Dim = high
        if mode.startswith("SAME"):
            outputs = (size + stride - 1) // stride
            total = b.maximum((outputs - 1) * stride + extent - size, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        else:
            room = size + before + after - extent + (stride - 1) * round_up
            b.require(0, room, f"an axis of {size} is too short for a window of {extent}")
            outputs = room // stride + 1
            if round_up:
                # No window starts in the padding at the far end.
                outputs = b.minimum(outputs, (size + before - 1) // stride + 1)
        windows.append(Window(-before, outputs, taps, stride, dilation, after))
    return windows


def _padding_mode(n: Node) -> str:
    mode: str = n.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")
    if mode not in ("NOTSET", "") and any(n.attribute("pads", ())):
        raise InputError("it is malformed: it has both auto_pad and pads")
    return mode


def _geometry(n: Node, kernel: Sequence[int]) -> list[tuple[Dim, int, int, int, int, int]]:
    """For each image axis: its size, the taps, the stride, the dilation and the two paddings."""
    count = len(kernel)
    strides, dilations = (n.attribute(name, [1] * count) for name in ("strides", "dilations"))
    pads = n.attribute("pads", [0] * 2 * count)
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise InputError("it is malformed: a kernel size, stride, dilation or pad is too small")
    columns = (n[0].shape[2:], kernel, strides, dilations, pads[:count], pads[count:])
    return list(zip(*columns, strict=True))


def _operands(n: Node) -> tuple[Value, Array, Array | None, int]:
    """The channels-last input, the weights, the bias and the number of groups."""
    x, weights, groups = n[0], n.constant(1, "weight"), n.attribute("group", 1)
    require_type(x.dtype, ("float32",))
    if x.rank not in (3, 4):
        raise UnsupportedModelError(f"it is {x.rank - 2}-D, and the engine takes 1-D and 2-D")
    n.choice("kernel_shape", list(weights.shape[2:]))
    if groups < 1 or len(weights) % groups:
        raise InputError(f"it is malformed: {len(weights)} channels are not {groups} groups")
    channels = weights.shape[1] * groups if n.op == "Conv" else len(weights)
    x = n.b.with_shape(x, (x.shape[0], channels, *x.shape[2:]), "the numbers of channels")
    bias = n.constant(2, "bias") if n.optional(2) else None
    outputs = len(weights) if n.op == "Conv" else weights.shape[1] * groups
    if bias is not None and bias.shape != (outputs,):
        raise InputError(f"it is malformed: it has {outputs} outputs and {bias.size} biases")
    return n.b.move_axis(x, 1, -1), weights, bias, groups


def _conv(n: Node) -> Value:
    x, weights, bias, groups = _operands(n)
    kernel = np.moveaxis(weights, (0, 1), (-1, -2))
    y = convolve(n.b, x, kernel, bias, groups, sliding_windows(n, weights.shape[2:]))
    return n.b.move_axis(y, -1, 1)


def _conv_transpose(n: Node) -> Value:
    x, weights, bias, groups = _operands(n)
    inputs, _, *taps = weights.shape
    grouped = weights.reshape(groups, inputs // groups, *weights.shape[1:])
    kernel = np.moveaxis(grouped, (1, 0, 2), (-3, -2, -1)).reshape(*taps, inputs // groups, -1)
    mode, windows = _padding_mode(n), []
    extras = n.attribute("output_padding", [0] * len(taps))
    wanted = n.attribute("output_shape", [None] * len(taps))[-len(taps) :]
    for axis, extra, outputs in zip(_geometry(n, taps), extras, wanted, strict=True):
        size, count, stride, dilation, before, after = axis
        full = (size - 1) * stride + (count - 1) * dilation + 1 + extra
        if outputs is None and not mode.startswith("SAME"):
            outputs = full - before - after
        else:
            outputs = size * stride if outputs is None else outputs
            total = max(n.fixed([full - outputs], "padding")[0], 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        n.b.require(1, outputs, f"an axis of {size} is too short for its padding")
        windows.append(Window(-before, outputs, count, stride, dilation))
    if math.prod(window.stride for window in windows) > _MAX_PHASES:
        raise UnsupportedModelError(f"the product of its strides is above {_MAX_PHASES}")
    return n.b.move_axis(convolve_transposed(n.b, x, kernel, bias, groups, windows), -1, 1)


OPERATORS: dict[str, Entry] = {"Conv": _conv, "ConvTranspose": _conv_transpose}
