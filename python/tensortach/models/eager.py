"""Models that are Python objects to call: what they are given, and what they give back."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortach.base.arrays import on_host
from tensortach.base.errors import InputError
from tensortach.base.optional import is_instance
from tensortach.data.dataset import by_input
from tensortach.data.inputs import Array, Feed, InputSpec
from tensortach.models.shapes import Shape, named
from tensortach.nn import Tensor

_INTEGER_WORDS = ("ids", "token", "mask", "position", "segment")


@dataclass(frozen=True)
class Eager:
    """`function` takes its inputs in order, the last ones under the names in `keywords`."""

    function: Callable[..., Any]
    keywords: tuple[str, ...] = ()
    takes_torch: bool = False

    def __call__(self, *values: Any) -> Any:
        split = len(values) - len(self.keywords)
        return self.function(
            *values[:split], **dict(zip(self.keywords, values[split:], strict=True))
        )

    @property
    def direct(self) -> Callable[..., Any]:
        """What to call with the inputs in order: the function itself, where that will do."""
        return self if self.keywords else self.function


class Signature:
    """The inputs of a function, given the names that the user's shapes and data use."""

    def __init__(self, function: Callable[..., Any], given: Sequence[str]) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            parameters = []
        plain = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        in_order = [p.name for p in plain if p.kind != p.KEYWORD_ONLY]
        self.required = [p.name for p in plain if p.default is p.empty]
        names = [p.name for p in plain if p.name in self.required or p.name in given]
        unknown = [name for name in given if name not in names]
        takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
        if takes_any and len(given) > 1 and not any(n.startswith("arr_") for n in unknown):
            names, extra = names + unknown, unknown
        else:
            extra = []
            spare = [name for name in in_order if name not in names]
            if not plain or any(p.kind == p.VAR_POSITIONAL for p in parameters):
                spare += [f"x{place or ''}" for place in range(max(1, len(given)))]
            names += spare[: max(0, max(1, len(given)) - len(names))]
        self.inputs = names
        positional = 0
        for place, name in enumerate(names):
            by_name = name in extra or name in [p.name for p in plain]
            if by_name and in_order[place : place + 1] != [name]:
                break
            positional += 1
        self.keywords = tuple(names[positional:])


def specs_from_data(inputs: Sequence[str], arrays: Feed, name: str, rows: bool) -> list[InputSpec]:
    """With `rows`, each array's first axis counts samples; otherwise each array is one sample."""
    keys = by_input(arrays, inputs, name)
    return [
        InputSpec(key, arrays[at].dtype.name, arrays[at].shape[rows:]) for key, at in keys.items()
    ]


def specs_from_shapes(inputs: Sequence[str], shapes: Mapping[str, Shape]) -> list[InputSpec]:
    """An input without a shape follows the first that has one, as a mask follows the ids."""
    if len(shapes) == len(inputs) == 1:
        shapes = {"": next(iter(shapes.values()))}
    given = named(shapes, inputs)
    follower = Shape(next(iter(given.values())).sizes)
    specs = []
    for name in inputs:
        sizes, dtype = given.get(name, follower)
        specs.append(InputSpec(name, dtype or usual_dtype(name), sizes[1:]))
    return specs


def usual_dtype(name: str) -> str:
    return "int64" if any(word in name.lower() for word in _INTEGER_WORDS) else "float32"


def as_float32(specs: Sequence[InputSpec], kinds: str = "f") -> list[InputSpec]:
    return [
        dataclasses.replace(spec, dtype="float32") if np.dtype(spec.dtype).kind in kinds else spec
        for spec in specs
    ]


def needs_inputs(name: str) -> InputError:
    return InputError(
        f"{name} does not say what it takes: give --shape, such as 1x3x224x224, or --data"
    )


def leaves(result: Any) -> Iterator[Any]:
    """What a model returned, without the tuples, dicts and dataclasses around it."""
    if isinstance(result, Mapping):
        result = list(result.values())
    elif dataclasses.is_dataclass(result):
        result = [getattr(result, field.name) for field in dataclasses.fields(result)]
    is_nest = isinstance(result, list | tuple) and not all(map(np.isscalar, result))
    if is_nest:
        for part in result:
            yield from leaves(part)
    elif result is not None:
        yield result


def as_numpy(leaf: Any) -> Array:
    return np.asarray(on_host(leaf.cpu() if isinstance(leaf, Tensor) else leaf))


def lies_on_gpu(result: Any) -> bool:
    """Such a result comes back before it is computed, so whoever times it must wait."""
    return any(
        leaf.device == "cuda"
        if isinstance(leaf, Tensor)
        else getattr(leaf, "is_cuda", False) is True or is_instance(leaf, "cupy", "ndarray")
        for leaf in leaves(result)
    )
