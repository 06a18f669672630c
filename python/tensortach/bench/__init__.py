"""The public benchmarks."""

from tensortach.bench._count import count
from tensortach.bench._race import race
from tensortach.bench.lineup import register_runtime

__all__ = ["count", "race", "register_runtime"]
