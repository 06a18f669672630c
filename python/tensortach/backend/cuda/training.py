"""The MLP trainer on the GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.device import require_gpu
from tensortach.backend.protocol import PRECISIONS, Layer, numbered
from tensortach.backend.training_protocol import Score, TrainOptions
from tensortach.base.arrays import FloatArray
from tensortach.base.errors import InputError

Rows = CudaArray | npt.NDArray[Any]


class CudaMlpTrainer:
    """An `MlpTrainer` that also takes arrays on the GPU, and single steps.

    An array on the host is uploaded at its first use, and must not change afterwards. With a
    `stream` other than the default one, the data must be on the GPU already and ready.
    """

    def __init__(
        self, layers: Sequence[Layer], options: TrainOptions, precision: str, stream: int = 0
    ) -> None:
        self._trainer = require_gpu().cuda_train.Trainer(
            numbered(layers), options.numbered(), PRECISIONS.index(precision), stream
        )
        self._inputs, self._outputs = len(layers[0].weights), len(layers[-1].bias)
        # Holding each original keeps its id from being used again.
        self._uploads: dict[int, tuple[Rows, CudaArray]] = {}

    def epoch(self, x: Rows, targets: Rows) -> Score:
        return Score(*self._trainer.run(True, self._dataset(x, targets)))

    def evaluate(self, x: Rows, targets: Rows) -> Score:
        return Score(*self._trainer.run(False, self._dataset(x, targets)))

    def step(self, x: Rows, targets: Rows) -> None:
        """Queues one step on all the rows, and does not wait."""
        self._trainer.step(self._dataset(x, targets))

    def score(self) -> Score:
        """Return the score of the steps since the last call. A non-finite loss cancels the rest."""
        return Score(*self._trainer.score())

    def parameters(self) -> tuple[list[FloatArray], list[FloatArray]]:
        weights, biases = self._trainer.parameters()
        return weights, biases

    def _dataset(self, x: Rows, targets: Rows) -> tuple[int, int, int, int]:
        rows = len(x)
        inputs = self._address(x, "x", (rows, self._inputs), np.float32)
        if targets.ndim == 1:
            return rows, inputs, self._address(targets, "labels", (rows,), np.int64), 0
        return rows, inputs, 0, self._address(targets, "targets", (rows, self._outputs), np.float32)

    def _address(self, values: Rows, name: str, shape: tuple[int, ...], dtype: type) -> int:
        if values.shape != shape:
            raise InputError(f"{name} has shape {values.shape}, but the model needs {shape}")
        if not isinstance(values, CudaArray):
            if id(values) not in self._uploads:
                self._uploads[id(values)] = values, CudaArray.upload(np.asarray(values, dtype))
            return self._uploads[id(values)][1].address
        if values.dtype != dtype or not values.is_contiguous:
            raise InputError(f"{name} on the GPU must be row-major {np.dtype(dtype)}")
        return values.address
