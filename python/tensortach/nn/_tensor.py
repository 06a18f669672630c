"""Defines Tensor, which gives PyTorch's names to the functions in `_arithmetic` and `_shaping`."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensortach.backend.cuda.array import mixed_devices
from tensortach.backend.cuda.device import Device, parse_device
from tensortach.backend.cuda.dlpack import borrow, is_off_host
from tensortach.backend.ops_protocol import BinaryOp
from tensortach.base.arrays import Array
from tensortach.base.errors import InputError, one_line
from tensortach.nn import _arithmetic, _shaping
from tensortach.nn._arithmetic import Dims
from tensortach.nn._checks import axis_of, broadcast_shape, integers
from tensortach.nn._devices import full, on_gpu, result_array, zeros
from tensortach.nn._graph import Writes
from tensortach.nn._random import generator
from tensortach.nn._recording import derive
from tensortach.nn._reductions import Reductions
from tensortach.nn._variable import as_array, floats, is_tensor

if TYPE_CHECKING:
    from tensortach.nn._trace import Trace

_Operator = Callable[["Tensor", Any], "Tensor"]


def as_tensor(values: Any, name: str, beside: Tensor | None = None) -> Tensor:
    """Convert to a Tensor. Lists and NumPy arrays are copied to the device of `beside`."""
    if isinstance(values, Tensor):
        return values
    return wrap(as_array(values, name, None if beside is None else beside._data))


def trace_of(given: Sequence[Any]) -> Trace | None:
    """The trace that any of these belongs to, while a module is being turned into a graph."""
    return next((x._trace for x in given if isinstance(x, Tensor) and x._trace), None)


def _as_tensors(name: str, given: Sequence[Any]) -> list[Tensor]:
    """Convert to Tensors. Lists and NumPy arrays are copied to the GPU if any tensor is there."""
    beside = next((x for x in given if isinstance(x, Tensor) and on_gpu(x._data)), None)
    return [as_tensor(values, name, beside) for values in given]


def on_one_device(name: str, given: Sequence[Any]) -> list[Tensor]:
    """Convert to Tensors on one device. Scalars are moved, and any other mix is refused."""
    tensors = _as_tensors(name, given)
    if not any(on_gpu(tensor._data) for tensor in tensors):
        return tensors
    if any(tensor.ndim and not on_gpu(tensor._data) for tensor in tensors):
        raise mixed_devices(name)
    return [tensor.cuda() for tensor in tensors]


def wrap(array: Array, writes: Writes | None = None) -> Tensor:
    """Make a Tensor that shares `array`, without checking or converting it."""
    tensor = Tensor.__new__(Tensor)
    tensor._data, tensor._writes = array, writes or Writes()
    return tensor


def _operators(op: BinaryOp) -> tuple[_Operator, ...]:
    """Make an operator's three methods, as in `a + b`, `b + a` and `a += b`."""

    def plain(self: Tensor, other: Any) -> Tensor:
        other = as_tensor(other, op, self)
        return derive(op, _arithmetic.binary(op, self._data, other._data), self, other)

    def reflected(self: Tensor, other: Any) -> Tensor:
        return plain(as_tensor(other, op, self), self)

    return plain, reflected, _in_place(op, plain)


def _in_place_if_possible(operator: _Operator) -> _Operator:
    """Make an assignment such as `**=`. A result that cannot be stored is bound to the name."""

    def method(self: Tensor, other: Any) -> Tensor:
        result = operator(self, other)
        fits = (result.shape, result.dtype) == (self.shape, self.dtype)
        if not fits or result._requires_grad or not self._data.flags.writeable:
            return result
        return self.copy_(result)

    return method


def _in_place(name: str, operator: _Operator) -> _Operator:
    """Make an assignment such as `+=`. A result that cannot be stored is an error."""

    def method(self: Tensor, other: Any) -> Tensor:
        result = operator(self, other)
        if result._requires_grad and not (self.is_leaf and self._requires_grad):
            return result  # A graph may need the old values, so the name gets a new tensor.
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise InputError(f"{name}: a tensor of {self.dtype} cannot hold {result.dtype}")
        self[...] = result
        return self

    return method


def _comparison(compare: np.ufunc) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        values = as_array(other, compare.__name__, self._data)
        broadcast_shape(compare.__name__, self.shape, values.shape)
        return wrap(result_array(compare(self._data, values)))

    return method


def _shape(name: str, arguments: tuple[Any, ...]) -> tuple[int, ...]:
    shape = integers(name, arguments)
    if min(shape, default=0) < 0:
        raise InputError(f"{name}: shape {shape} has a negative size")
    return shape


def _device(device: Any) -> Device:
    return "cpu" if device is None else parse_device(device)


def _leaf(array: Array, requires_grad: bool) -> Tensor:
    return wrap(array).requires_grad_(requires_grad)


