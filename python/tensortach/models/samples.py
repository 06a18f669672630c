"""Works on a sample as the user built it: an array, or tuples, dicts and dataclasses of arrays."""

import copy
import dataclasses
import warnings
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np

from tensortach import nn
from tensortach.base.optional import is_instance
from tensortach.models.eager import as_numpy, leaves

COPIES_NOTE = "the model writes to its input, so each call gets a copy, whose time is included"


def map_leaves(change: Callable[[Any], Any], sample: Any) -> Any:
    """Applies `change` to each value, and keeps the containers and their types."""
    if isinstance(sample, Mapping):
        changed = copy.copy(sample) if isinstance(sample, MutableMapping) else {}
        for key, value in sample.items():
            changed[key] = map_leaves(change, value)
        return changed
    if isinstance(sample, list | tuple):
        parts = [map_leaves(change, part) for part in sample]
        return getattr(sample, "_make", type(sample))(parts)
    if dataclasses.is_dataclass(sample) and not isinstance(sample, type):
        fields = (field.name for field in dataclasses.fields(sample) if field.init)
        values = {name: map_leaves(change, getattr(sample, name)) for name in fields}
        return dataclasses.replace(sample, **values)
    return change(sample)


def leading_sizes(sample: Any) -> list[int]:
    """Returns the length of each array's first axis; for a list without arrays, its own length."""
    sizes = [int(leaf.shape[0]) for leaf in leaves(sample) if len(getattr(leaf, "shape", ()))]
    return sizes or ([len(sample)] if isinstance(sample, list) else [])


def first_row(sample: Any, batch_size: int) -> Any:
    """Returns a batch of one. An array whose length is not the batch size is kept whole."""
    if isinstance(sample, list) and len(sample) == batch_size:
        arrays = [leaf for leaf in leaves(sample) if hasattr(leaf, "shape")]
        if not arrays or leading_sizes(arrays)[:1] != [batch_size]:
            return sample[:1]
    return map_leaves(
        lambda leaf: leaf[:1] if tuple(getattr(leaf, "shape", ()))[:1] == (batch_size,) else leaf,
        sample,
    )


def to_device(sample: Any, device: Any) -> Any:
    def move(leaf: Any) -> Any:
        is_tensor = isinstance(leaf, nn.Tensor) or is_instance(leaf, "torch", "Tensor")
        return leaf.to(device) if is_tensor else leaf

    return map_leaves(move, sample)


def copied(sample: Any) -> Any:
    return map_leaves(_copy_of, sample)


def differs(sample: Any, original: Any) -> bool:
    """Returns whether any array of `sample` differs from its counterpart in `original`."""
    ours, theirs = ([*filter(_is_array, leaves(side))] for side in (sample, original))
    return len(ours) != len(theirs) or not all(map(_are_same, ours, theirs))


def warn_of_copies() -> None:
    warnings.warn(COPIES_NOTE, RuntimeWarning, stacklevel=2)


def call_on_copies(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*map(copied, arguments))


def call_spread(function: Callable[..., Any], sample: Any) -> Any:
    return function(**sample) if isinstance(sample, Mapping) else function(*sample)


def first_call(function: Callable[..., Any], sample: Any) -> tuple[bool, Any]:
    """Calls a model. Returns whether the sample had to be unpacked as arguments, and the result."""
    try:
        return False, function(sample)
    except Exception:  # It is the user's code.
        if not isinstance(sample, Mapping | tuple | list):
            raise
        return True, call_spread(function, sample)


def _is_array(leaf: Any) -> bool:
    if is_instance(leaf, "torch", "Tensor"):
        return str(leaf.layout) == "torch.strided" and not (leaf.is_nested or leaf.is_quantized)
    return isinstance(leaf, np.ndarray | nn.Tensor) or is_instance(leaf, "cupy", "ndarray")


def _copy_of(leaf: Any) -> Any:
    if not _is_array(leaf):
        return leaf
    return leaf.clone() if hasattr(leaf, "clone") else leaf.copy(order="K")


def _are_same(first: Any, second: Any) -> bool:
    """Compares two arrays, and takes a NaN to equal itself."""
    if is_instance(first, "torch", "Tensor") and first.equal(second):
        return True  # This needed no copy to the host.
    ours, theirs = as_numpy(first), as_numpy(second)
    if ours.dtype.kind == "f" and np.array_equal(ours, theirs):  # This avoids copying both.
        return True
    return ours.shape == theirs.shape and ours.tobytes() == theirs.tobytes()
