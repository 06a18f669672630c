"""An MLP trainer's steps, in PyTorch's float64."""

import numpy as np
import torch
from torch.nn import functional

from tensortach.backend.numpy_training import _splitmix64
from torch_reference import TORCH_ACTIVATIONS, float64_tensor


class Replica:
    def __init__(self, mlp, options):
        self.weights = [float64_tensor(weights, True) for weights in mlp.weights]
        self.biases = [float64_tensor(bias, True) for bias in mlp.biases]
        self.activations, self.options = mlp.activations, options
        self.random = _splitmix64(options.seed)
        groups = [
            {"params": self.weights, "weight_decay": options.l2},
            {"params": self.biases, "weight_decay": 0},
        ]
        if options.optimizer == "adamw":
            self.optimizer = torch.optim.AdamW(groups, options.learning_rate)
        else:
            self.optimizer = torch.optim.SGD(groups, options.learning_rate, options.momentum)

    def score(self, x, targets):
        y = float64_tensor(x)
        for weights, bias, name in zip(self.weights, self.biases, self.activations, strict=True):
            y = TORCH_ACTIVATIONS[name](y @ weights + bias)
        wanted = float64_tensor(np.eye(y.shape[1])[targets] if targets.ndim == 1 else targets)
        right = (y > 0.5) == (wanted > 0.5) if y.shape[1] == 1 else y.argmax(1) == wanted.argmax(1)
        if self.options.loss == "cross_entropy":
            return functional.cross_entropy(y.log(), wanted), right.double().mean()
        return functional.mse_loss(y, wanted), right.double().mean()

    def epoch(self, x, targets):
        order, totals = np.arange(len(x)), np.zeros(2)
        for place in range(len(x) - 1, 0, -1) if self.options.shuffle else ():
            other = next(self.random) % (place + 1)
            order[[place, other]] = order[[other, place]]
        for rows in np.split(order, range(0, len(x), self.options.batch_size)[1:]):
            loss, accuracy = self.score(x[rows], targets[rows])
            totals += np.array([loss.item(), accuracy.item()]) * len(rows)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return tuple(totals / len(x))
