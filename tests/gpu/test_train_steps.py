"""The GPU's trainer against PyTorch in float64, and against the CPU's trainer."""

import math

import numpy as np
import pytest

from float64_reference import GPU_ACTIVATIONS, random_mlp, random_rows
from tensortach import backend
from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.training import CudaMlpTrainer
from tensortach.backend.training_protocol import TrainOptions
from training_reference import Replica

PLAIN = TrainOptions("cross_entropy", "sgd", 0.05, 0.0, 0.0, 16, False, 0)
SQUARED = PLAIN._replace(loss="squared_error")
# Of an array's norm. A half's rounding is 2**-11, and a gradient meets it a dozen times.
TOLERANCE = {"float32": 1e-5, "float16": 4e-3}
# Each way to run a batch: the precision, the inputs, and a hidden width.
WAYS = {
    "float32": ("float32", 7, 19),
    "on chip": ("float16", 7, 19),
    "off chip": ("float16", 850, 3),
    "wide": ("float16", 7, 129),
}


@pytest.fixture(params=WAYS)
def way(request):
    return WAYS[request.param]


def data_for(mlp, rows, kind):
    x = random_rows(rows, mlp.layer_sizes[0])
    values = random_rows(rows, mlp.layer_sizes[-1], seed=2)
    weighted = np.exp(values) / np.exp(values).sum(axis=1, keepdims=True) * np.float32(0.9)
    return x, {"labels": values.argmax(axis=1), "weights": weighted, "values": values}[kind]


def flat(parameters):
    return [*parameters[0], *parameters[1]]


def assert_near(actual, expected, tolerance):
    assert np.linalg.norm(expected) > 0
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


def check_gradients(mlp, x, y, options, precision, copies=1):
    """One step of plain SGD, so large that the old weights' rounding does not show in it."""
    replica = Replica(mlp, options)
    loss, accuracy = replica.score(x, y)
    loss.backward()
    expected = [twin.grad.numpy() for twin in replica.weights + replica.biases]
    rate = 1e4 / max(np.abs(grad).max() for grad in expected)
    trainer = CudaMlpTrainer(mlp._layers, options._replace(learning_rate=rate), precision)
    trainer.step(np.repeat(x, copies, axis=0), np.repeat(y, copies, axis=0))
    score = trainer.score()
    assert score.loss == pytest.approx(loss.item(), rel=TOLERANCE[precision], abs=0)
    assert score.accuracy == pytest.approx(accuracy.item(), abs=0.002)
    before = mlp.weights + mlp.biases
    for old, new, grad in zip(before, flat(trainer.parameters()), expected, strict=True):
        assert_near((old.astype(np.float64) - new) / rate, grad, TOLERANCE[precision])


def in_halves(mlp, x):
    """Values that halves hold, so that the first ReLU cuts where the reference's does."""
    mlp.weights = [weights.astype(np.float16) for weights in mlp.weights]
    return x.astype(np.float16).astype(np.float32)


@pytest.mark.parametrize("name", GPU_ACTIVATIONS)
def test_gradients_of_each_activation_hidden_and_last(way, name):
    precision, inputs, hidden = way
    mlp = random_mlp([inputs, hidden, 18, 5], [name, "tanh", name])
    x, y = data_for(mlp, 21, "values")
    check_gradients(mlp, in_halves(mlp, x), y, SQUARED, precision)


@pytest.mark.parametrize(
    ("options", "kind"), [(PLAIN, "labels"), (PLAIN, "weights"), (SQUARED, "labels")]
)
def test_gradients_of_each_loss(way, options, kind):
    precision, inputs, hidden = way
    mlp = random_mlp([inputs, hidden, 37], ["silu", "softmax"])
    check_gradients(mlp, *data_for(mlp, 19, kind), options, precision)


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize(
    ("sizes", "rows"),
    [
        ([1, 1, 1], 1),
        ([3, 40], 33),
        ([2, 130, 1], 5),
        ([17, 128, 1, 113, 33, 2], 17),
        ([32, 64, 64, 64, 16], 40),
        ([5, 6, 530], 3),
        ([4, *[9] * 12, 3], 16),
        ([9, 20, 3], 777),
    ],
    ids=str,
)
def test_gradients_of_odd_shapes(sizes, rows, precision):
    mlp = random_mlp(sizes, ["gelu"] * (len(sizes) - 2) + ["identity"])
    check_gradients(mlp, *data_for(mlp, rows, "values"), SQUARED, precision)


@pytest.mark.parametrize("inputs", [5, 850])
def test_groups_of_rows_may_differ_in_scale(inputs):
    mlp = random_mlp([inputs, 4, 3], ["tanh", "identity"])
    x, y = data_for(mlp, 700, "values")
    y *= np.repeat(np.float32([1, 30, 3, 9, 20, 70, 5]), 100)[:, None]
    check_gradients(mlp, x, y, SQUARED, "float16")


@pytest.mark.parametrize("size", [1e-9, 1e7])
def test_gradients_beyond_the_range_of_a_half(way, size):
    precision, inputs, hidden = way
    mlp = random_mlp([inputs, hidden, 3], ["tanh", "identity"])
    mlp.biases = [np.zeros_like(bias) for bias in mlp.biases]
    x, y = data_for(mlp, 12, "values")
    # With outputs of zero the errors are the targets, however small.
    mlp.weights = [mlp.weights[0], np.zeros_like(mlp.weights[1])]
    replica = Replica(mlp, SQUARED)
    replica.score(x, y * size)[0].backward()
    trainer = CudaMlpTrainer(mlp._layers, SQUARED._replace(learning_rate=1 / size), precision)
    trainer.step(x, y * np.float32(size))
    expected = replica.weights[1].grad.numpy() / -size
    assert_near(trainer.parameters()[0][1], expected, TOLERANCE[precision])


