"""Models that are Python callables: their arguments and their results."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortach.base.arrays import on_host
from tensortach.base.errors import InputError
from tensortach.base.optional import is_instance
from tensortach.data.inputs import Array, Feed, InputSpec
from tensortach.graph.pooling import NOT_TOKENS, pooled
from tensortach.models.shapes import Shape, named
from tensortach.nn import Tensor

_INTEGER_WORDS = ("ids", "token", "mask", "position", "segment")


@dataclass(frozen=True)
class ModelFunction:
    """A module or function, and how it takes its inputs.

    The last inputs are passed by the names in `keywords`. `memory_orders` has, for each input whose
    sample was not contiguous (such as channels_last), its axes from the outermost in memory.
    """

    function: Callable[..., Any]
    keywords: tuple[str, ...] = ()
    takes_torch: bool = False
    memory_orders: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)

    def laid_out(self, feed: Feed) -> tuple[Array, ...]:
        """Returns the inputs in order, each with the memory layout of the user's sample."""
        arrays = dict(feed)
        for name, order in self.memory_orders.items():
            if arrays[name].ndim == len(order):
                stored = np.ascontiguousarray(arrays[name].transpose(order))
                arrays[name] = stored.transpose(np.argsort(order))
        return tuple(arrays.values())

    def __call__(self, *values: Any) -> Any:
        split = len(values) - len(self.keywords)
        return self.function(
            *values[:split], **dict(zip(self.keywords, values[split:], strict=True))
        )

    @property
    def direct(self) -> Callable[..., Any]:
        """A callable that takes the inputs by position: the function itself, if it can."""
        return self if self.keywords else self.function


class Signature:
    """Works out a function's inputs from its signature and the names in the user's data."""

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


def specs_from_data(arrays: Feed, stacked: bool) -> list[InputSpec]:
    """Describes each array as one sample or, if `stacked`, as samples along its first axis.

    A stacked array of another length than the first, such as a mask, is shared by all samples.
    """
    length = next((array.shape[:1] for array in arrays.values() if array.ndim), ())
    specs = []
    for name, array in arrays.items():
        batched = not stacked or (array.ndim > 0 and array.shape[:1] == length)
        shape = array.shape[1:] if stacked and batched else array.shape
        specs.append(InputSpec(name, array.dtype.name, shape, batched))
    return specs


def memory_orders(arrays: Feed) -> dict[str, tuple[int, ...]]:
    """Finds the arrays whose samples are stored with their axes in another order."""
    orders = {}
    for name, array in arrays.items():
        if array.ndim > 2 and not array[0].flags.c_contiguous and 0 not in array.strides:
            inner = np.argsort([-abs(stride) for stride in array.strides[1:]], kind="stable")
            orders[name] = (0, *(inner + 1).tolist())
    return orders


def specs_from_shapes(inputs: Sequence[str], shapes: Mapping[str, Shape]) -> list[InputSpec]:
    """Describes the inputs. One without a shape gets the first given, as a mask follows the ids."""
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


class Pooling:
    """The base of whatever adds pooling to a user's `encoder`."""

    encoder: Any
    keywords: tuple[str, ...]


def own_code(model: ModelFunction) -> ModelFunction:
    """Returns the model without the pooling that was added to it, if any was."""
    if isinstance(pooling := model.function, Pooling):
        return dataclasses.replace(model, function=pooling.encoder, keywords=pooling.keywords)
    return model


@dataclass(frozen=True)
class PooledFunction(Pooling):
    """Ends a callable encoder in one vector of unit length. `inputs` names its arguments."""

    encoder: Callable[..., Any]
    keywords: tuple[str, ...]
    pooling: str
    inputs: tuple[str, ...]

    def __call__(self, *values: Any) -> Array:
        tokens = as_numpy(next(leaves(ModelFunction(self.encoder, self.keywords)(*values))))
        if tokens.ndim != 3:
            raise InputError(NOT_TOKENS)
        feed = dict(zip(self.inputs, map(as_numpy, values), strict=True))
        return pooled(tokens, feed, self.pooling).astype(tokens.dtype, copy=False)


def leaf_names(result: Any) -> list[str]:
    """Names each of `leaves` by its key or field, where that holds only it, or by its position."""
    fields: Any = result._asdict() if hasattr(result, "_asdict") else result
    if dataclasses.is_dataclass(result):
        fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    names: list[str] = []
    for key, part in fields.items() if isinstance(fields, Mapping) else [(None, result)]:
        count = len(list(leaves(part)))
        positions = range(len(names), len(names) + count)
        names += [str(key)] if count == 1 and key is not None else map(str, positions)
    return names


def leaves(result: Any) -> Iterator[Any]:
    """Yields the values inside a result's tuples, lists, dicts and dataclasses."""
    if isinstance(result, Mapping):
        result = list(result.values())
    elif dataclasses.is_dataclass(result):
        result = [getattr(result, field.name) for field in dataclasses.fields(result)]
    is_container = isinstance(result, list | tuple) and not all(map(np.isscalar, result))
    if is_container:
        for part in result:
            yield from leaves(part)
    elif result is not None:
        yield result


def as_numpy(leaf: Any) -> Array:
    return np.asarray(on_host(leaf.cpu() if isinstance(leaf, Tensor) else leaf))


def lies_on_gpu(result: Any) -> bool:
    """Returns whether a result is on a GPU, where it may still be being computed."""
    return any(
        leaf.device == "cuda"
        if isinstance(leaf, Tensor)
        else getattr(leaf, "is_cuda", False) is True or is_instance(leaf, "cupy", "ndarray")
        for leaf in leaves(result)
    )
