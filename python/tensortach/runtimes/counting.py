"""Counting a model's work for one batch. Shapes come from running it: inference misses most."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensortach.base.errors import UserError
from tensortach.base.optional import require
from tensortach.data.inputs import Feed
from tensortach.models import macs
from tensortach.models.eager import Eager
from tensortach.models.macs import Count
from tensortach.models.model import Form
from tensortach.models.modules import evaluating, sized
from tensortach.models.onnx_batch import save_scratch
from tensortach.models.torch_module import tensors_for
from tensortach.nn import Tensor
from tensortach.onnx_io.reading import checking_session, read_onnx
from tensortach.runtimes.adapter import flat_rows
from tensortach.runtimes.watched_ops import watching

if TYPE_CHECKING:
    import onnx

# Where each of PyTorch's products has its left operand.
_TORCH_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "vdot": 0, "_int_mm": 0}
_TORCH_PRODUCTS |= {"addmm": 1, "baddbmm": 1, "addmv": 1, "_addmm_activation": 1}
_MAY_MULTIPLY = re.compile(
    r"mm($|_)|matmul|conv(?!ert)|rnn|lstm|gru|attention|transformer|(^|_|tri)linear($|_)|fft|linalg"
    r"|dist|solve|cholesky|addr|grid_sampler"
)


def count_form(form: Form, model: Any, feed: Feed) -> Count:
    if form == "mlp":
        return macs.count_mlp(model, len(flat_rows(feed, model.layer_sizes[0])))
    if form == "onnx":
        return _count_onnx(model, feed)
    if form == "nn":
        return _count_ours(model, feed)
    if form == "torch":
        with evaluating(model.function):
            count = _count_torch(model, tensors_for(model.function, feed))
        count.params = sum(tensor.numel() for tensor in sized(model.function.parameters()))
        return count
    if model.takes_torch:
        return _count_torch(model, [require("torch").tensor(array) for array in feed.values()])
    return Count(None, ["the callable"], None)


def count_torch_call(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Count:
    """The PyTorch products of one call, whatever it takes."""
    return _count_torch(Eager(function), list(arguments))


def _count_ours(model: Any, feed: Feed) -> Count:
    counted: Counter[str] = Counter()

    def add(name: str, count: int, operation: Callable[[], Any]) -> Any:
        counted["Attention" if name == "attention" else "MatMul"] += count
        return operation()

    with watching(model, add) as watched:
        watched(*map(Tensor, feed.values()))
    return Count(sum(tensor.numel() for tensor in model.function.parameters()), [], counted)


def _count_onnx(path: Path, feed: Feed) -> Count:
    model = read_onnx(path)
    if model.functions:
        model = require("onnx.inliner").inline_local_functions(model)
    try:
        shapes = _shapes_in_a_run(model, feed)
    except UserError:
        raise
    except Exception:  # ONNX Runtime lacks one of its operators.
        shapes = _inferred_shapes(model)
    return macs.count_graph(
        model, shapes | {t.name: tuple(t.dims) for t in model.graph.initializer}
    )


def _shapes_in_a_run(model: onnx.ModelProto, feed: Feed) -> dict[str, macs.Shape]:
    names = sorted(macs.shapes_needed(model))
    if not names:
        return {}
    helper = require("onnx.helper")
    probed = type(model)()
    probed.CopyFrom(model)
    probes = [f"tensortach.shape_of.{name}" for name in names]
    for name, probe in zip(names, probes, strict=True):
        probed.graph.node.append(helper.make_node("Shape", [name], [probe]))
        probed.graph.output.add(name=probe)
    with tempfile.TemporaryDirectory() as folder:
        save_scratch(probed, path := Path(folder) / "probed.onnx")
        session = checking_session(path)
        found = session.run(
            probes, {value.name: feed[value.name] for value in session.get_inputs()}
        )
    return {name: tuple(shape.tolist()) for name, shape in zip(names, found, strict=True)}


def _inferred_shapes(model: onnx.ModelProto) -> dict[str, macs.Shape]:
    with contextlib.suppress(Exception):
        model = require("onnx.shape_inference").infer_shapes(model, data_prop=True)
    graph = model.graph
    types = {v.name: v.type.tensor_type for v in (*graph.input, *graph.value_info, *graph.output)}
    return {
        name: tuple(dim.dim_value for dim in tensor.shape.dim)
        for name, tensor in types.items()
        if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
    }


def _count_torch(model: Eager, tensors: list[Any]) -> Count:
    counted: Counter[str] = Counter()
    uncounted = set()

    class Watcher(require("torch.utils._python_dispatch").TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(
            self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = operator(*args, **(kwargs or {}))
            name = operator.overloadpacket.__name__
            if operator.namespace not in ("aten", "prim", "profiler"):
                uncounted.add(f"{operator.namespace}::{name}")
            elif name in _TORCH_PRODUCTS:
                kind = "Attention" if "bmm" in name else "MatMul"
                counted[kind] += result.numel() * args[_TORCH_PRODUCTS[name]].shape[-1]
            elif name in ("convolution", "_convolution"):
                is_transposed = args[6]
                swept = args[0] if is_transposed else result
                counted["Conv"] += swept.numel() * prod(args[1].shape[1:])
            elif _MAY_MULTIPLY.search(name):
                uncounted.add(f"aten::{name}")
            return result

    with _unfused(), Watcher():
        model(*tensors)
    return Count(None, sorted(uncounted), counted)


@contextlib.contextmanager
def _unfused() -> Iterator[None]:
    """Fused attention and recurrent kernels hide their products."""
    torch, attention = require("torch"), require("torch.nn.attention")
    backends = torch.backends
    with contextlib.ExitStack() as stack:
        stack.callback(backends.mha.set_fastpath_enabled, backends.mha.get_fastpath_enabled())
        backends.mha.set_fastpath_enabled(False)
        for library in (backends.mkldnn, backends.cudnn):
            stack.callback(setattr, library, "enabled", library.enabled)
            library.enabled = False
        stack.enter_context(attention.sdpa_kernel(attention.SDPBackend.MATH))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        yield
