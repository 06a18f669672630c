"""Defines Tensor's base class, which holds its memory, its gradient and its autograd node."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import numpy.typing as npt

from tensortach.backend.cuda import dlpack
from tensortach.backend.cuda.array import mixed_devices, not_on_host
from tensortach.backend.cuda.device import Device, parse_device
from tensortach.base.arrays import Array, FloatArray, refuse_masked
from tensortach.base.errors import InputError, one_line
from tensortach.nn._devices import device_of, full, immutable_copy, moved, on_gpu
from tensortach.nn._graph import AutogradError, Node, Writes, grad_enabled, propagate

if TYPE_CHECKING:
    from tensortach.nn._tensor import Tensor
    from tensortach.nn._trace import Trace

_DTYPE_OF_KIND: dict[str, Any] = {"f": np.float32, "i": np.int64, "u": np.int64, "b": np.bool_}


def is_tensor(values: Any) -> bool:
    """Say whether `values` is our tensor or PyTorch's. Unlike a list or array, it has a device."""
    return hasattr(values, "detach")


def as_array(
    values: Any,
    name: str = "Tensor",
    beside: Array | None = None,
    dtype: npt.DTypeLike | None = None,
) -> Array:
    """Return `values` as an aligned array of float32, int64 or bool, copying only if needed.

    Lists and NumPy arrays are copied to the device of `beside`. Tensors and scalars stay where they
    are. Values on the host are converted to `dtype` first, if it is given.
    """
    if isinstance(values, Variable):
        return values._data
    if dlpack.is_off_host(values):
        borrowed = values if on_gpu(values) else dlpack.borrow(values, f"{name}: the tensor")
        return _of_our_dtype(cast(Array, borrowed))
    array = _numpy_array(values, name)
    if dtype is not None:
        array = _converted(array, np.dtype(dtype), name)
    elif array.dtype.kind == "u" and array.itemsize == 8:
        array = _converted(array, np.dtype(np.int64), name)
    array = _of_our_dtype(array)
    if beside is not None and on_gpu(beside) and array.ndim and not is_tensor(values):
        return moved(array, "cuda")
    return array if array.flags.aligned else array.copy()


def on_device_of(beside: Array, values: Any, name: str) -> Array:
    """Convert to an array on the device of `beside`. A tensor on the other device is refused."""
    array = as_array(values, name, beside)
    if type(array) is type(beside):
        return array
    if array.ndim or on_gpu(array):
        raise mixed_devices(name)
    return moved(array, "cuda")


def _numpy_array(values: Any, name: str) -> Array:
    refuse_masked(values, f"{name}: the array")
    try:
        # PyTorch shares a tensor's memory only once it is detached.
        array = np.asarray(values.detach() if is_tensor(values) else values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name}: not an array of numbers: {one_line(error)}") from error
    if array.dtype.kind not in _DTYPE_OF_KIND:
        raise InputError(f"{name}: expected real numbers, not {array.dtype.name}")
    return array


def _converted(array: Array, dtype: np.dtype[Any], name: str) -> Array:
    """Convert to `dtype` in one step, and refuse values that an integer type cannot hold."""
    if dtype.kind not in _DTYPE_OF_KIND:
        raise InputError(f"{name}: expected real numbers, not {dtype.name}")
    if dtype.kind in "iu" and array.size and array.dtype != np.int64:
        for value in (array.min().item(), array.max().item()):
            if not -(2**63) <= value < 2**63:
                raise InputError(f"{name}: {value} does not fit in int64: convert it to float32")
    return array.astype(dtype, copy=False)


def _of_our_dtype(array: Array) -> Array:
    return array.astype(_DTYPE_OF_KIND[array.dtype.kind], copy=False)


def floats(array: Array) -> FloatArray:
    return array.astype(np.float32, copy=False)


