"""Defines SGD and AdamW, with PyTorch's defaults and arithmetic."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensortach.backend.cuda.elementwise import all_finite
from tensortach.backend.ops_protocol import AdamWStep, SgdStep
from tensortach.base.arrays import FloatArray
from tensortach.base.checks import number_below
from tensortach.base.errors import InputError
from tensortach.nn._checks import first_not_finite
from tensortach.nn._devices import moved, on_gpu, ops_for, row_major, zeros
from tensortach.nn._tensor import Tensor

Group = dict[str, Any]

# Settings that change PyTorch's update and that we do not implement, with their defaults there.
_UNSUPPORTED_SETTINGS = {
    "dampening": 0,
    "amsgrad": False,
    "differentiable": False,
    "decoupled_weight_decay": True,
}


def _scaled(values: FloatArray, factor: float) -> FloatArray:
    return ops_for("multiply", values).binary("multiply", values, np.array(factor, np.float32))


class Optimizer:
    """The base class of the optimizers.

    `params` is a list of tensors, or of groups such as `{"params": tensors, "lr": 0.1}`. The
    settings in `param_groups` may change between steps.
    """

    def __init__(self, params: Iterable[Any], **defaults: Any) -> None:
        self._name = name = type(self).__name__
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise InputError(f"{name}: params must be a list of tensors, or model.parameters()")
        given = list(params)
        groups = given if given and isinstance(given[0], dict) else [{"params": given}]
        self.param_groups: list[Group] = [defaults | group for group in groups]
        for group in self.param_groups:
            if "params" not in group:
                raise InputError(f'{name}: each group needs "params"')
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
        """Update each parameter that has a gradient. If any gradient is not finite, update none."""
        work = []
        for group in self.param_groups:
            self._check_settings(group)
            work += [(tensor, group) for tensor in group["params"] if tensor.grad is not None]
        # Check all the GPU's gradients at once, so that there is only one synchronization.
        on_the_gpu = [tensor.grad._data for tensor, _ in work if on_gpu(tensor._data)]
        gpu_is_finite = not on_the_gpu or all_finite(on_the_gpu)
        for parameter, group in work:
            self._check_parameter(parameter, gpu_is_finite and on_gpu(parameter._data))
            self._prepare_state(parameter, group)
        for parameter, group in work:
            memory = parameter._for_writing(self._name)
            values, grad = row_major(memory), row_major(parameter.grad._data)
            if group.get("maximize"):
                grad = _scaled(grad, -1)
            self._update(values, grad, self._state[parameter], group)
            if values is not memory:
                memory[...] = values

    def _check_parameter(self, parameter: Any, is_known_finite: bool) -> None:
        if not parameter._data.flags.writeable:
            raise InputError(f"{self._name}: a parameter of shape {parameter.shape} is read-only")
        if not is_known_finite and (place := first_not_finite(parameter.grad._data)):
            raise InputError(
                f"{self._name}: the gradient of a parameter of shape {parameter.shape} holds "
                f"{place}, so no step was taken"
            )

    def _prepare_state(self, parameter: Tensor, group: Group) -> None:
        """Allocate the state on the parameter's device. It may fail, so it precedes any update."""
        state, device = self._state.setdefault(parameter, {}), parameter.device
        for name in self._state_names(group):
            known = state.get(name)
            state[name] = zeros(parameter.shape, device) if known is None else moved(known, device)

    def _state_names(self, group: Group) -> tuple[str, ...]:
        raise NotImplementedError

    def _check_settings(self, group: Group) -> None:
        for setting in ("lr", "weight_decay", "eps", "momentum"):
            number_below(f"{self._name}: {setting}", group.get(setting, 0))
        for setting, default in _UNSUPPORTED_SETTINGS.items():
            if group.get(setting, default) != default:
                raise InputError(f"{self._name}: {setting}={group[setting]!r} is not supported")
        if group.get("nesterov") and not group.get("momentum"):
            raise InputError(f"{self._name}: nesterov needs SGD with a momentum above 0")
        betas = group.get("betas", (0, 0))
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise InputError(f"{self._name}: betas must be a pair of numbers, not {betas!r}")
        for beta in betas:
            number_below(f"{self._name}: each of betas", beta, 1)

    def _update(
        self, values: FloatArray, grad: FloatArray, state: dict[str, Any], group: Group
    ) -> None:
        raise NotImplementedError


class SGD(Optimizer):
    """Stochastic gradient descent with optional momentum.

    Each step computes `velocity = momentum * velocity + grad + weight_decay * p`, then `p -= lr *
    velocity`.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, momentum=momentum, weight_decay=weight_decay)

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("velocity",) if group["momentum"] else ()

    def _update(
        self, values: FloatArray, grad: FloatArray, state: dict[str, Any], group: Group
    ) -> None:
        step = SgdStep(float(group["lr"]), float(group["momentum"]), float(group["weight_decay"]))
        ops = ops_for(self._name, values)
        if not group.get("nesterov"):
            ops.sgd_update(values, grad, state["velocity"] if step.momentum else None, step)
            return
        # `p -= lr * (grad + momentum * velocity)`, as one update for each term.
        rate, momentum, decay = step
        if decay:
            grad = ops.binary("add", grad, _scaled(values, decay))
        ops.sgd_update(values, grad, state["velocity"], SgdStep(rate * momentum, momentum, 0))
        ops.sgd_update(values, grad, None, SgdStep(rate, 0, 0))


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
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("mean", "square")

    def _update(
        self, values: FloatArray, grad: FloatArray, state: dict[str, Any], group: Group
    ) -> None:
        state["steps"] = state.get("steps", 0) + 1
        settings = (group["lr"], *group["betas"], group["eps"], group["weight_decay"])
        rate, beta1, beta2, eps, decay = map(float, settings)
        step = AdamWStep(rate, beta1, beta2, eps, decay, state["steps"])
        ops_for(self._name, values).adamw_update(values, grad, state["mean"], state["square"], step)
