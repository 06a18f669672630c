"""Builds the IR. `tensortach.graph.passes.to_program` turns what it built into a Program."""

from tensortach.graph.builder.core import AxisIsBound
from tensortach.graph.builder.layers import Builder

__all__ = ["AxisIsBound", "Builder"]
