"""A session for the caller's own model and sample, neither of which is converted or moved."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from tensortach import nn
from tensortach.base import cuda_driver
from tensortach.base.errors import InputError, one_line
from tensortach.base.optional import is_instance, require
from tensortach.measure.asynchronous import finish_first_call
from tensortach.mlp import MLP
from tensortach.models import samples
from tensortach.models.eager import leaves, lies_on_gpu
from tensortach.models.modules import evaluating, own_device
from tensortach.models.torch_module import placement, tensors_for
from tensortach.runtimes.adapter import Call, Session, Settings

Transfer = Callable[[Any, Any], Any]
"""`transfer(value, device)` returns the value on that device."""


def owner_of(model: Any) -> Any:
    """Returns the module of a bound method, such as `model.encode`; any other model as it is."""
    return getattr(model, "__self__", model)


def device_of(model: Any) -> Any:
    module = owner_of(model)
    if isinstance(module, MLP | nn.Module):
        return own_device(module)
    return placement(module)[0] if is_instance(module, "torch.nn", "Module") else "cpu"


def kind_of(device: Any) -> str:
    return str(device).partition(":")[0]


class AsGivenSession(Session):
    """Runs a model on the device where it is. Its feed is a sample that `try_sample` returned."""

    def __init__(self, model: Any, device: Any, transfer: Transfer) -> None:
        self._model, self._device, self._transfer = model, device, transfer
        self._module = owner_of(model)
        self._is_torch = is_instance(self._module, "torch.nn", "Module")
        self._is_module = self._is_torch or isinstance(self._module, nn.Module)
        self._function: Callable[..., Any] = model.forward if type(model) is MLP else model
        self.writes_to_input = False

    def try_sample(self, sample: Any, name: str) -> Any:
        """Runs the model once, to learn how to call it. Returns the sample on the host.

        A module that refuses NumPy arrays gets them as tensors.
        """
        sample = self._transfer(sample, "cpu")
        if isinstance(self._module, MLP) and kind_of(self._device) == "cuda":
            # It takes NumPy arrays too, but copying them would then count as computing.
            sample = samples.map_leaves(self._as_tensor, sample)
        try:
            try:
                result = self._try(sample)
            except Exception:  # It is the user's code.
                if not (self._is_module and any(isinstance(x, np.ndarray) for x in leaves(sample))):
                    raise
                result = self._try(sample := samples.map_leaves(self._as_tensor, sample))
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

    def bind(self, feed: Any) -> Call:
        if kind_of(self._device) == "cpu":
            return self.on_device(feed)
        return Call(self._waiting, (self._round_trip, feed))

    def on_device(self, feed: Any) -> Call:
        """Returns the call without its transfers."""
        return Call(self._function, (self._transfer(feed, self._device),))

    def read_back(self) -> Settings:
        return Settings(None, None, None, kind_of(self._device))

    @contextmanager
    def running(self) -> Iterator[None]:
        with nn.no_grad(), ExitStack() as stack:
            if torch := sys.modules.get("torch"):
                stack.enter_context(torch.no_grad())
            if self._is_module:
                stack.enter_context(evaluating(self._module))
            elif all(getattr(self._module, name, False) for name in ("training", "eval", "train")):
                # It is a wrapper with a module's methods, in training mode.
                self._module.eval()
                stack.callback(self._module.train)
            yield

    def stages(self, feed: Any) -> Mapping[str, Callable[[], object]]:
        if kind_of(self._device) == "cpu":
            return {}
        function, (moved,) = self.on_device(feed)
        return {
            "to_gpu": partial(self._waiting, self._transfer, feed, self._device),
            "compute": partial(self._waiting, function, moved),
            "to_cpu": partial(self._waiting, self._transfer, function(moved), "cpu"),
        }

    def _try(self, sample: Any) -> Any:
        placed = self._transfer(sample, self._device)
        is_spread, result = samples.first_call(self._function, trial := samples.copied(placed))
        function = partial(samples.call_spread, self._model) if is_spread else self._function
        result, self._function = finish_first_call(result, function)
        if samples.differs(trial, placed):
            self._function = partial(samples.call_on_copies, self._function)
            self.writes_to_input = True
        return result

    def _as_tensor(self, leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf
        return tensors_for(self._module, [leaf])[0].cpu() if self._is_torch else nn.Tensor(leaf)

    def _round_trip(self, sample: Any) -> Any:
        return self._transfer(self._function(self._transfer(sample, self._device)), "cpu")

    def _waiting(self, function: Callable[..., object], *arguments: object) -> None:
        function(*arguments)
        if is_instance(self._device, "torch", "device"):
            require("torch").accelerator.synchronize(self._device)
        else:
            cuda_driver.wait_for_gpu()
