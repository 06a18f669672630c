"""The MLP's interface, on every backend."""

import copy
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensortach as tt
from float64_reference import assert_close, mlp_output, random_mlp, random_rows
from tensortach import backend

pytestmark = pytest.mark.usefixtures("each_backend")


def test_defaults_fit_any_depth_and_the_seed_decides_the_weights():
    mlp = tt.NeuralNetwork([5, 4, 3, 2])
    assert (mlp.layer_sizes, mlp.activations) == ([5, 4, 3, 2], ["relu", "relu", "softmax"])
    assert np.array_equal(mlp.weights[0], tt.MLP([5, 4, 3, 2], seed=42).weights[0])
    assert not np.array_equal(mlp.weights[0], tt.MLP([5, 4, 3, 2], seed=1).weights[0])


def test_a_thousand_layers():
    mlp = tt.MLP.from_weights([np.eye(3)] * 1000, [np.ones(3)] * 1000, ["relu"] * 1000)
    assert mlp([0, 1, 2]).tolist() == [1000, 1001, 1002]


def test_predict_gives_the_likeliest_class():
    mlp = tt.MLP.from_weights([np.eye(3)], [np.zeros(3)], ["softmax"])
    assert mlp.predict([[0, 2, 1], [5, 1, 1]], "int8").tolist() == [1, 0]


@pytest.mark.parametrize("precision", backend.PRECISIONS)
def test_packed_copies_follow_assigned_weights(precision):
    mlp, other = random_mlp([5, 4], seed=1), random_mlp([5, 4], seed=2)
    x = random_rows(3, 5)
    forward = mlp.forward
    forward(x, precision)
    mlp.weights, mlp.biases = other.weights, other.biases
    assert_close(forward(x, precision), mlp_output(other, x, precision))


def test_weights_cannot_be_changed_in_place():
    source = np.ones((2, 2), np.float32)
    mlp = tt.MLP.from_weights([source], [[0, 0]], ["identity"])
    source[:] = 7
    assert mlp([1, 1]).tolist() == [2, 2]
    for array in (*mlp.weights, *mlp.biases):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.setflags(write=True)
    with pytest.raises(TypeError):
        mlp.weights[0] = source


def test_a_refused_assignment_leaves_the_model_as_it_was():
    mlp = tt.MLP([2, 3])
    before = mlp([1, 2])
    with pytest.raises(ValueError, match=r"\(4, 3\)\] do not fit"):
        mlp.weights = [np.ones((4, 3))]
    assert np.array_equal(mlp([1, 2]), before)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_copy_is_a_model_of_its_own(clone):
    mlp = random_mlp([4, 5, 2])
    before = mlp([1, 2, 3, 4])
    twin = clone(mlp)
    assert np.array_equal(twin([1, 2, 3, 4]), before)
    twin.biases = [np.zeros(5), np.zeros(2)]
    assert np.array_equal(mlp([1, 2, 3, 4]), before)


def test_out_receives_the_result_even_where_it_is_the_input():
    mlp = random_mlp([70, 70], ["tanh"])
    x = random_rows(9, 70)
    expected, out = mlp(x), np.empty_like(x)
    assert mlp(x, out=out) is out
    assert np.array_equal(out, expected)
    assert np.array_equal(mlp(x, out=x), expected)


def test_a_later_call_never_touches_an_earlier_result():
    mlp = tt.MLP.from_weights([np.eye(2)], [np.zeros(2)], ["identity"])
    rows = np.arange(20, dtype=np.float32).reshape(10, 1, 2)
    whole, view, buffer = mlp(rows[0]), mlp(rows[1])[0], memoryview(mlp(rows[2]))
    watched = weakref.ref(mlp(rows[3]))
    for row in rows[4:]:
        assert np.array_equal(mlp(row), row)
    assert (whole.tolist(), view.tolist(), buffer.tolist()) == ([[0, 1]], [2, 3], [[4, 5]])
    assert watched() is None or watched().tolist() == [[6, 7]]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: y.setflags(write=False),
        lambda y: y.resize((2, 1), refcheck=False),
        lambda y: setattr(y, "dtype", np.int32),
    ],
)
def test_what_was_done_to_a_dropped_result_does_not_show_in_the_next(spoil):
    mlp = tt.MLP.from_weights([np.eye(2)], [np.zeros(2)], ["identity"])
    for _ in range(4):
        y = mlp(np.ones((1, 2), np.float32))
        assert (y.tolist(), y.dtype, y.flags.writeable) == ([[1, 1]], np.float32, True)
        spoil(y)


