"""The MLP's kernels against float64, on the CPU suite's cases and on those of their own."""

import itertools
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensortach as tt
import test_conformance as cpu_cases
from float64_reference import (
    ACTIVATIONS,
    GPU_ACTIVATIONS,
    layer_output,
    mlp_output,
    random_mlp,
    random_rows,
)
from profiling_helpers import calls_by_path
from tensortach.backend.cuda.array import CudaArray

HALF, SINGLE = np.float16, np.float32
MARGIN = 64
each_pair_of_types = pytest.mark.parametrize(
    ("x_type", "y_type"), list(itertools.product([HALF, SINGLE], repeat=2))
)


@pytest.fixture
def many_rows(emulated):
    """Enough for the kernels of large batches, with a ragged end."""
    return 131 if emulated else 20_003


@pytest.fixture(params=["few rows", "many rows"])
def rows(request, many_rows):
    return 19 if request.param == "few rows" else many_rows


def fenced(values, shift):
    """The whole, with NaN on both sides; and the values in it, `shift` past an aligned place."""
    whole = np.full(values.size + 2 * MARGIN, np.nan, values.dtype)
    inside = slice(MARGIN + shift, MARGIN + shift + values.size)
    whole[inside] = values.ravel()
    on_gpu = CudaArray.upload(whole)
    return on_gpu, on_gpu[inside].reshape(values.shape)


def guarded_forward(mlp, x, precision="float16", y_type=SINGLE, shift=0):
    shape = (len(x), mlp.layer_sizes[-1])
    (all_x, gpu_x), (all_y, y) = fenced(x, shift), fenced(np.full(shape, 7, y_type), shift)
    before = all_x.download()
    mlp.to("cuda").forward(gpu_x, precision, out=y)
    np.testing.assert_array_equal(all_x.download(), before)
    after = all_y.download()
    assert np.isnan(after[: MARGIN + shift]).all()
    assert np.isnan(after[shift - MARGIN :]).all()
    return after[MARGIN + shift : shift - MARGIN].reshape(shape)


def expected_output(mlp, x, precision):
    """At float16, each layer's inputs are rounded too."""
    for layer in zip(mlp.weights, mlp.biases, mlp.activations, strict=True):
        x = layer_output(x.astype(HALF) if precision == "float16" else x, *layer, precision)
    return x


def check(mlp, x, precision="float16", y_type=SINGLE, shift=0):
    """Where a value is rounded to half, a last digit can move it a step: 1e-3 of its size."""
    is_rounded = y_type == HALF or (precision == "float16" and len(mlp.weights) > 1)
    # Tensor cores truncate their sums, where the other units round them.
    tolerance = 4e-3 if is_rounded else 4e-5 if precision == "float16" else 1e-5
    y = guarded_forward(mlp, x, precision, y_type, shift)
    expected = expected_output(mlp, x, precision)
    # The probabilities of many classes are small.
    scale = expected.max() if mlp.activations[-1] == "softmax" else 1
    np.testing.assert_allclose(y, expected, tolerance, tolerance * scale, equal_nan=False)


def check_exactly(sizes, rows, x_type=HALF, y_type=SINGLE, shift=0):
    """Small whole numbers round nowhere, so one weight out of place shows."""
    generator = np.random.default_rng(sum(sizes))
    weights = [
        generator.choice([-1, 1], shape) * (generator.random(shape) < 3 / shape[0])
        for shape in itertools.pairwise(sizes)
    ]
    biases = [generator.integers(-2, 4, size) for size in sizes[1:]]
    mlp = tt.MLP.from_weights(weights, biases, ["relu"] * (len(sizes) - 2) + ["identity"])
    x = generator.integers(-3, 4, (rows, sizes[0])).astype(x_type)
    y = guarded_forward(mlp, x, "float16", y_type, shift)
    np.testing.assert_array_equal(y, mlp_output(mlp, x, "float32"))


@pytest.fixture
def cpu_suite(monkeypatch):
    """Its layers, at the largest batch of each."""

    def check_layer(inputs, outputs, activation, precision, batches):
        mlp = random_mlp([inputs, outputs], [activation])
        check(mlp, random_rows(max(batches), inputs), precision)

    monkeypatch.setattr(cpu_cases, "check_layer", check_layer)
    return cpu_cases


def test_every_remainder(cpu_suite):
    cpu_suite.test_every_remainder_of_rows_and_columns("float16")
    cpu_suite.test_every_remainder_of_inputs("float16", 17)


