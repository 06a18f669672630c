"""The public benchmarks."""

from tensortach.bench._race import race

__all__ = ["race"]
