"""What PyTorch's modules and ours have in common."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tensortach import nn
from tensortach.base.optional import is_instance, require
from tensortach.data.inputs import InputSpec
from tensortach.models.eager import usual_dtype


@contextlib.contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Eval mode without gradients. Each submodule gets its own mode back."""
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
    """Without those of PyTorch's lazy layers, which have no shape until they have run."""
    lazy = ("torch.nn.parameter", "UninitializedTensorMixin")
    return [tensor for tensor in tensors if not is_instance(tensor, *lazy)]


def guessed_specs(module: Any, inputs: Sequence[str]) -> list[InputSpec]:
    """What the first layer suggests; nothing, if none is of a kind that tells."""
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