@pytest.mark.parametrize("activation", GPU_ACTIVATIONS)
def test_every_activation_on_every_tail(cpu_suite, activation):
    cpu_suite.test_every_activation_on_every_tail("float16", activation)


@pytest.mark.parametrize("activation", GPU_ACTIVATIONS)
@pytest.mark.parametrize("width", [19, 67])
def test_every_activation_in_every_layer(activation, width, rows):
    check(random_mlp([5, width, 9, width + 2], [activation] * 3), random_rows(rows, 5))


@pytest.mark.parametrize("activation", GPU_ACTIVATIONS)
def test_every_activation_at_float32(activation):
    check(random_mlp([5, 19, 9, 7], [activation] * 3), random_rows(9, 5), "float32")


@pytest.mark.parametrize(
    "sizes",
    [
        [1, 1],
        [32, 64, 64, 64, 16],
        [33, 64, 1, 33, 32, 17],
        [40, 128, 128, 16],
        [129, 65, 97, 96, 31, 128],
        [784, 16, 10],
        [8, 96, 129],
        [8, 24, 420],
        [3, 130, 33, 5],
    ],
    ids=str,
)
def test_every_weight_is_in_its_place(sizes, rows):
    check_exactly(sizes, rows)


@each_pair_of_types
def test_every_type_and_alignment(x_type, y_type, rows):
    for inputs, outputs, shift in [(40, 20, 0), (36, 12, 0), (40, 20, 1), (8, 4, 4), (35, 70, 2)]:
        check_exactly([inputs, outputs], rows, x_type, y_type, shift)


@pytest.mark.parametrize("precision", ["float32", "float16"])
@each_pair_of_types
def test_layers_that_run_alone(precision, x_type, y_type):
    for sizes, shift in [([7, 129], 1), ([8, 136, 131], 0), ([5, 131, 130, 20, 3], 1)]:
        mlp = random_mlp(sizes, ["gelu", "relu", "tanh", "softmax"][1 - len(sizes) :])
        check(mlp, random_rows(5, sizes[0]).astype(x_type), precision, y_type, shift)


def test_every_remainder_of_rows(many_rows):
    for rows in [*range(1, 18), *range(many_rows, many_rows + 32, 5)]:
        check_exactly([3, 5], rows)


@pytest.mark.parametrize("sizes", [[70, 9, 3], [200, 3], [9, 65, 3], [9, 5, 130]], ids=str)
def test_warps_that_go_round_again(sizes, emulated):
    check_exactly(sizes, 1100 if emulated else 150_001)


@pytest.mark.parametrize("outputs", [129, 256, 300])
def test_softmax_over_slices(outputs, rows):
    mlp = random_mlp([4, 8, outputs], ["relu", "softmax"])
    check(mlp, random_rows(rows, 4))
    # A peak in the last slice, far beyond what exp can hold.
    mlp.biases = [mlp.biases[0], np.where(np.arange(outputs) == outputs - 1, 1e4, -1e4)]
    y = guarded_forward(mlp, random_rows(rows, 4))
    np.testing.assert_allclose(y, np.eye(outputs)[[-1] * rows], 1e-6, equal_nan=False)


def test_a_deep_model(rows):
    layers = 300 if rows < 100 else 20
    shift = np.roll(np.eye(3), 1, axis=1)
    mlp = tt.MLP.from_weights([shift] * layers, [[1, 0, 0]] * layers, ["relu"] * layers)
    x = np.arange(3 * rows, dtype=SINGLE).reshape(rows, 3) % 100
    np.testing.assert_array_equal(guarded_forward(mlp, x), mlp_output(mlp, x, "float32"))


def test_weights_beyond_shared_memory(many_rows):
    check_exactly([900, 128, 3], many_rows)


def print_stages(sizes, rows):
    with tt.Timer(profiler := tt.Profiler(), "call"):
        check_exactly(sizes, rows)
    names = re.findall(r"gpu: mlp (layers? [^:]*)", " ".join(calls_by_path(profiler)))
    print(", ".join(sorted(names)))


@pytest.mark.parametrize(
    ("kib", "deep", "wide"),
    [
        (227, "layers 0 to 4", "layers 0 to 2"),  # H100
        (163, "layers 0 to 4", "layer 0, layers 1 to 2"),  # A100
        (99, "layers 0 to 1, layers 2 to 4", "layer 0, layers 1 to 2"),  # RTX
    ],
)
def test_fusion_suits_the_cards_shared_memory(emulator, kib, deep, wide):
    cases = [
        ([128, 128, 128, 128, 128, 16], 131, deep),
        ([784, 128, 64, 10], 131, wide),
        ([784, 128, 64, 10], 1, "layers 0 to 2"),
    ]
    assert stages_on_card(kib, cases) == [expected for *_, expected in cases]


