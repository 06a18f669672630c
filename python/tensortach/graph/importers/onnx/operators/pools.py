"""Max and average pools."""

from tensortach.base.errors import UnsupportedModelError
from tensortach.graph.builder.arithmetic import require_type
from tensortach.graph.builder.windows import Window, pool
from tensortach.graph.importers.onnx.node import Entry, Node
from tensortach.graph.importers.onnx.operators.convolutions import sliding_windows
from tensortach.graph.ir import Value


def _pooled(n: Node, how: str) -> tuple[Value, list[Window]]:
    """The channels-last result, and its windows."""
    require_type(n[0].dtype, ("float32",))
    round_up = n.flag("ceil_mode")
    windows = sliding_windows(n, n.attribute("kernel_shape"), round_up)
    padded = [w._replace(after=(w.after or 0) + (w.stride - 1) * round_up) for w in windows]
    return pool(n.b, n.b.move_axis(n[0], 1, -1), padded, how), windows


def _max_pool(n: Node) -> Value:
    # It concerns the second output, which is refused.
    n.ignore("storage_order")
    return n.b.move_axis(_pooled(n, "max")[0], -1, 1)


def _average_pool(n: Node) -> Value:
    b, (y, windows) = n.b, _pooled(n, "sum")
    counts_padding = n.flag("count_include_pad")
    if counts_padding and n.flag("ceil_mode") and any(w.dilation > 1 for w in windows):
        raise UnsupportedModelError(
            "ONNX and ONNX Runtime disagree on dilations with ceil_mode and count_include_pad"
        )
    divisor = b.constant(1.0)
    for axis, (w, size) in enumerate(zip(windows, n[0].shape[2:], strict=True), 1):
        # The number of values in each window is the same pool over ones.
        if counts_padding:
            w, size = w._replace(first=0), size - w.first + (w.after or 0)
        counts = pool(b, b.full((1, size, 1), 1), [w._replace(after=None)], "sum")
        divisor = b.mul(divisor, b.transpose(counts, [1, *[None] * (y.rank - 1 - axis)]))
    return b.move_axis(b.div(y, divisor), -1, 1)


OPERATORS: dict[str, Entry] = {
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda n: n.b.reduce(n[0], "mean", range(2, n[0].rank)),
    "GlobalMaxPool": lambda n: n.b.reduce(n[0], "max", range(2, n[0].rank)),
    "MaxPool": _max_pool,
}
