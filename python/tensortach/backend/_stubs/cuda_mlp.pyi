from collections.abc import Sequence

from tensortach.backend.cuda.mlp import Launch
from tensortach.base.arrays import FloatArray

def pack(layers: Sequence[tuple[FloatArray, FloatArray, int]], precision: int, /) -> Launch: ...