def test_every_order_of_stages(emulator):
    cases = [
        ([150, 64, 3], 131, "layer 0, layers 1 to 1"),
        ([5, 99, 99, 7, 3], 131, "layer 1, layers 0 to 0, layers 2 to 3"),
        ([3, 37, 200], 131, "layer 1, layers 0 to 0"),
        ([3, 130, 35, 67, 35, 5], 131, "layer 0, layer 1, layers 2 to 2, layers 3 to 4"),
    ]
    assert stages_on_card(20, cases) == [expected for *_, expected in cases]


def stages_on_card(shared_kib, cases):
    """Check each model's values on a card with this much shared memory, and name its stages."""
    script = f"""import test_mlp_kernels
for sizes, rows, _ in {cases}:
    test_mlp_kernels.print_stages(sizes, rows)"""
    card = {
        "EMULATED_GPU_SHARED_BYTES": str(shared_kib << 10),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=os.environ | card, text=True).splitlines()


@settings(max_examples=20)
@given(
    sizes=st.lists(st.integers(1, 150), min_size=2, max_size=5),
    rows=st.integers(1, 40),
    shift=st.integers(0, 8),
    data=st.data(),
)
def test_random_models(sizes, rows, shift, data):
    activations = [data.draw(st.sampled_from(GPU_ACTIVATIONS)) for _ in sizes[1:]]
    check(random_mlp(sizes, activations), random_rows(rows, sizes[0]), shift=shift)


@pytest.mark.parametrize(("precision", "limit"), [("float32", 1e-6), ("float16", 1e-3)])
def test_error_against_unrounded_weights(precision, limit):
    mlp = random_mlp([784, 128, 64, 10], ["relu", "gelu", "identity"])
    x = random_rows(16, 784)
    exact = mlp_output(mlp, x, "float32")
    error = np.linalg.norm(guarded_forward(mlp, x, precision) - exact)
    assert error < limit * np.linalg.norm(exact)


@pytest.mark.parametrize("activation", [name for name in GPU_ACTIVATIONS if name != "softmax"])
def test_activations_over_their_whole_range(activation):
    sizes = np.concatenate([np.linspace(0, 12, 500), np.geomspace(1e-30, 1e30, 140)])
    values = np.concatenate([sizes, -sizes]).astype(SINGLE)
    # Through the bias, which is not rounded to half.
    weights, biases = [[[0]], np.zeros((1, len(values)))], [[0], values]
    mlp = tt.MLP.from_weights(weights, biases, ["identity", activation])
    y = guarded_forward(mlp, np.zeros((1, 1), SINGLE))[0]
    floor = 4e-6 if activation == "gelu" else 1e-6
    expected = ACTIVATIONS[activation](values.astype(np.float64))
    np.testing.assert_allclose(y, expected, rtol=1e-6, atol=floor, equal_nan=False)


@pytest.mark.parametrize("activation", ["relu", "gelu", "softmax"])
def test_a_nan_or_an_overflow_stays_in_its_row(activation, rows):
    mlp, x = random_mlp([5, 9, 3], [activation] * 2), random_rows(rows, 5)
    clean = guarded_forward(mlp, x)
    x[2, 0], x[-1, 4] = 1e5, np.nan
    y = guarded_forward(mlp, x)
    assert np.isnan(y[[2, -1]]).all()
    np.testing.assert_array_equal(np.delete(y, [2, -1], 0), np.delete(clean, [2, -1], 0))


def test_only_half_overflows():
    x = np.array([[60_000], [100]], SINGLE)
    last = tt.MLP.from_weights([[[2]]], [[0]], ["identity"])
    assert guarded_forward(last, x).tolist() == [[120_000], [200]]
    assert guarded_forward(last, x, y_type=HALF).tolist() == [[np.inf], [200]]
    hidden = tt.MLP.from_weights([[[2]], [[0.25]]], [[0], [0]], ["relu", "identity"])
    assert guarded_forward(hidden, x).tolist() == [[np.inf], [50]]
    assert guarded_forward(hidden, x, "float32").tolist() == [[30_000], [50]]


def test_a_batch_in_pieces(emulated):
    if emulated:
        pytest.skip("needs a GPU")
    check(random_mlp([3, 2048, 2], ["relu", "identity"]), random_rows(40_001, 3), "float32")
