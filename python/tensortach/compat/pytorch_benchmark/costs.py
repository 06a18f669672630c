"""The MACs and GPU memory of a model that runs as the caller gave it."""

import sys
from functools import partial
from typing import Any

from tensortach import backend, nn
from tensortach.base.errors import one_line
from tensortach.base.optional import is_instance
from tensortach.mlp import MLP
from tensortach.models.eager import as_numpy, leaves
from tensortach.models.macs import Count
from tensortach.models.modules import count_mlp, count_module, placed, sized
from tensortach.models.torch_count import count_torch, packed_parameters
from tensortach.profiling import MemoryTracker
from tensortach.runtimes.adapter import Call
from tensortach.runtimes.as_given import AsGivenSession, kind_of, owner_of


def count_as_given(model: Any, session: AsGivenSession, sample: Any) -> Count:
    """Counts one call. As in pytorch-benchmark, `params` leaves out frozen parameters."""
    module, count = owner_of(model), Count(None, ["the callable"], None)
    is_torch = is_instance(module, "torch.nn", "Module")
    try:
        if isinstance(module, MLP):
            count = count_mlp(module, sum(as_numpy(leaf).size for leaf in leaves(sample)))
        elif isinstance(module, nn.Module):
            on_cpu = placed(module, "cpu")
            function = on_cpu if model is module else getattr(on_cpu, model.__name__)
            tensors = (nn.Tensor(as_numpy(leaf)) for leaf in leaves(sample))
            count = count_module(on_cpu, partial(function, *tensors))
        elif is_torch or any(is_instance(leaf, "torch", "Tensor") for leaf in leaves(sample)):
            count = count_torch(*session.on_device(sample), module if is_torch else None)
    except Exception as error:  # It is the user's code.
        count = Count(None, [one_line(error)], None)
    if is_torch or isinstance(module, nn.Module):
        parameters = sized(module.parameters())
        if parameters or count.params:
            trained = sum(p.numel() for p in parameters if p.requires_grad)
            count.params = trained + packed_parameters(module)
    return count


def gpu_bytes_around(
    model: Any, device: Any, call: Call
) -> tuple[tuple[int, int, int], str] | None:
    """Returns the bytes allocated before a call, at its peak and after it, and their source."""
    if kind_of(device) != "cuda":
        return None
    if isinstance(owner_of(model), MLP | nn.Module):
        with MemoryTracker() as tracker:
            before, _ = backend.active.gpu_memory()
            call.function(*call.arguments)
        growth = tracker.report()["parts"]["gpu"]
        held = before, before + growth["peak_bytes"], before + growth["current_bytes"]
        return held, "tensortach's GPU pool"
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return None
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    call.function(*call.arguments)
    held = before, torch.cuda.max_memory_allocated(device), torch.cuda.memory_allocated(device)
    return held, "PyTorch's CUDA allocator"
