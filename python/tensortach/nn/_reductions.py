"""Defines the tensor methods that reduce along axes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensortach.base.errors import InputError
from tensortach.nn import _arithmetic
from tensortach.nn._arithmetic import Dims
from tensortach.nn._checks import axis_of
from tensortach.nn._devices import result_array
from tensortach.nn._recording import derive
from tensortach.nn._views import Views

if TYPE_CHECKING:
    from tensortach.nn._tensor import Tensor


class Extremes(NamedTuple):
    """The result of `max(dim)` or `min(dim)`."""

    values: Tensor
    indices: Tensor


class Reductions(Views):
    def sum(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self._reduced("sum", dim, keepdim)

    def mean(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self._reduced("mean", dim, keepdim)

    def amax(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self._reduced("max", dim, keepdim)

    def max(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return the largest value. With `dim`, return the values and their indices along it."""
        return self.amax(None, keepdim) if dim is None else self._extremes("max", dim, keepdim)

    def min(self, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return self._reduced("min", None, keepdim)
        return self._extremes("min", dim, keepdim)

    def argmax(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return self._extreme_indices("argmax", dim, keepdim)

    def argmin(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return self._extreme_indices("argmin", dim, keepdim)

    def all(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return self._logical_reduction("all", dim, keepdim)

    def any(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return self._logical_reduction("any", dim, keepdim)

    def _logical_reduction(self, name: str, dim: int | None, keepdim: bool) -> Tensor:
        axis = None if dim is None else axis_of(name, dim, self.shape)
        return self._wrap(result_array(getattr(np, name)(self._data, axis, keepdims=keepdim)))

    def _reduced(self, name: str, dim: Dims, keepdim: bool) -> Tensor:
        return derive(name, _arithmetic.reduction(name, self._data, dim, keepdim), self)

    def _extreme_indices(self, name: str, dim: int | None, keepdim: bool) -> Tensor:
        axis = None if dim is None else axis_of(name, dim, self.shape)
        if not (self.numel() if axis is None else self.shape[axis]):
            raise InputError(f"{name}: shape {self.shape} has no values along dim {dim}")
        places = result_array(getattr(np, name)(self._data, axis, keepdims=keepdim))
        return self._wrap(places.astype(np.int64, copy=False))

    def _extremes(self, name: str, dim: int, keepdim: bool) -> Extremes:
        places = self._extreme_indices(f"arg{name}", dim, keepdim=True)
        key = list(np.indices(places.shape, sparse=True))
        key[dim] = places._data
        values = self[tuple(key)]
        return Extremes(*(x if keepdim else x.squeeze(dim) for x in (values, places)))