@pytest.mark.parametrize(
    ("sizes", "options", "kind"),
    [([32, 64, 64, 64, 16], SQUARED, "values"), ([784, 128, 64, 10], PLAIN, "labels")],
)
def test_a_large_batch_loses_no_gradient_in_half(emulated, sizes, options, kind):
    if emulated:
        pytest.skip("needs a GPU")
    mlp = random_mlp(sizes, ["tanh"] * (len(sizes) - 2) + ["softmax"])
    check_gradients(mlp, *data_for(mlp, 2**14, kind), options, "float16", copies=16)


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer": "adamw", "learning_rate": 0.003, "l2": 0.5, "shuffle": True},
        {"momentum": 0.9, "l2": 0.1, "shuffle": True, "seed": 2**64 - 1},
        {"loss": "squared_error"},
    ],
    ids=["adamw", "momentum", "plain"],
)
def test_ten_steps_follow_float64_and_the_cpu(way, changes):
    precision, inputs, hidden = way
    tolerance = TOLERANCE[precision]
    mlp, options = random_mlp([inputs, hidden, 6], ["tanh", "softmax"]), PLAIN._replace(**changes)
    x, y = data_for(mlp, 16 * 4 + 5, "labels" if options.shuffle else "weights")
    trainer, replica = CudaMlpTrainer(mlp._layers, options, precision), Replica(mlp, options)
    on_cpu = backend.active.mlp_trainer(mlp._layers, options)
    for _ in range(2):
        score = trainer.epoch(x, y)
        assert score == pytest.approx(replica.epoch(x, y), rel=tolerance)
        assert score == pytest.approx(on_cpu.epoch(x, y), rel=tolerance)
    assert trainer.evaluate(x, y) == pytest.approx(on_cpu.evaluate(x, y), rel=tolerance)
    twins = replica.weights + replica.biases
    for old, new, twin in zip(
        mlp.weights + mlp.biases, flat(trainer.parameters()), twins, strict=True
    ):
        # AdamW divides by each gradient's size, which magnifies the error of a small one.
        assert_near(new - old, twin.detach().numpy() - old, 10 * tolerance)


def test_a_loss_that_is_not_finite_cancels_its_step_and_the_later_ones(way):
    precision, inputs, hidden = way
    mlp = random_mlp([inputs, hidden, 2], ["identity", "identity"])
    options = SQUARED._replace(optimizer="adamw", batch_size=4)
    trainer, twin = (CudaMlpTrainer(mlp._layers, options, precision) for _ in range(2))
    x, y = data_for(mlp, 12, "values")
    spoilt = x.copy()
    spoilt[5] = 1e30
    assert not math.isfinite(trainer.epoch(spoilt, y).loss)
    for batch in (spoilt, x):
        trainer.step(batch, y)
    assert not math.isfinite(trainer.score().loss)
    trainer.step(x, np.full(12, 2))
    assert math.isnan(trainer.score().loss)

    # To the bit, and so with the same count of AdamW's steps.
    twin.step(x[:4], y[:4])
    twin.score()
    for each in (trainer, twin):
        each.step(x, y)
    assert trainer.score() == twin.score()
    np.testing.assert_equal(trainer.parameters(), twin.parameters())


def test_data_that_do_not_fit_are_refused():
    mlp = random_mlp([3, 4, 2])
    trainer = CudaMlpTrainer(mlp._layers, PLAIN, "float16")
    x, labels = data_for(mlp, 6, "labels")
    for arrays, message in [
        ((x[:, :2], labels), r"x has shape \(6, 2\), but the model needs \(6, 3\)"),
        ((x, labels[:5]), r"labels has shape \(5,\)"),
        ((CudaArray.upload(x.astype(np.float16)), labels), "row-major float32"),
        ((CudaArray.upload(x.T).transpose((1, 0)), labels), "row-major float32"),
        ((x[:0], labels[:0]), "needs rows"),
        ((x, np.array([0, 1, 0, -1, 0, 0])), r"labels\[3\] is -1, but the model has 2 classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            trainer.epoch(*arrays)
    np.testing.assert_equal(flat(trainer.parameters()), list(mlp.weights + mlp.biases))


@pytest.mark.parametrize(("inputs", "launches"), [(7, 2), (850, 3)])
def test_a_fused_step_is_only_its_launches(emulator, inputs, launches):
    mlp = random_mlp([inputs, 5, 4, 3])
    trainer = CudaMlpTrainer(mlp._layers, PLAIN._replace(optimizer="adamw"), "float16")
    batch = [CudaArray.upload(array) for array in data_for(mlp, 3, "labels")]
    trainer.step(*batch)
    names = ["cuLaunchKernel", "cuStreamSynchronize", "cuMemAllocFromPoolAsync", "cuMemsetD8Async"]
    before = np.array([emulator.call_count(name) for name in names])
    trainer.step(*batch)
    after = np.array([emulator.call_count(name) for name in names])
    assert list(after - before) == [launches, 0, 0, 0]
