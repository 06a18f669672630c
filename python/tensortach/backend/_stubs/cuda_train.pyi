from collections.abc import Sequence

from tensortach.base.arrays import FloatArray

# Rows, and the addresses of x, labels and targets.
_Dataset = tuple[int, int, int, int]

class Trainer:
    def __init__(
        self,
        layers: Sequence[tuple[FloatArray, FloatArray, int]],
        options: tuple[int, int, float, float, float, int, bool, int],
        precision: int,
        stream: int,
        /,
    ) -> None: ...
    def run(self, learn: bool, data: _Dataset, /) -> tuple[float, float]: ...
    def step(self, batch: _Dataset, /) -> None: ...
    def score(self) -> tuple[float, float]: ...
    def parameters(self) -> tuple[list[FloatArray], list[FloatArray]]: ...
