"""Moves a module's tensors to another device, in place."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensortach.backend.cuda.device import Device
from tensortach.base.arrays import Array
from tensortach.nn._devices import immutable_copy, moved, on_gpu
from tensortach.nn._graph import Writes
from tensortach.nn._tensor import Tensor


def move_in_place(tensors: Iterable[Tensor], device: Device) -> None:
    """Move tensors and their gradients. All copies are made before any tensor changes.

    Tensors that share their values, transposed or not, still share them afterwards.
    """
    owners = [owner for tensor in tensors for owner in (tensor, tensor._grad) if owner is not None]
    copies: dict[object, tuple[Array, Writes]] = {}
    changes = []
    for tensor in owners:
        array: Any = tensor._data
        if tensor.device == device:
            continue
        order = sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True)
        stored = array.transpose(order)
        address = stored.address if on_gpu(stored) else stored.ctypes.data
        key = (address, stored.shape, stored.strides, stored.dtype, tensor._is_frozen)
        if key not in copies:
            copy = moved(stored, device)
            copies[key] = immutable_copy(copy) if tensor._is_frozen else copy, Writes()
        copy, writes = copies[key]
        changes.append((tensor, copy.transpose(np.argsort(order).tolist()), writes))
    for tensor, array, writes in changes:
        tensor._data, tensor._writes = array, writes
