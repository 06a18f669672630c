"""Calls a module, which takes and gives nested arguments, with flat dicts of named arrays."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tensortach.base.arrays import Array, on_host
from tensortach.base.errors import InputError


class SampleCall:
    """The form of one call. `sample` is an array, a tuple of arguments, or a dict of keywords.

    Its arrays, however nested, are the inputs, and `feed` holds copies of them. Item 0 of the
    argument `state` is named `state_0`. Other arguments keep their values in every call.
    """

    def __init__(self, forward: Callable[..., Any], sample: Any) -> None:
        self._by_keyword = isinstance(sample, Mapping)
        self._arguments = dict(sample) if self._by_keyword else _named(forward, sample)
        self.feed: dict[str, Array] = {}
        _map_arrays(self._arguments, "", self._add_input)
        if not self.feed:
            raise InputError("sample must be an array, a tuple of the arguments or a dict of them")

    def outputs(self, module: Callable[..., Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The tensors that the module returns: `output`, `output_0` and so on, or by their keys."""
        arguments = _map_arrays(self._arguments, "", lambda name, _: inputs[name])
        result = module(**arguments) if self._by_keyword else module(*arguments.values())
        outputs: dict[str, Any] = {}
        _map_arrays(result, "" if _has_names(result) else "output", outputs.setdefault)
        return {f"{name}_out" if name in inputs else name: y for name, y in outputs.items()}

    def _add_input(self, name: str, values: Any) -> None:
        array = np.asarray(on_host(values.cpu() if hasattr(values, "cpu") else values)).copy()
        self.feed[name] = array.astype(np.float32) if array.dtype.kind == "f" else array


def _named(forward: Callable[..., Any], sample: Any) -> dict[str, Any]:
    """Positional arguments under the names of their parameters."""
    values = sample if isinstance(sample, tuple | list) else (sample,)
    try:
        parameters = inspect.signature(forward).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):  # A TorchScript method has no Python signature.
        names = []
    names += [f"input_{place}" for place in range(len(names), len(values))]
    return dict(zip(names, values, strict=False))


def _has_names(value: Any) -> bool:
    return (
        isinstance(value, Mapping) or hasattr(value, "_fields") or dataclasses.is_dataclass(value)
    )


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        yield from value.items()
    elif dataclasses.is_dataclass(value):
        yield from ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    else:
        yield from zip(getattr(value, "_fields", range(len(value))), value, strict=True)


def _map_arrays(value: Any, name: str, function: Callable[[str, Any], Any]) -> Any:
    """`value` with `function(name, array)` in place of each array or tensor."""
    if isinstance(value, np.ndarray) or (hasattr(value, "detach") and hasattr(value, "shape")):
        return function(name, value)
    if not (isinstance(value, tuple | list) or _has_names(value)):
        return value
    parts = {
        key: _map_arrays(part, f"{name}_{key}" if name else str(key), function)
        for key, part in _parts(value)
    }
    if isinstance(value, Mapping):
        return parts
    return type(value)(**parts) if _has_names(value) else type(value)(list(parts.values()))
