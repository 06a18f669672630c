"""The graph engine's Python side: the IR, its importers and passes, and lowering to a Program."""
