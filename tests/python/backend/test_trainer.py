"""Each backend's MLP trainer against the same steps in PyTorch."""

import math

import numpy as np
import pytest

from float64_reference import assert_close, random_mlp, random_rows
from tensortach import backend
from tensortach.backend.numpy_training import _splitmix64
from tensortach.backend.training_protocol import TrainOptions
from training_reference import Replica

pytestmark = pytest.mark.usefixtures("each_backend")
PLAIN = TrainOptions("cross_entropy", "sgd", 0.05, 0.0, 0.0, 16, False, 0)


def check_training(sizes, activations, targets="labels", rows=53, **changes):
    mlp, options = random_mlp(sizes, activations), PLAIN._replace(**changes)
    x, values = random_rows(rows, sizes[0]), random_rows(rows, sizes[-1], seed=2)
    y = {
        "labels": values.argmax(axis=1),
        "probabilities": np.exp(values) / np.exp(values).sum(axis=1, keepdims=True),
        "values": values,
    }[targets]
    trainer, replica = backend.active.mlp_trainer(mlp._layers, options), Replica(mlp, options)
    for _ in range(2):
        assert trainer.epoch(x, y) == pytest.approx(replica.epoch(x, y), rel=1e-4)
    expected = tuple(value.item() for value in replica.score(x, y))
    assert trainer.evaluate(x, y) == pytest.approx(expected, rel=1e-4)
    weights, biases = trainer.parameters()
    for actual, twin in zip(weights + biases, replica.weights + replica.biases, strict=True):
        assert_close(actual, twin.detach().numpy())


def test_splitmix64_gives_its_published_sequence():
    numbers = _splitmix64(1234567)
    assert [next(numbers), next(numbers)] == [6457827717110365317, 3203168211198807973]


@pytest.mark.parametrize("name", backend.ACTIVATIONS)
def test_each_activation_hidden_and_last(name):
    check_training([7, 19, 5], [name, "softmax"])
    check_training([7, 19, 5], ["tanh", name], "values", loss="squared_error")


@pytest.mark.parametrize(
    "changes",
    [
        {"shuffle": True, "seed": 2**64 - 1},
        {"l2": 0.1},
        {"momentum": 0.9},
        {"momentum": 0.5, "l2": 0.1, "shuffle": True, "seed": 7},
        {"optimizer": "adamw", "learning_rate": 0.003, "l2": 0.5},
        {"batch_size": 1, "learning_rate": 0.01},
        {"batch_size": 10**9},
        {"targets": "probabilities", "shuffle": True},
        {"loss": "squared_error"},
        {"batch_size": 1100, "rows": 2300},
    ],
    ids=str,
)
def test_each_option(changes):
    check_training([9, 33, 17, 6], ["relu", "gelu", "softmax"], **changes)


def test_odd_and_wide_layers():
    for sizes in [[1, 1, 2], [3, 40], [1031, 65, 3], [5, 1031, 18], [16, 64, 4]]:
        check_training(sizes, ["tanh"] * (len(sizes) - 2) + ["softmax"], learning_rate=0.01)
    for last in ("identity", "sigmoid"):
        check_training([4, 9, 1], ["tanh", last], "values", loss="squared_error")


def test_a_loss_that_is_not_finite_ends_the_epoch_before_its_step():
    mlp = random_mlp([2, 1], ["identity"])
    trainer = backend.active.mlp_trainer(mlp._layers, PLAIN._replace(loss="squared_error"))
    x = random_rows(40, 2)
    x[0] = 1e30
    assert not math.isfinite(trainer.epoch(x, np.zeros((40, 1), np.float32)).loss)
    np.testing.assert_array_equal(trainer.parameters()[0][0], mlp.weights[0])
