"""Helpers that work on both PyTorch's modules and ours."""

import contextlib
import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from tensortach import nn
from tensortach.base.optional import is_instance, require
from tensortach.data.inputs import InputSpec
from tensortach.mlp import MLP
from tensortach.models.eager import usual_dtype
from tensortach.models.macs import Count
from tensortach.profiling import Profiler, Timer

_Ours = TypeVar("_Ours", MLP, nn.Module)
_KIND_OF_KERNEL = {"linear": "MatMul", "matmul": "MatMul", "attention": "Attention"}


def own_device(model: MLP | nn.Module) -> str:
    if isinstance(model, MLP):
        return model.device
    return next((parameter.device for parameter in model.parameters()), "cpu")


def placed(model: _Ours, device: str) -> _Ours:
    """Returns the model if it is on `device`, or else a copy there. It never moves the model."""
    return model if own_device(model) == device else copy.deepcopy(model).to(device)


def count_mlp(mlp: MLP, values: int) -> Count:
    """Counts a call on an input of so many values in all."""
    weights, rows = sum(w.size for w in mlp.weights), values // mlp.layer_sizes[0]
    return Count(weights + sum(mlp.layer_sizes[1:]), [], Counter(MatMul=rows * weights))


def count_module(module: nn.Module, call: Callable[[], object]) -> Count:
    """Counts a call of one of our modules, from the FLOPs that its kernels report."""
    profiler = Profiler(trace_events=0)
    with evaluating(module), Timer(profiler, "call"):
        call()
    macs: Counter[str] = Counter()
    for kernel, kind in _KIND_OF_KERNEL.items():
        if stats := profiler.get(kernel):
            macs[kind] += stats.flops // 2
    return Count(sum(tensor.numel() for tensor in module.parameters()), [], macs)


@contextlib.contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Sets eval mode and turns gradients off. Afterwards each submodule has its own mode again."""
    modes = [(part, getattr(part, "training", False)) for part in module.modules()]
    try:
        # A module from torch.export refuses eval(): its mode was fixed when it was traced.
        with contextlib.suppress(NotImplementedError):
            module.eval()
        with nn.no_grad() if isinstance(module, nn.Module) else require("torch").no_grad():
            yield
    finally:
        for part, training in modes:
            if getattr(part, "training", False) != training:
                part.training = training


def sized(tensors: Iterable[Any]) -> list[Any]:
    """Leaves out the tensors of PyTorch's lazy layers, which have no shape until they have run."""
    lazy = ("torch.nn.parameter", "UninitializedTensorMixin")
    return [tensor for tensor in tensors if not is_instance(tensor, *lazy)]


def guessed_specs(module: Any, inputs: Sequence[str]) -> list[InputSpec]:
    """Guesses the inputs from the first layer of a known kind. Returns [] if there is none."""
    for part in module.modules():
        shape: tuple[int | None, ...]
        if getattr(part, "has_uninitialized_params", bool)():
            return []
        if hasattr(part, "num_embeddings"):
            limit = part.num_embeddings
            return [InputSpec(name, "int64", (None,), id_limit=limit) for name in inputs]
        if hasattr(part, "embed_dim") and hasattr(part, "in_proj_weight"):
            shape = (None, part.embed_dim)
        elif hasattr(part, "in_features"):
            shape = (part.in_features,)
        elif hasattr(part, "in_channels") and hasattr(part, "kernel_size"):
            shape = (part.in_channels, *[None] * len(part.kernel_size))
        else:
            continue
        return [InputSpec(name, usual_dtype(name), shape) for name in inputs]
    return []


def last_layer(module: Any) -> str | None:
    """Returns the class name of a Sequential's last layer. Other modules have no known order."""
    if isinstance(module, nn.Sequential) or is_instance(module, "torch.nn", "Sequential"):
        return type([*module.modules()][-1]).__name__
    return None
