"""Defines the tensor methods that reshape, index and assign."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from tensortach.backend.cuda.array import mixed_devices
from tensortach.base.checks import whole_number
from tensortach.base.errors import InputError, one_line
from tensortach.nn import _shaping
from tensortach.nn._checks import axis_of, integers
from tensortach.nn._devices import make_read_only, on_gpu
from tensortach.nn._graph import AutogradError
from tensortach.nn._recording import derive
from tensortach.nn._variable import Variable, as_array

if TYPE_CHECKING:
    from tensortach.nn._tensor import Tensor


class Views(Variable):
    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[axis_of("size", dim, self.shape)]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self._data.size

    def reshape(self, *shape: Any) -> Tensor:
        return derive("reshape", _shaping.reshape(self._data, integers("reshape", shape)), self)

    def view(self, *shape: Any) -> Tensor:
        """Reshape on the same memory. Where the strides do not allow it, give a read-only copy."""
        result = self.reshape(*shape)
        if result._writes is not self._writes and self.numel():
            make_read_only(result._data)
            result._is_copied_view = True
        return result

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        shape = self.shape or (1,)
        start, end = axis_of("flatten", start_dim, shape), axis_of("flatten", end_dim, shape) + 1
        if start >= end:
            raise InputError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
        return self.reshape(*shape[:start], math.prod(shape[start:end]), *shape[end:])

    def unsqueeze(self, dim: int) -> Tensor:
        axis = axis_of("unsqueeze", dim, self.shape, extra=1)
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def squeeze(self, dim: int | Sequence[int] | None = None) -> Tensor:
        dims = range(self.ndim) if dim is None else integers("squeeze", (dim,))
        axes = [axis_of("squeeze", each, self.shape) for each in dims]
        return self.reshape([n for axis, n in enumerate(self.shape) if n != 1 or axis not in axes])

    def expand(self, *shape: Any) -> Tensor:
        return derive("expand", _shaping.expand(self._data, integers("expand", shape)), self)

    def permute(self, *dims: Any) -> Tensor:
        return derive("permute", _shaping.permute(self._data, integers("permute", dims)), self)

    def transpose(self, dim0: int = -2, dim1: int = -1) -> Tensor:
        axes = list(range(self.ndim))
        first, second = (axis_of("transpose", dim, self.shape) for dim in (dim0, dim1))
        axes[first], axes[second] = second, first
        return self.permute(axes)

    @property
    def T(self) -> Tensor:
        return self.permute(*reversed(range(self.ndim)))

    def t(self) -> Tensor:
        if self.ndim > 2:
            raise InputError(f"t: shape {self.shape} has more than two axes: use transpose")
        return self.T

    def split(self, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
        """Split along `dim` into views of one size (the last may be shorter) or of listed sizes."""
        axis = axis_of("split", dim, self.shape)
        length = self.shape[axis]
        if isinstance(split_size, Sequence):
            sizes = [whole_number("split: each size", size, 0) for size in split_size]
            if sum(sizes) != length:
                raise InputError(f"split: sizes {sizes} do not add up to the length, {length}")
        else:
            size = whole_number("split: split_size", split_size)
            sizes = [size] * max(math.ceil(length / size), 1)
        bounds = pairwise(accumulate(sizes, initial=0))
        return tuple(self[(slice(None),) * axis + (slice(*pair),)] for pair in bounds)

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
        length = self.shape[axis_of("chunk", dim, self.shape)]
        return self.split(max(math.ceil(length / whole_number("chunk: chunks", chunks)), 1), dim)

    def __contains__(self, value: Any) -> bool:
        return bool((self._data == as_array(value, "in", self._data)).any())

    def __getitem__(self, key: Any) -> Tensor:
        return derive("index", _shaping.index(self._data, _shaping.numpy_key(key)), self)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __setitem__(self, key: Any, values: Any) -> None:
        if self._would_record(values):
            raise AutogradError(
                "a change in place cannot be differentiated: make it under no_grad(), "
                "or build a new tensor with where, masked_fill or cat"
            )
        key, array = _shaping.numpy_key(key), as_array(values, "assignment", self._data)
        if on_gpu(array) != on_gpu(self._data) and (array.ndim or on_gpu(array)):
            raise mixed_devices("assignment")
        try:
            view, rest = _shaping.narrowed(self._for_writing("assignment"), key)
            view[rest] = array
        except InputError:
            raise
        except (IndexError, ValueError) as error:
            raise _shaping.TensorIndexError(f"assignment: {one_line(error)}") from None
