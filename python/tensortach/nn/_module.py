"""Defines Module, the base class of every layer and model."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from tensortach.backend.cuda.device import parse_device, require_gpu
from tensortach.base.arrays import Array
from tensortach.base.errors import InputError
from tensortach.base.files import StrPath
from tensortach.model_file.module_weights import read_weights, write_weights
from tensortach.nn._checks import first_not_finite
from tensortach.nn._devices import moved
from tensortach.nn._moving import move_in_place
from tensortach.nn._tensor import Parameter, Tensor, as_tensor, wrap
from tensortach.nn._variable import as_array

if TYPE_CHECKING:
    from tensortach.graph.importers.traceable import Traceable

_Self = TypeVar("_Self", bound="Module")


def _is_parameter(value: object) -> bool:
    if isinstance(value, Parameter):
        return True
    return isinstance(value, Tensor) and value.is_leaf and (value.requires_grad or value._is_frozen)


class Module:
    """The base class of layers and models.

    Subclass it, set layers and `Parameter`s as attributes, and write `forward`. Layers and
    parameters inside lists, tuples and dicts are found too.
    """

    training = True
    # The class's original `forward`, kept to detect that a user has patched it.
    _defined_forward: ClassVar[object]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._defined_forward = cls.forward

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if isinstance(old, Parameter) and value is not None:
            if isinstance(value, Tensor) and not value.is_leaf:
                raise InputError(
                    f"{name}: a computed tensor cannot replace a parameter, since no gradient "
                    "would reach its inputs: detach() it, or compute with it in forward"
                )
            # `layer.weight = array` must not drop the weight from training and saving.
            value = value if _is_parameter(value) else Parameter(as_tensor(value, name, old))
            if value.shape != old.shape:
                raise InputError(f"{name}: shape {value.shape} cannot replace shape {old.shape}")
        super().__setattr__(name, value)

    def modules(self) -> Iterator[Module]:
        """Yield this module and every module inside it, each once."""
        inner = (value for _, value in self._walk() if isinstance(value, Module))
        return iter({id(module): module for module in (self, *inner)}.values())

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Yield each name and parameter. A shared parameter appears once, under its first name."""
        first: dict[int, tuple[str, Tensor]] = {}
        for name, parameter in self._state().items():
            first.setdefault(id(parameter), (name, parameter))
        return iter(first.values())

    def parameters(self) -> Iterator[Tensor]:
        return (parameter for _, parameter in self.named_parameters())

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def train(self: _Self, mode: bool = True) -> _Self:
        for module in self.modules():
            module.training = mode
        return self

    def eval(self: _Self) -> _Self:
        return self.train(False)

    def to(self: _Self, device: Any) -> _Self:
        """Move the parameters, their gradients and the other tensors here to "cpu" or "cuda".

        They stay the same objects, so an optimizer follows them. After an error nothing has moved.
        """
        target = parse_device(device)
        if target == "cuda":
            require_gpu()
        leaves = [value for _, value in self._walk() if isinstance(value, Tensor) and value.is_leaf]
        move_in_place(leaves, target)
        self._drop_packed()
        return self

    def cpu(self: _Self) -> _Self:
        return self.to("cpu")

    def cuda(self: _Self) -> _Self:
        return self.to("cuda")

    def freeze(self: _Self) -> _Self:
        """Make the parameters read-only and untrained, so that layers can keep them packed.

        Arrays that were taken from them earlier are no longer the model's memory.
        """
        for parameter in self.parameters():
            if not parameter._is_frozen:
                parameter._freeze(parameter._data)
        return self

    def unfreeze(self: _Self) -> _Self:
        for parameter in self.parameters():
            parameter._unfreeze()
        self._drop_packed()
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """Return the parameters by name, detached but sharing their memory."""
        return {name: parameter.detach() for name, parameter in self._state().items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Copy in our tensors, PyTorch's, or arrays. After an error nothing has changed."""
        parameters = self._state()
        missing = [name for name in parameters if name not in state]
        unexpected = [name for name in state if name not in parameters]
        if strict and (missing or unexpected):
            raise InputError(f"load_state_dict: missing {missing}, unexpected {unexpected}")
        arrays = {
            name: _checked_values(f"load_state_dict: {name}", state[name], parameter)
            for name, parameter in parameters.items()
            if name in state
        }
        for name, array in arrays.items():
            parameter = parameters[name]
            if parameter._is_frozen:
                parameter._freeze(array)
            elif parameter._data.flags.writeable:
                parameter._for_writing("load_state_dict")[...] = array
            else:
                parameter.data = wrap(array)

    def save(self, path: StrPath) -> None:
        """Write `state_dict()` as a safetensors file."""
        state = self._state()
        write_weights(path, {name: moved(tensor._data, "cpu") for name, tensor in state.items()})

    def load(self: _Self, path: StrPath, strict: bool = True) -> _Self:
        """Read a safetensors file into this module's parameters."""
        self.load_state_dict(read_weights(path), strict)
        return self

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        members = [(name, value) for name, value in self._members() if isinstance(value, Module)]
        if not members:
            settings = [
                f"{name}={value!r}"
                for name, value in vars(self).items()
                if isinstance(value, int | float | str) and name != "training" and name[0] != "_"
            ]
            return f"{type(self).__name__}({', '.join(settings)})"
        lines = "".join(f"\n({name}): {module!r}" for name, module in members)
        return type(self).__name__ + "(" + lines.replace("\n", "\n  ") + "\n)"

    def __getstate__(self) -> dict[str, Any]:
        """Leave out packed weights, which are specific to this process and its backend."""
        return {name: value for name, value in vars(self).items() if name != "_packed"}

    def _traceable(self, sample: Any) -> Traceable:
        """For `Graph.from_model` and `MLP.from_model`."""
        from tensortach.nn._trace import traceable

        return traceable(self, sample)

    def _drop_packed(self) -> None:
        for module in self.modules():
            vars(module).pop("_packed", None)

    def _members(self) -> Iterator[tuple[str, Any]]:
        for name, value in vars(self).items():
            yield from _flattened(name, value)

    def _walk(self, outer: tuple[Module, ...] = ()) -> Iterator[tuple[str, Any]]:
        outer = (*outer, self)
        for name, value in self._members():
            # A module may keep a reference to its owner.
            if not any(value is module for module in outer):
                yield name, value
                if isinstance(value, Module):
                    yield from ((f"{name}.{inner}", item) for inner, item in value._walk(outer))

    def _state(self) -> dict[str, Tensor]:
        return {name: value for name, value in self._walk() if _is_parameter(value)}


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(f"{name}.{key}", item)
    elif isinstance(value, Module | Tensor):
        yield name, value


def _checked_values(name: str, values: Any, parameter: Tensor) -> Array:
    """Return a checked copy, since `values` may be another parameter that is about to change."""
    with np.errstate(over="ignore"):
        array = as_array(values, name).astype(np.float32)
    if array.shape != parameter.shape:
        raise InputError(f"{name} has shape {array.shape}, but the model's is {parameter.shape}")
    if place := first_not_finite(array):
        raise InputError(f"{name} holds {place}")
    return moved(array, parameter.device)
