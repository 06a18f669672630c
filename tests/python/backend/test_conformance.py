"""Every backend and ISA against float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensortach as tt
from float64_reference import (
    ACTIVATIONS,
    assert_close,
    layer_output,
    mlp_output,
    random_mlp,
    random_rows,
)
from guard_regions import GuardedRegion
from tensortach import backend
from tensortach.backend.numpy_backend import NumpyBackend

pytestmark = pytest.mark.usefixtures("each_backend")
each_precision = pytest.mark.parametrize("precision", backend.PRECISIONS)

X_REGION, Y_REGION = GuardedRegion(), GuardedRegion()


def guarded_forward(mlp, x, precision):
    results = []
    for at_end in (False, True):
        fenced = X_REGION.lend(x.shape, at_end=at_end)
        fenced[:] = x
        y = Y_REGION.lend((len(x), mlp.layer_sizes[-1]), at_end=at_end)
        mlp.forward(fenced, precision, out=y)
        assert X_REGION.is_intact()
        assert Y_REGION.is_intact()
        assert np.array_equal(fenced, x)
        results.append(y.copy())
    assert_close(results[0], results[1])
    return results[0]


def check_layer(inputs, outputs, activation, precision, batches):
    mlp = random_mlp([inputs, outputs], [activation])
    x = random_rows(max(batches), inputs)
    expected = mlp_output(mlp, x, precision)
    for rows in batches:
        assert_close(guarded_forward(mlp, x[:rows], precision), expected[:rows])


@each_precision
def test_every_remainder_of_rows_and_columns(precision):
    # Tiles have up to 8 rows or 64 columns, or one row of 128.
    for outputs in range(1, 146):
        check_layer(11, outputs, "relu", precision, range(1, 10) if outputs <= 65 else [1, 7])


@each_precision
@pytest.mark.parametrize("outputs", [3, 17, 40, 64, 100])
def test_every_remainder_of_inputs(precision, outputs):
    for inputs in range(1, 35):
        check_layer(inputs, outputs, "identity", precision, [1, 2])


@each_precision
@pytest.mark.parametrize("activation", ["relu", "gelu", "softmax"])
def test_narrow_layers_with_many_inputs(precision, activation):
    for outputs in range(1, 17):
        for inputs in (63 + outputs, 400 + outputs):
            check_layer(inputs, outputs, activation, precision, range(1, 6))


@each_precision
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_on_every_tail(precision, activation):
    for outputs in [*range(1, 18), 32, 33, 65, 129]:
        check_layer(5, outputs, activation, precision, [1, 7, 35])


@each_precision
@pytest.mark.parametrize("inputs", [255, 513, 784, 1024, 1025, 3077])
def test_layers_that_are_cut_into_blocks(precision, inputs):
    for outputs, activation in [(10, "softmax"), (70, "relu"), (135, "tanh")]:
        check_layer(inputs, outputs, activation, precision, [1, 2, 48, 49, 265])


@each_precision
@given(
    sizes=st.lists(st.integers(1, 150), min_size=2, max_size=7),
    rows=st.integers(1, 110),
    seed=st.integers(0, 2**32 - 1),
    data=st.data(),
)
def test_random_models(precision, sizes, rows, seed, data):
    activations = [data.draw(st.sampled_from(backend.ACTIVATIONS)) for _ in sizes[1:]]
    mlp = random_mlp(sizes, activations, seed)
    x = hidden = random_rows(rows, sizes[0], seed)
    # Layer by layer, since at int8 a last-digit difference can move a later input a whole step.
    for weights, bias, activation in zip(mlp.weights, mlp.biases, activations, strict=True):
        expected = layer_output(hidden, weights, bias, activation, precision)
        hidden = tt.MLP.from_weights([weights], [bias], [activation])(hidden, precision)
        assert_close(hidden, expected)
    assert_close(guarded_forward(mlp, x, precision), hidden)


@pytest.mark.parametrize(
    ("precision", "limit"), [("float32", 1e-6), ("float16", 1e-3), ("int8", 3e-2)]
)
def test_error_against_unrounded_weights(precision, limit):
    mlp = random_mlp([784, 128, 64, 10], ["relu", "gelu", "identity"])
    x = random_rows(100, 784)
    exact = mlp_output(mlp, x, "float32")
    assert np.linalg.norm(mlp(x, precision) - exact) < limit * np.linalg.norm(exact)


@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name != "softmax"])
def test_activations_over_their_whole_range(activation):
    sizes = np.concatenate([np.linspace(0, 110, 20_000), np.geomspace(1e-30, 1e30, 2_000)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)[:, None]
    y = tt.MLP.from_weights([[[1]]], [[0]], [activation])(x)
    # The erf form is within an absolute bound; the others keep their digits near zero too.
    floor = 5e-7 if activation.startswith("gelu") else 1e-35
    expected = ACTIVATIONS[activation](x.astype(np.float64))
    np.testing.assert_allclose(y, expected, rtol=1e-6, atol=floor, equal_nan=False)


def test_float16_rounds_every_weight_as_ieee_does():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    sizes = np.concatenate(
        [halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65519]]
    )
    weights = np.concatenate([sizes, -sizes]).astype(np.float32)[None]
    mlp = tt.MLP.from_weights([weights], [np.zeros(weights.size)], ["identity"])
    assert np.array_equal(mlp([[1]], "float16"), weights.astype(np.float16))


@pytest.mark.parametrize("rows", [1, 53])
@pytest.mark.parametrize("last", [(130, 9), (333, 5)])
def test_int8_gives_the_same_bits_everywhere(rows, last, monkeypatch):
    shape = ([301, 77, *last], ["relu", "relu", "identity"])
    x = random_rows(rows, 301)
    y = random_mlp(*shape)(x, "int8")
    monkeypatch.setattr(backend, "active", NumpyBackend())
    assert np.array_equal(y, random_mlp(*shape)(x, "int8"))
