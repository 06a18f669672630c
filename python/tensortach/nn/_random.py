"""Holds the random number generator behind tensor factories, initial weights and dropout."""

from __future__ import annotations

from typing import cast

import numpy as np

from tensortach.backend.cuda import elementwise
from tensortach.backend.cuda.device import Device
from tensortach.base.arrays import Array
from tensortach.base.checks import whole_number

_generator: np.random.Generator | None = None


def manual_seed(seed: int) -> None:
    """Seed the random tensors, initial weights and dropout masks that follow."""
    global _generator
    _generator = np.random.default_rng(whole_number("manual_seed: seed", seed, -(2**63)) % 2**64)


def generator() -> np.random.Generator:
    global _generator
    if _generator is None:
        _generator = np.random.default_rng()
    return _generator


def uniform(shape: tuple[int, ...], device: Device) -> Array:
    """Draw values in [0, 1) on the device. The CPU and the GPU give different values."""
    if device == "cpu":
        return generator().random(shape, np.float32)
    return cast(Array, elementwise.uniform(shape, int(generator().integers(2**63))))
