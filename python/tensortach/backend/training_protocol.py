"""Defines the trainer behind `MLP.fit`, which runs whole epochs on its own copy of the layers."""

from typing import Literal, NamedTuple, Protocol

from tensortach.backend.ops_protocol import IndexArray
from tensortach.base.arrays import FloatArray


class TrainOptions(NamedTuple):
    """The settings of a training run.

    `l2` decays the weights but not the biases. SGD adds it to the gradient, and AdamW decouples it.
    AdamW has PyTorch's betas and eps. Cross-entropy needs softmax as the last activation.
    """

    loss: Literal["cross_entropy", "squared_error"]
    optimizer: Literal["sgd", "adamw"]
    learning_rate: float
    momentum: float
    l2: float
    batch_size: int
    shuffle: bool
    seed: int  # 0 to 2**64 - 1

    def numbered(self) -> tuple[int, int, float, float, float, int, bool, int]:
        """Return the options as the C library takes them, with names as enum values."""
        loss = ("cross_entropy", "squared_error").index(self.loss)
        return (loss, ("sgd", "adamw").index(self.optimizer), *self[2:])


class Score(NamedTuple):
    """The mean loss, without the L2 term, and the accuracy over the rows of a data set.

    A row is correct when its largest output is at its label, or at its largest target. A single
    output is correct when it and its target are on the same side of 0.5.
    """

    loss: float
    accuracy: float


class MlpTrainer(Protocol):
    """Trains a copy of an MLP's layers.

    `x` is (rows, inputs). `targets` is a class for each row, or (rows, outputs) of values. A class
    stands for its one-hot row. Both arrays are finite and C-ordered.
    """

    def epoch(self, x: FloatArray, targets: IndexArray | FloatArray) -> Score:
        """Train for one pass over the data, scoring each batch before its step. Ctrl-C stops it.

        If a batch's loss is not finite, the epoch ends before that step and returns that loss.

        Under `shuffle` each epoch starts from rows 0, 1, ... and, for i from the last down to 1,
        swaps position i with position `next() % (i + 1)`. `next` is SplitMix64, seeded once for
        each trainer.
        """

    def evaluate(self, x: FloatArray, targets: IndexArray | FloatArray) -> Score: ...

    def parameters(self) -> tuple[list[FloatArray], list[FloatArray]]:
        """Return copies of the current weights, of shape (inputs, outputs), and biases."""