def test_threads_share_a_model():
    mlp = random_mlp([200, 150, 10])
    jobs = [(random_rows(1 + 37 * (i % 5), 200, i), backend.PRECISIONS[i % 3]) for i in range(120)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda job: mlp(*job), jobs))
    for job, y in zip(jobs, results, strict=True):
        assert np.array_equal(y, mlp(*job))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.ones((2, 4), "f4")}, r"shape \(2, 4\), but the model takes rows of 3"),
        ({"x": np.float32(1)}, r"shape \(\)"),
        ({"x": np.ones((), "f4")}, r"shape \(\)"),
        ({"x": None}, "real numbers"),
        ({"x": ["1", "2", "3"]}, "real numbers"),
        ({"x": np.ones(3, complex)}, "not complex128"),
        ({"x": [[1, 2, 3], [1]]}, "not an array of numbers"),
        ({"precision": "int4"}, "'int4': choose from float32, float16, int8"),
        ({"precision": None}, "unknown precision None"),
        ({"out": [0, 0]}, "not list"),
        ({"out": np.ones((2, 2))}, "not float64"),
        ({"out": np.ones((1, 2), "f4")}, r"of shape \(2, 2\)"),
        ({"out": np.ones((2, 2), "f4", order="F")}, "C order"),
        ({"out": np.frombuffer(bytes(16), "f4").reshape(2, 2)}, "writable"),
    ],
)
def test_bad_calls_name_their_cause(arguments, message):
    mlp = tt.MLP([3, 2])
    with pytest.raises(ValueError, match=message):
        mlp.forward(**{"x": np.ones((2, 3), "f4")} | arguments)
    assert mlp([0, 0, 0]).tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tt.MLP([3]), "two or more positive"),
        (lambda: tt.MLP([3, 0]), "two or more positive"),
        (lambda: tt.MLP([3, 2.5]), "whole numbers"),
        (lambda: tt.MLP([3, 2], ["relu", "relu"]), "each of the 1 layers"),
        (lambda: tt.MLP([3, 2], "relu"), "must be a list"),
        (lambda: tt.MLP([3, 2], ["mish"]), "unknown activation 'mish'"),
        (lambda: tt.MLP.from_weights([], []), "at least one layer"),
        (lambda: tt.MLP.from_weights([[1, 2]], [[0]]), r"weights\[0\] must have shape"),
        (lambda: tt.MLP.from_weights([np.ones((3, 2))], [np.ones(3)]), r"biases\[0\] has shape"),
        (lambda: tt.MLP.from_weights([[[1]], [[1], [1]]], [[0], [0]]), "before it gives 1"),
        (lambda: tt.MLP.from_weights([[[np.nan]]], [[0]]), r"weights\[0\] holds NaN"),
        (lambda: tt.MLP.from_weights([[[1]]], [[1e300]]), r"biases\[0\] holds"),
    ],
)
def test_bad_models_name_their_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_arguments_go_by_place_or_by_name():
    mlp, x = random_mlp([3, 2]), random_rows(2, 3)
    out = np.empty((2, 2), np.float32)
    assert mlp(out=out, precision="int8", x=x) is out
    assert np.array_equal(mlp.forward(x, "int8", None), out)
    for call in (mlp, mlp.forward):
        for arguments, names in [((), {}), ((x,), {"x": x}), ((x,), {"y": x}), ((x,) * 4, {})]:
            with pytest.raises(TypeError):
                call(*arguments, **names)


def test_a_call_reaches_a_subclasss_own_forward():
    class Doubled(tt.MLP):
        def forward(self, x, precision="float32", out=None):
            return 2 * super().forward(x, precision, out)

    x = np.ones((2, 4), np.float32)
    np.testing.assert_array_equal(Doubled([4, 3])(x), 2 * tt.MLP([4, 3])(x))