class Tensor(Reductions):
    """An array that records how it was computed, so that `backward` can find its gradients.

    `Tensor(data)` shares the memory of a float32, int64 or bool array, NumPy's or PyTorch's, and
    converts other arrays to the nearest of these. Python numbers and lists become float32. A tensor
    on the GPU stays there, unless `device` says otherwise.
    """

    _wrap = staticmethod(wrap)

    @staticmethod
    def zeros(*shape: Any, requires_grad: bool = False, device: Any = None) -> Tensor:
        return _leaf(zeros(_shape("zeros", shape), _device(device)), requires_grad)

    @staticmethod
    def ones(*shape: Any, requires_grad: bool = False, device: Any = None) -> Tensor:
        return _leaf(full(_shape("ones", shape), 1, _device(device)), requires_grad)

    @staticmethod
    def full(
        shape: Any, value: builtins.float, *, requires_grad: bool = False, device: Any = None
    ) -> Tensor:
        return _leaf(full(_shape("full", (shape,)), value, _device(device)), requires_grad)

    @staticmethod
    def randn(*shape: Any, requires_grad: bool = False, device: Any = None) -> Tensor:
        values = generator().standard_normal(_shape("randn", shape), np.float32)
        return Tensor(values, requires_grad, device=device)

    @staticmethod
    def rand(*shape: Any, requires_grad: bool = False, device: Any = None) -> Tensor:
        return Tensor(
            generator().random(_shape("rand", shape), np.float32), requires_grad, device=device
        )

    @staticmethod
    def randint(low: int, high: int, shape: Any, *, device: Any = None) -> Tensor:
        if low >= high:
            raise InputError(f"randint: low, {low}, must be below high, {high}")
        return Tensor(generator().integers(low, high, _shape("randint", (shape,))), device=device)

    @staticmethod
    def arange(*bounds: builtins.float, requires_grad: bool = False, device: Any = None) -> Tensor:
        return Tensor(np.arange(*bounds), requires_grad, device=device)

    @staticmethod
    def eye(size: int, *, requires_grad: bool = False, device: Any = None) -> Tensor:
        return Tensor(
            np.eye(_shape("eye", (size,))[0], dtype=np.float32), requires_grad, device=device
        )

    @staticmethod
    def from_numpy(array: Array) -> Tensor:
        return Tensor(array)

    @staticmethod
    def from_dlpack(source: Any) -> Tensor:
        if is_off_host(source):
            return Tensor(borrow(source, "from_dlpack: the tensor"))
        try:
            return Tensor(np.from_dlpack(source))
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise InputError(f"from_dlpack: {one_line(error)}") from error

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __lt__, __le__ = _comparison(np.less), _comparison(np.less_equal)
    __gt__, __ge__ = _comparison(np.greater), _comparison(np.greater_equal)
    __eq__, __ne__ = _comparison(np.equal), _comparison(np.not_equal)
    __and__, __or__ = _comparison(np.bitwise_and), _comparison(np.bitwise_or)
    __rand__, __ror__ = __and__, __or__
    __xor__ = __rxor__ = _comparison(np.bitwise_xor)
    __iand__, __ior__ = _in_place_if_possible(__and__), _in_place_if_possible(__or__)
    __ixor__ = _in_place_if_possible(__xor__)
    __hash__ = object.__hash__

    def __invert__(self) -> Tensor:
        return wrap(result_array(~self._data))

    def __floordiv__(self, other: Any) -> Tensor:
        return self._divided("floor_divide", other)

    def __mod__(self, other: Any) -> Tensor:
        return self._divided("remainder", other)

    def __rfloordiv__(self, other: Any) -> Tensor:
        return as_tensor(other, "floor_divide", self) // self

    def __rmod__(self, other: Any) -> Tensor:
        return as_tensor(other, "remainder", self) % self

    __ifloordiv__, __imod__ = (
        _in_place_if_possible(__floordiv__),
        _in_place_if_possible(__mod__),
    )

    def __pos__(self) -> Tensor:
        return self

    def __neg__(self) -> Tensor:
        return self * -1

    def matmul(self, other: Any) -> Tensor:
        other = as_tensor(other, "matmul", self)
        return derive("matmul", _arithmetic.matmul(self._data, other._data), self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return as_tensor(other, "matmul", self).matmul(self)

    def pow(self, exponent: Any) -> Tensor:
        exponent = as_tensor(exponent, "power", self)
        return derive("power", _arithmetic.power(self._data, exponent._data), self, exponent)

    def __rpow__(self, base: Any) -> Tensor:
        return as_tensor(base, "power", self).pow(self)

    def abs(self) -> Tensor:
        return derive("abs", _arithmetic.unary("abs", self._data), self)

    __matmul__, __pow__, __abs__ = matmul, pow, abs  # noqa: A003
    __ipow__ = _in_place_if_possible(__pow__)

    def exp(self) -> Tensor:
        return derive("exp", _arithmetic.unary("exp", self._data), self)

    def log(self) -> Tensor:
        return derive("log", _arithmetic.unary("log", self._data), self)

    def sqrt(self) -> Tensor:
        return derive("sqrt", _arithmetic.unary("sqrt", self._data), self)

    def relu(self) -> Tensor:
        return self._activated("relu")

    def sigmoid(self) -> Tensor:
        return self._activated("sigmoid")

    def tanh(self) -> Tensor:
        return self._activated("tanh")

    def softmax(self, dim: int = -1) -> Tensor:
        if axis_of("softmax", dim, self.shape) == self.ndim - 1:
            return self._activated("softmax")
        return self.transpose(dim, -1)._activated("softmax").transpose(dim, -1)

    def log_softmax(self, dim: int = -1) -> Tensor:
        shifted = self - self.detach().amax(dim, keepdim=True)
        return shifted - shifted.exp().sum(dim, keepdim=True).log()

    def masked_fill(self, mask: Any, value: builtins.float) -> Tensor:
        """Put `value` where the mask is true. The dtype stays, if it can hold the value."""
        if isinstance(value, int | builtins.float) and self.dtype != np.float32:
            is_whole = abs(value) < 2**63 and value == int(value)
            if value in (0, 1) or (is_whole and self.dtype == np.int64):
                return where(mask, np.array(value, self.dtype), self)
        return where(mask, value, self)

    def clamp(self, min: Any = None, max: Any = None) -> Tensor:  # noqa: A002
        raised = self if min is None else where(self < min, min, self)
        return raised if max is None else where(raised > max, max, raised)

    def var(
        self,
        dim: Dims = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: builtins.float | None = None,
    ) -> Tensor:
        if isinstance(dim, bool):  # PyTorch's `var(unbiased)`.
            return self.var(None, dim, keepdim, correction=correction)
        squares = ((self - self.mean(dim, keepdim=True)) ** 2).sum(dim, keepdim)
        count = self.numel() // max(squares.numel(), 1)
        return squares / max(count - (unbiased if correction is None else correction), 0)

    def std(
        self,
        dim: Dims = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: builtins.float | None = None,
    ) -> Tensor:
        variance = self.var(dim, unbiased, keepdim, correction=correction)
        # The root's slope is infinite at 0, which would give equal values a gradient of NaN.
        return variance.masked_fill(variance == 0, 0).sqrt()

    def copy_(self, values: Any) -> Tensor:
        """Overwrite this tensor with `values`, which may be on either device."""
        if is_tensor(values):
            values = as_tensor(values, "copy_").to(self.device)
        self[...] = values
        return self

    fill_ = copy_

    def zero_(self) -> Tensor:
        return self.copy_(0)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        self.requires_grad = requires_grad
        return self

    def detach(self) -> Tensor:
        """Return a tensor that shares this memory and is outside any graph."""
        return wrap(self._data, self._writes)

    def clone(self) -> Tensor:
        return derive("clone", _shaping.copy(self._data), self)

    def contiguous(self) -> Tensor:
        return self if self._data.flags.c_contiguous else self.clone()

    def to(self, device: Any, *, non_blocking: bool = False) -> Tensor:
        """Return this tensor on "cpu", "cuda" or another tensor's device, copying it if needed.

        Gradients flow back through the copy. `non_blocking` is accepted as in PyTorch, and ignored.
        """
        target = device.device if isinstance(device, Tensor) else parse_device(device)
        if target == self.device:
            return self
        return derive("to", _shaping.transfer(self._data, target), self)

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def cuda(self) -> Tensor:
        return self.to("cuda")

    def long(self) -> Tensor:
        return self if self.dtype == np.int64 else wrap(self._data.astype(np.int64))

    def float(self) -> Tensor:
        return self if self.dtype == np.float32 else wrap(floats(self._data))

    def _divided(self, name: str, other: Any) -> Tensor:
        other = as_tensor(other, name, self)
        return derive(name, _arithmetic.floor_division(name, self._data, other._data), self, other)

    def _activated(self, name: str) -> Tensor:
        return derive(name, _arithmetic.activation(name, self._data), self)


class Parameter(Tensor):
    """A tensor that a `Module` trains and saves."""

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        super().__init__(data, requires_grad, np.float32)


def where(condition: Any, a: Any, b: Any) -> Tensor:
    """Take `a` where the condition holds, and `b` elsewhere. All three broadcast."""
    if trace := trace_of((condition, a, b)):
        return trace.where(condition, a, b)
    condition, a, b = _as_tensors("where", (condition, a, b))
    return derive("where", _arithmetic.where(condition._data, a._data, b._data), a, b)


def cat(tensors: Sequence[Any], dim: int = 0) -> Tensor:
    """Concatenate tensors along an existing axis."""
    given = list(tensors)
    if trace := trace_of(given):
        return trace.cat(given, dim)
    parts = on_one_device("cat", given)
    return derive("cat", _shaping.concatenate([part._data for part in parts], dim), *parts)


def stack(tensors: Sequence[Any], dim: int = 0) -> Tensor:
    """Stack tensors along a new axis."""
    given = list(tensors)
    parts = given if trace_of(given) else on_one_device("stack", given)
    return cat([tensor.unsqueeze(dim) for tensor in parts], dim)