class Variable:
    # This makes NumPy defer to the tensor in `array * tensor`.
    __array_priority__ = 1000

    _data: Array
    _writes: Writes
    _node: Node | None = None
    _grad: Tensor | None = None
    _requires_grad = False
    _is_frozen = False
    # Set on the tensors that stand for values while a module is traced into a graph.
    _trace: Trace | None = None
    # It is read-only because view() had to copy. A new Tensor or Parameter of it is writable.
    _is_copied_view = False

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        dtype: npt.DTypeLike | None = None,
        *,
        device: Any = None,
    ) -> None:
        if type(data) is int and type(requires_grad) is int and requires_grad > 1:
            raise InputError(
                "Tensor: it takes values, not a shape: use Tensor.zeros(rows, columns)"
            )
        if isinstance(data, int | list | tuple | range):
            data = _numpy_array(data, "Tensor")
            dtype = np.float32 if dtype is None and data.dtype != bool else dtype
        if dtype is None and requires_grad:
            dtype = np.float32
        given = array = as_array(data, dtype=dtype)
        if dtype is not None and on_gpu(array):
            array = array.astype(_DTYPE_OF_KIND.get(np.dtype(dtype).kind, dtype), copy=False)
        elif dtype is not None and isinstance(data, Variable):
            array = as_array(array, dtype=dtype)
        if isinstance(data, Variable) and data._is_copied_view:
            array = array.copy()
        self._data = array if device is None else moved(array, parse_device(device))
        is_shared = isinstance(data, Variable) and self._data is given
        self._writes = data._writes if is_shared else Writes()
        self.requires_grad = requires_grad

    @property
    def data(self) -> Array:
        """The values, as a NumPy array on the same memory."""
        return self._on_host("data")

    @data.setter
    def data(self, values: Any) -> None:
        array = on_device_of(self._data, values, "data")
        if array is self._data:  # `tensor.data -= step` ends with this assignment.
            self._writes.count += 1
            return
        if self._is_frozen:
            raise InputError("data: the tensor is frozen: call unfreeze() on its module first")
        if array.shape != self.shape:
            raise InputError(f"data: shape {array.shape} cannot replace shape {self.shape}")
        self._data = floats(array) if self._data.dtype == np.float32 else array
        self._writes = values._writes if isinstance(values, Variable) else Writes()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._data.dtype

    @property
    def device(self) -> Device:
        return device_of(self._data)

    @property
    def is_leaf(self) -> bool:
        return self._node is None

    @property
    def requires_grad(self) -> bool:
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and self.dtype != np.float32:
            raise InputError(f"requires_grad: only float32 has gradients, not {self.dtype}")
        if wanted and self._is_frozen:
            raise InputError("requires_grad: the tensor is frozen: call unfreeze() on its module")
        if not wanted and self._node is not None:
            raise AutogradError("requires_grad: a computed tensor leaves its graph by detach()")
        self._requires_grad = bool(wanted)

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has accumulated in this leaf, or None."""
        return self._grad

    @grad.setter
    def grad(self, values: Any) -> None:
        if values is not None:
            values = self._wrap(floats(on_device_of(self._data, values, "grad")))
            if values.shape != self.shape:
                raise InputError(f"grad: shape {values.shape} is not the tensor's, {self.shape}")
        self._grad = values

    def backward(self, gradient: Any = None, retain_graph: bool = False) -> None:
        """Add this tensor's derivative to the `grad` of each leaf that it was computed from.

        A tensor of more than one value needs `gradient`, in its own shape.
        """
        if not self._requires_grad:
            raise AutogradError(
                "backward: the tensor has no graph: none of its inputs requires a gradient, "
                "or it was computed under no_grad"
            )
        if gradient is None:
            if self._data.size != 1:
                raise AutogradError(
                    f"backward: shape {self.shape} is not one value: reduce it, or pass a gradient"
                )
            if not math.isfinite(self.item()):
                raise InputError(
                    f"backward: the loss is {self.item()}: the data holds NaN or infinity, "
                    "or training has diverged"
                )
            grad = full(self.shape, 1, self.device)
        else:
            grad = floats(on_device_of(self._data, gradient, "backward"))
        if grad.shape != self.shape:
            raise InputError(f"backward: the gradient has shape {grad.shape}, not {self.shape}")
        if self._node is None:
            self._add_to_grad(grad, is_own=False)
        else:
            propagate(self._node, grad, retain_graph)

    def numpy(self) -> Array:
        return self._on_host("numpy")

    def tolist(self) -> Any:
        return self._data.tolist()

    def item(self) -> Any:
        if self._data.size != 1:
            raise InputError(f"item: a tensor of shape {self.shape} is not one value")
        return self._data.item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        # PyTorch also allows shape (1,), but NumPy would then drop the axis of `array[ids]`.
        if self.ndim or self.dtype != np.int64:
            raise TypeError(f"a tensor of {self.dtype} and shape {self.shape} is not an index")
        return int(self._data.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __len__(self) -> int:
        return len(self._data)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        opening = f"{type(self).__name__}("
        array, place = moved(self._data, "cpu"), ", device='cuda'" * on_gpu(self._data)
        values = np.array2string(array, precision=4, separator=", ", prefix=opening)
        return f"{opening}{values}{place}{', requires_grad=True' * self._requires_grad})"

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        array = self._on_host("asarray").astype(
            self.dtype if dtype is None else dtype, copy=bool(copy)
        )
        if copy is False and array is not self._data:
            raise ValueError(f"{self.dtype} cannot be given as {array.dtype} without a copy")
        return array

    def __dlpack__(self, **options: Any) -> Any:
        array = self._data
        if not on_gpu(array) and dlpack.needs_copy(array, options.get("copy")):
            array = array.copy()
        return array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    def __getstate__(self) -> dict[str, Any]:
        if self._node is not None:
            raise AutogradError("a tensor in a graph cannot be copied or pickled: detach() it")
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._is_frozen:
            self._freeze(self._data)

    @staticmethod
    def _wrap(array: Array, writes: Writes | None = None) -> Tensor:
        raise NotImplementedError

    def _add_to_grad(self, grad: FloatArray, is_own: bool) -> None:
        if not self._requires_grad:
            return
        if type(grad) is not type(self._data):  # Its module has moved since the forward pass.
            grad = moved(grad, self.device)
        if self._grad is not None:
            total = self._grad._for_writing("backward")
            total += grad
        else:
            self._grad = self._wrap(grad if is_own and grad.flags.carray else grad.copy())

    def _on_host(self, name: str) -> Array:
        if on_gpu(self._data):
            raise not_on_host(name)
        return self._data

    def _for_writing(self, name: str) -> Array:
        """Return the array for writing, and count the write so that stale graphs refuse to run."""
        if not self._data.flags.writeable:
            raise InputError(
                f"{name}: the tensor is read-only: its module is frozen, or it comes from "
                "expand(), a read-only array, or a view() that had to copy"
            )
        self._writes.count += 1
        return self._data

    def _would_record(self, other: object) -> bool:
        return grad_enabled.get() and (
            self._requires_grad or (isinstance(other, Variable) and other._requires_grad)
        )

    def _freeze(self, values: Array) -> None:
        # Copy the values, so that earlier views cannot change them.
        self._data = immutable_copy(values)
        self._writes = Writes()
        if not self._is_frozen:
            self._required_grad = self._requires_grad
        self._is_frozen, self._requires_grad, self._grad = True, False, None

    def _unfreeze(self) -> None:
        if self._is_frozen:
            self._data = self._data.copy()
            self._is_frozen, self._requires_grad = False, self._required_grad
