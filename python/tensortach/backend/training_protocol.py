"""What a backend does for `MLP.fit`: whole epochs, on its own copy of the layers."""

from typing import Literal, NamedTuple, Protocol

from tensortach.backend.ops_protocol import IndexArray
from tensortach.base.arrays import FloatArray


class TrainOptions(NamedTuple):
    """`l2` decays weights, not biases: through the gradient for SGD, decoupled for AdamW.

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
        """As the C library takes them."""
        loss = ("cross_entropy", "squared_error").index(self.loss)
        return (loss, ("sgd", "adamw").index(self.optimizer), *self[2:])


class Score(NamedTuple):
    """Means over the rows, without the L2 term.

    A row is right when its largest output is at its label, or at its largest target; a lone
    output is right when it and its target are on the same side of 0.5.
    """

    loss: float
    accuracy: float


class MlpTrainer(Protocol):
    """`x` is (rows, inputs). `targets` is a class for each row, or (rows, outputs) of values; a
    class stands for its one-hot row. Both are finite and C-ordered.
    """

    def epoch(self, x: FloatArray, targets: IndexArray | FloatArray) -> Score:
        """One pass, each batch scored before its step. Ctrl-C stops it between two batches.

        A batch whose loss is not finite ends the epoch before its step, with that loss.

        Under `shuffle` each epoch starts from rows 0, 1, ... and, for i from the last down to 1,
        swaps place i with place `next() % (i + 1)`. `next` is SplitMix64, seeded once a trainer.
        """

    def evaluate(self, x: FloatArray, targets: IndexArray | FloatArray) -> Score: ...

    def parameters(self) -> tuple[list[FloatArray], list[FloatArray]]:
        """Copies of today's weights, (inputs, outputs), and biases."""
