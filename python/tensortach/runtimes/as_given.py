"""The caller's own object on the caller's own sample: nothing of theirs is changed or moved."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from tensortach import backend, nn
from tensortach.base import cuda_driver
from tensortach.base.errors import InputError, one_line
from tensortach.base.optional import is_instance, require
from tensortach.mlp import MLP
from tensortach.models.eager import Eager, as_numpy, leaves, lies_on_gpu
from tensortach.models.macs import Count
from tensortach.models.modules import evaluating, sized
from tensortach.models.placing import own_device, placed
from tensortach.models.samples import (
    call_on_copies,
    call_spread,
    copied,
    differs,
    first_call,
    map_leaves,
)
from tensortach.models.torch_module import placement, tensors_for
from tensortach.profiling import MemoryTracker
from tensortach.runtimes.adapter import Call
from tensortach.runtimes.counting import count_form, count_torch_call

Transfer = Callable[[Any, Any], Any]
"""`transfer(value, device)` gives the value on that device."""
GpuBytes = tuple[tuple[int, int, int], str]
"""What is allocated before a call, at its peak and after it; and who says so."""


def device_of(model: Any) -> Any:
    module = _owner(model)
    if isinstance(module, MLP | nn.Module):
        return own_device(module)
    return placement(module)[0] if is_instance(module, "torch.nn", "Module") else "cpu"


def kind_of(device: Any) -> str:
    return str(device).partition(":")[0]


class AsGiven:
    """`device` is where the model already is. Calls belong inside `running()`."""

    def __init__(self, model: Any, device: Any, transfer: Transfer) -> None:
        self._model, self._device, self._transfer = model, device, transfer
        self._module = _owner(model)
        self._is_torch = is_instance(self._module, "torch.nn", "Module")
        self._function: Callable[..., Any] = model.forward if type(model) is MLP else model
        self.writes_to_input = False

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(nn.no_grad())
            if torch := sys.modules.get("torch"):
                stack.enter_context(torch.no_grad())
            if self._is_torch or isinstance(self._module, nn.Module):
                stack.enter_context(evaluating(self._module))
            elif _is_training(self._module):
                # A wrapper that has a module's habits.
                self._module.eval()
                stack.callback(self._module.train)
            yield

    def fitted(self, sample: Any, name: str) -> Any:
        """The sample on the host, once the model has run on it. Modules get NumPy's as tensors."""
        sample = self._transfer(sample, "cpu")
        if isinstance(self._module, MLP) and kind_of(self._device) == "cuda":
            # It takes NumPy's too, but its copies would then count as computing.
            sample = map_leaves(self._as_tensor, sample)
        try:
            try:
                result = self._try(sample)
            except Exception:  # It is the user's code.
                is_module = self._is_torch or isinstance(self._module, nn.Module)
                if not (is_module and any(isinstance(x, np.ndarray) for x in leaves(sample))):
                    raise
                result = self._try(sample := map_leaves(self._as_tensor, sample))
        except Exception as error:
            shapes = [tuple(leaf.shape) for leaf in leaves(sample) if hasattr(leaf, "shape")]
            given = f"{name} of shape {', '.join(map(str, shapes))}" if shapes else name
            raise InputError(f"the model does not run on {given}: {one_line(error)}") from error
        if kind_of(self._device) == "cpu" and lies_on_gpu(result):
            raise InputError(
                'the model\'s results lie on a GPU: pass get_device_fn=lambda _: "cuda", '
                "so that it is waited for"
            )
        return sample

    def bind(self, sample: Any) -> Call:
        """From the host to the host."""
        if kind_of(self._device) == "cpu":
            return Call(self._function, (self._transfer(sample, self._device),))
        return Call(self._waiting, (self._round_trip, sample))

    def stages(self, sample: Any) -> Mapping[str, Callable[[], object]]:
        if kind_of(self._device) == "cpu":
            return {}
        moved = self._transfer(sample, self._device)
        result = self._function(moved)
        return {
            "to_gpu": partial(self._waiting, self._transfer, sample, self._device),
            "compute": partial(self._waiting, self._function, moved),
            "to_cpu": partial(self._waiting, self._transfer, result, "cpu"),
        }

    def count(self, sample: Any) -> Count:
        """`params` counts what is trained. A model that cannot be watched gets no MACs."""
        params = None
        if self._is_torch or isinstance(self._module, nn.Module):
            params = sum(p.numel() for p in sized(self._module.parameters()) if p.requires_grad)
        try:
            count = self._count(sample)
        except Exception as error:  # It is the user's code.
            count = Count(None, [one_line(error)], None)
        count.params = count.params if params is None else params
        return count

    def gpu_bytes_around(self, call: Call) -> GpuBytes | None:
        if isinstance(self._module, MLP | nn.Module) and kind_of(self._device) == "cuda":
            with MemoryTracker() as tracker:
                before, _ = backend.active.gpu_memory()
                call.function(*call.arguments)
            growth = tracker.report()["parts"]["gpu"]
            held = before, before + growth["peak_bytes"], before + growth["current_bytes"]
            return held, "tensortach's GPU pool"
        torch = sys.modules.get("torch")
        if not (torch and kind_of(self._device) == "cuda" and torch.cuda.is_initialized()):
            return None
        cuda, device = torch.cuda, self._device
        cuda.reset_peak_memory_stats(device)
        before = cuda.memory_allocated(device)
        call.function(*call.arguments)
        held = before, cuda.max_memory_allocated(device), cuda.memory_allocated(device)
        return held, "PyTorch's CUDA allocator"

    def _count(self, sample: Any) -> Count:
        if isinstance(self._module, MLP | nn.Module):
            feed = {str(place): as_numpy(leaf) for place, leaf in enumerate(leaves(sample))}
            if isinstance(self._module, MLP):
                return count_form("mlp", self._module, feed)
            return count_form("nn", Eager(placed(self._module, "cpu")), feed)
        if self._is_torch or any(is_instance(x, "torch", "Tensor") for x in leaves(sample)):
            return count_torch_call(self._function, (self._transfer(sample, self._device),))
        return count_form("callable", Eager(self._model), {})

    def _try(self, sample: Any) -> Any:
        placed = self._transfer(sample, self._device)
        is_spread, result = first_call(self._function, trial := copied(placed))
        if is_spread:
            self._function = partial(call_spread, self._model)
        if differs(trial, placed):
            self._function = partial(call_on_copies, self._function)
            self.writes_to_input = True
        return result

    def _as_tensor(self, leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf
        return tensors_for(self._module, {"": leaf})[0].cpu() if self._is_torch else nn.Tensor(leaf)

    def _round_trip(self, sample: Any) -> Any:
        return self._transfer(self._function(self._transfer(sample, self._device)), "cpu")

    def _waiting(self, function: Callable[..., object], *arguments: object) -> None:
        function(*arguments)
        if is_instance(self._device, "torch", "device"):
            require("torch").accelerator.synchronize(self._device)
        else:
            cuda_driver.wait_for_gpu()


def _is_training(model: Any) -> bool:
    return all(getattr(model, name, False) for name in ("training", "eval", "train"))


def _owner(model: Any) -> Any:
    """A method, such as `model.encode`, stands for its module."""
    return getattr(model, "__self__", model)
