"""Implements MLP training as a plain sequence of tensor operations."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensortach.backend.numpy_ops import as_rows
from tensortach.backend.ops_protocol import AdamWStep, IndexArray, Ops, SgdStep
from tensortach.backend.protocol import SAVES_INPUT, Layer
from tensortach.backend.training_protocol import Score, TrainOptions
from tensortach.base.arrays import FloatArray

_ADAMW_BETAS_AND_EPS = (0.9, 0.999, 1e-8)
_EVALUATED_ROWS = 1024


def _splitmix64(state: int) -> Iterator[int]:
    mask = 2**64 - 1
    while True:
        state = (state + 0x9E3779B97F4A7C15) & mask
        mixed = ((state ^ (state >> 30)) * 0xBF58476D1CE4E5B9) & mask
        mixed = ((mixed ^ (mixed >> 27)) * 0x94D049BB133111EB) & mask
        yield mixed ^ (mixed >> 31)


def _count_correct(outputs: FloatArray, targets: FloatArray) -> int:
    if outputs.shape[1] == 1:
        return int(np.count_nonzero((outputs > 0.5) == (targets > 0.5)))
    return int(np.count_nonzero(outputs.argmax(axis=1) == targets.argmax(axis=1)))


class _Parameter:
    """A weight matrix or a bias, with its optimizer state."""

    def __init__(self, values: FloatArray, decay: float) -> None:
        self.values = values.copy()
        self.decay = decay
        self.mean = np.zeros_like(self.values)
        self.square = np.zeros_like(self.values)


class NumpyMlpTrainer:
    def __init__(self, ops: Ops, layers: Sequence[Layer], options: TrainOptions) -> None:
        self._ops = ops
        self._options = options
        self._weights = [_Parameter(layer.weights, options.l2) for layer in layers]
        self._biases = [_Parameter(layer.bias, 0.0) for layer in layers]
        self._activations = [layer.activation for layer in layers]
        if options.loss == "cross_entropy":
            self._activations[-1] = "identity"  # The loss takes logits.
        self._random = _splitmix64(options.seed)
        self._steps = 0

    def epoch(self, x: FloatArray, targets: IndexArray | FloatArray) -> Score:
        order = list(range(len(x)))
        if self._options.shuffle:
            for place in range(len(x) - 1, 0, -1):
                other = next(self._random) % (place + 1)
                order[place], order[other] = order[other], order[place]
        return self._pass(x, targets, np.array(order), self._options.batch_size, learn=True)

    def evaluate(self, x: FloatArray, targets: IndexArray | FloatArray) -> Score:
        return self._pass(x, targets, np.arange(len(x)), _EVALUATED_ROWS, learn=False)

    def parameters(self) -> tuple[list[FloatArray], list[FloatArray]]:
        weights = [weights.values.copy() for weights in self._weights]
        return weights, [bias.values.copy() for bias in self._biases]

    def _pass(
        self,
        x: FloatArray,
        targets: IndexArray | FloatArray,
        order: IndexArray,
        batch_size: int,
        learn: bool,
    ) -> Score:
        ops, is_entropy = self._ops, self._options.loss == "cross_entropy"
        loss_of = ops.cross_entropy if is_entropy else ops.squared_error
        total_loss, right = 0.0, 0
        for start in range(0, len(x), batch_size):
            rows = order[start : start + batch_size]
            values, saved = self._forward(x[rows])
            wanted = as_rows(targets[rows], values[-1].shape[1])
            loss, grad = loss_of(values[-1], wanted, learn)
            if not math.isfinite(loss):
                return Score(loss, right / len(x))
            total_loss += loss * len(rows)
            right += _count_correct(values[-1], wanted)
            if grad is not None:
                self._step(values, saved, grad)
        return Score(total_loss / len(x), right / len(x))

    def _forward(self, x: FloatArray) -> tuple[list[FloatArray], list[FloatArray]]:
        """Return the input and each layer's output, and the values that the backward pass needs."""
        values, saved = [x], []
        for weights, bias, name in zip(self._weights, self._biases, self._activations, strict=True):
            fused = "identity" if name in SAVES_INPUT else name
            saved.append(self._ops.linear(values[-1], weights.values.T, bias.values, fused, None))
            values.append(saved[-1] if fused == name else self._ops.activation(name, saved[-1]))
        return values, saved

    def _step(self, values: list[FloatArray], saved: list[FloatArray], grad: FloatArray) -> None:
        ops = self._ops
        self._steps += 1
        for index in reversed(range(len(saved))):
            if self._activations[index] != "identity":
                grad = ops.activation_backward(self._activations[index], saved[index], grad)
            grad_weights = ops.matmul(values[index].T, grad)
            grad_bias = ops.reduce("sum", grad, (0,))[0]
            if index:
                grad = ops.matmul(grad, self._weights[index].values.T)
            self._update(self._weights[index], grad_weights)
            self._update(self._biases[index], grad_bias)

    def _update(self, parameter: _Parameter, grad: FloatArray) -> None:
        rate, momentum = self._options.learning_rate, self._options.momentum
        if self._options.optimizer == "adamw":
            step = AdamWStep(rate, *_ADAMW_BETAS_AND_EPS, parameter.decay, self._steps)
            self._ops.adamw_update(parameter.values, grad, parameter.mean, parameter.square, step)
        else:
            velocity = parameter.mean if momentum else None
            sgd_step = SgdStep(rate, momentum, parameter.decay)
            self._ops.sgd_update(parameter.values, grad, velocity, sgd_step)
