"""Works out a PyTorch operator's shapes, FLOPs and bytes from what the profiler recorded.

The profiler records an operator's inputs, but not its outputs.
"""

from collections.abc import Iterator
from math import prod
from typing import Any

from tensortach.runtimes.operators import OperatorTime, Shape, bytes_moved

# The index of each product's left operand. The right one follows it.
_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "addmm": 1, "baddbmm": 1, "_addmm_activation": 1}
_KEEPS_SHAPE = ("Normalization", "Softmax", "Activation", "Elementwise", "Quantization")
_ITEM_BYTES = {"double": 8, "long int": 8, "c10::BFloat16": 2, "c10::Half": 2, "bool": 1}
_ITEM_BYTES |= dict.fromkeys(("c10::quint8", "c10::qint8", "signed char", "unsigned char"), 1)


def with_work(
    timing: OperatorTime, event: Any, dtypes: list[str], module: Any, outputs: tuple[Shape, ...]
) -> OperatorTime:
    """Adds what can be known. `module` ran the operator, and `outputs` may be empty."""
    inputs = tuple(tuple(shape) for shape in event.input_shapes if shape and _is_shape(shape))
    item_bytes = _ITEM_BYTES.get(next(iter(dtypes), ""), 4)
    kind, macs, read = timing.kind, 0, item_bytes * sum(map(prod, inputs))
    inner = list(_with_descendants(event))
    if kind == "Conv" and (found := [e for e in inner if e.name == "aten::_convolution"]):
        result, macs, is_depthwise = _convolution(found[0])
        if len(result) > len(inputs[0]):  # PyTorch gave an input without a batch one.
            result = result[1:]
        outputs, kind = (result,), "DepthwiseConv" if is_depthwise else kind
    elif event.name.startswith("quantized::linear") and hasattr(module, "out_features") and inputs:
        weights = (module.out_features, module.in_features)
        outputs, macs = ((*inputs[0][:-1], weights[0]),), prod(inputs[0]) * weights[0]
        read = item_bytes * prod(inputs[0]) + prod(weights)
        inputs = (inputs[0], weights)
    elif event.name.startswith("quantized::conv") and hasattr(module, "groups") and outputs:
        filters = tuple(module.weight().shape)
        macs = prod(inputs[0] if module.transposed else outputs[0]) * prod(filters[1:])
        inputs, read = (inputs[0], filters), item_bytes * prod(inputs[0]) + prod(filters)
        kind = "DepthwiseConv" if 1 < module.groups == module.in_channels else kind
    elif kind == "MatMul" and (products := [*filter(None, map(_product, inner))]):
        macs = sum(count for _, count in products)
        if timing.name == "linear" and len(inputs) > 1:
            outputs = ((*inputs[0][:-1], *inputs[1][:-1]),)
        inputs, outputs = inputs[_PRODUCTS.get(timing.name, 0) :], outputs or (products[-1][0],)
    elif kind == "Attention" and "scaled_dot_product" in timing.name and len(inputs) > 2:
        queries, keys, values = inputs[:3]
        outputs = ((*queries[:-1], values[-1]),)
        macs = keys[-2] * (prod(queries) + prod(outputs[0]))
    elif kind == "Recurrent" and inputs and module is not None and hasattr(module, "hidden_size"):
        # Each step of each sequence multiplies by every matrix once.
        packed = getattr(module, "get_weight", None)
        tensors = packed().values() if packed else module.parameters()
        matrices = [tensor for tensor in tensors if tensor.ndim == 2]
        macs = prod(inputs[0][:-1]) * sum(matrix.numel() for matrix in matrices)
        read = item_bytes * prod(inputs[0]) + sum(t.numel() * t.element_size() for t in matrices)
        inputs = inputs[:1]
    elif kind in _KEEPS_SHAPE or (kind == "Layout" and any(e.name == "aten::copy_" for e in inner)):
        outputs = outputs or tuple(sorted(inputs, key=prod)[-1:])
    written = item_bytes * sum(map(prod, outputs))
    moved = 2 * written if kind == "Layout" else bytes_moved(timing.name, read, written)
    return timing._replace(
        kind=kind, inputs=inputs, outputs=outputs, flops=2 * macs, bytes_moved=moved
    )


def _is_shape(recorded: list[Any]) -> bool:
    """A list of tensors is recorded as a list of shapes, or as nothing."""
    return all(isinstance(size, int) for size in recorded)


def _with_descendants(event: Any) -> Iterator[Any]:
    yield event
    for child in event.cpu_children:
        yield from _with_descendants(child)


def _convolution(event: Any) -> tuple[Shape, int, bool]:
    """Returns the result's shape, the MACs, and whether each channel is filtered alone."""
    image, filters = event.input_shapes[:2]
    *per_axis, is_transposed, extra, groups = event.concrete_inputs[3:9]
    sizes = []
    for axis, (size, taps) in enumerate(zip(image[2:], filters[2:], strict=True)):
        # A setting that is given once holds for all axes.
        stride, padding, dilation, more = (each[axis % len(each)] for each in (*per_axis, extra))
        span = dilation * (taps - 1) + 1 - 2 * padding
        sizes.append(
            (size - 1) * stride + span + more if is_transposed else (size - span) // stride + 1
        )
    result = (image[0], filters[1] * groups if is_transposed else filters[0], *sizes)
    macs = prod(image if is_transposed else result) * prod(filters[1:])
    return result, macs, 1 < groups == image[1]


def _product(event: Any) -> tuple[Shape, int] | None:
    """Returns the result's shape and the MACs, if the event is an innermost matrix product."""
    name = event.name.removeprefix("aten::")
    if name not in _PRODUCTS or any(map(_product, list(_with_descendants(event))[1:])):
        return None
    left, right = event.input_shapes[_PRODUCTS[name] :][:2]
    result = (*left[:-1], *right[len(left) - 1 :])
    return (result, prod(result) * left[-1]) if left and right else None
