"""SGD and AdamW, with PyTorch's defaults and arithmetic."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensortach import backend
from tensortach.backend.ops_protocol import AdamWStep, SgdStep
from tensortach.base.arrays import FloatArray
from tensortach.base.errors import InputError
from tensortach.nn._checks import first_not_finite, number_below
from tensortach.nn._tensor import Tensor

Group = dict[str, Any]


class Optimizer:
    """`params` is tensors, or groups such as `{"params": tensors, "lr": 0.1}`.

    The settings in `param_groups` may change between steps.
    """

    def __init__(self, params: Iterable[Any], **defaults: Any) -> None:
        self._name = name = type(self).__name__
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise InputError(f"{name}: params must be a list of tensors, or model.parameters()")
        given = list(params)
        groups = given if given and isinstance(given[0], dict) else [{"params": given}]
        self.param_groups: list[Group] = [defaults | group for group in groups]
        for group in self.param_groups:
            members = group["params"]
            group["params"] = [members] if isinstance(members, Tensor) else list(members)
            self._check_settings(group)
        tensors = [tensor for group in self.param_groups for tensor in group["params"]]
        if not tensors:
            raise InputError(f"{name}: there are no parameters to train")
        if not all(isinstance(tensor, Tensor) and tensor.is_leaf for tensor in tensors):
            raise InputError(f"{name}: each parameter must be a Tensor, and not a computed one")
        if len(set(map(id, tensors))) < len(tensors):
            raise InputError(f"{name}: a parameter is listed twice, and would step twice")
        self._state: dict[Tensor, dict[str, Any]] = {}

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                if set_to_none:
                    parameter.grad = None
                elif parameter.grad is not None:
                    parameter.grad.zero_()

    def step(self) -> None:
        """Update each parameter that has a gradient; or none, if a gradient is not finite."""
        work = []
        for group in self.param_groups:
            self._check_settings(group)
            work += [(tensor, group) for tensor in group["params"] if tensor.grad is not None]
        for parameter, _ in work:
            self._check_parameter(parameter)
        for parameter, group in work:
            memory = parameter._for_writing(self._name)
            values, grad = np.asarray(memory, order="C"), np.asarray(parameter.grad.data, order="C")
            self._update(values, grad, self._state.setdefault(parameter, {}), group)
            if values is not memory:
                memory[...] = values

    def _check_parameter(self, parameter: Any) -> None:
        if not parameter.data.flags.writeable:
            raise InputError(f"{self._name}: a parameter of shape {parameter.shape} is read-only")
        if place := first_not_finite(parameter.grad.data):
            raise InputError(
                f"{self._name}: the gradient of a parameter of shape {parameter.shape} holds "
                f"{place}, so no step was taken"
            )

    def _check_settings(self, group: Group) -> None:
        for setting in ("lr", "weight_decay", "eps", "momentum"):
            number_below(f"{self._name}: {setting}", group.get(setting, 0))
        for beta in group.get("betas", ()):
            number_below(f"{self._name}: each of betas", beta, 1)

    def _update(
        self, values: FloatArray, grad: FloatArray, state: dict[str, Any], group: Group
    ) -> None:
        raise NotImplementedError


class SGD(Optimizer):
    """`velocity = momentum * velocity + grad + weight_decay * p`, then `p -= lr * velocity`."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, momentum=momentum, weight_decay=weight_decay)

    def _update(
        self, values: FloatArray, grad: FloatArray, state: dict[str, Any], group: Group
    ) -> None:
        step = SgdStep(float(group["lr"]), float(group["momentum"]), float(group["weight_decay"]))
        if step.momentum and not state:
            state["velocity"] = np.zeros_like(values)
        backend.active.ops.sgd_update(
            values, grad, state["velocity"] if step.momentum else None, step
        )


class AdamW(Optimizer):
    """Adam with decoupled weight decay, in one pass over each parameter."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise InputError(f"AdamW: betas must be a pair of numbers, not {betas!r}")
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _update(
        self, values: FloatArray, grad: FloatArray, state: dict[str, Any], group: Group
    ) -> None:
        if not state:
            state.update(steps=0, mean=np.zeros_like(values), square=np.zeros_like(values))
        state["steps"] += 1
        settings = (group["lr"], *group["betas"], group["eps"], group["weight_decay"])
        rate, beta1, beta2, eps, decay = map(float, settings)
        step = AdamWStep(rate, beta1, beta2, eps, decay, state["steps"])
        backend.active.ops.adamw_update(values, grad, state["mean"], state["square"], step)
