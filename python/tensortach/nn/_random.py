"""The one source of random numbers for factories, initial weights and dropout."""

from __future__ import annotations

import numpy as np

from tensortach.nn._checks import whole_number

_generator: np.random.Generator | None = None


def manual_seed(seed: int) -> None:
    """Fix the random tensors, initial weights and dropout masks that follow."""
    global _generator
    _generator = np.random.default_rng(whole_number("manual_seed: seed", seed, -(2**63)) % 2**64)


def generator() -> np.random.Generator:
    global _generator
    if _generator is None:
        _generator = np.random.default_rng()
    return _generator
