import pickle

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    RobustScaler,
    StandardScaler,
)

import tensortach as tt
from onnx_graphs import assert_within_1e5, normal_rows
from tensortach.base.errors import InputError, UnsupportedModelError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = normal_rows(80, 5).astype(np.float64)
CLASSES = X[:, :3].argmax(axis=1)
TARGETS = {
    "classes": (MLPClassifier, CLASSES * 10 - 5),
    "strings": (MLPClassifier, np.array(["cat", "dog", "émeu"])[CLASSES]),
    "binary": (MLPClassifier, (X[:, 0] > 0) * 1),
    "binary strings": (MLPClassifier, np.where(X[:, 0] > 0, "yes", "no")),
    "multilabel": (MLPClassifier, (X[:, :3] > 0) * 1),
    "value": (MLPRegressor, X[:, 0]),
    "values": (MLPRegressor, X[:, :2]),
}
ROUTES = {
    "estimator": lambda estimator: estimator,
    "onnx": lambda estimator: to_onnx(estimator, X.astype(np.float32)),
    "onnx float64": lambda estimator: to_onnx(estimator, X),
}


def network(kind=MLPClassifier, **options):
    defaults = {"hidden_layer_sizes": (8, 6), "learning_rate_init": 0.03, "max_iter": 15}
    return kind(random_state=0, **defaults | options)


def assert_same_model(mlp, estimator, x):
    if hasattr(estimator, "predict_proba"):
        assert_within_1e5(mlp(x), estimator.predict_proba(x))
        np.testing.assert_array_equal(mlp.predict(x), estimator.predict(x))
    else:
        assert_within_1e5(mlp.predict(x), estimator.predict(x))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("target", TARGETS)
def test_it_predicts_what_the_estimator_does(target, route, tmp_path):
    kind, y = TARGETS[target]
    estimator = network(kind).fit(X, y)
    mlp = tt.MLP.from_model(ROUTES[route](estimator))
    mlp.to_onnx(tmp_path / "model.onnx")
    for copy in (mlp, pickle.loads(pickle.dumps(mlp)), tt.MLP.from_model(tmp_path / "model.onnx")):
        assert_same_model(copy, estimator, X)
        assert copy.predict(X).dtype.kind == estimator.predict(X).dtype.kind


@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh"])
def test_other_activations_and_no_zipmap(activation):
    estimator = network(activation=activation).fit(X, CLASSES)
    for source in (estimator, to_onnx(estimator, X.astype("f"), options={"zipmap": False})):
        assert_same_model(tt.MLP.from_model(source), estimator, X)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "scalers",
    [
        [StandardScaler()],
        [StandardScaler(with_mean=False), MinMaxScaler((-1, 2))],
        [RobustScaler(), MaxAbsScaler(), StandardScaler(with_std=False)],
    ],
)
def test_scalers_are_folded(scalers, route):
    x = (X + 2) * [1e-3, 1, 50, 8000, 1e6]
    pipeline = make_pipeline(*scalers, network()).fit(x, CLASSES)
    mlp = tt.MLP.from_model(ROUTES[route](pipeline))
    assert mlp.layer_sizes == [5, 8, 6, 3]
    assert_same_model(mlp, pipeline, x)


@pytest.mark.parametrize("route", ["estimator", "onnx float64"])
def test_a_mean_far_above_the_spread_keeps_its_accuracy(route):
    x = (X + 1e5).astype(np.float32).astype(np.float64)
    steps = [StandardScaler(), *["passthrough"] * (route == "estimator"), network()]
    pipeline = make_pipeline(*steps).fit(x, CLASSES)
    mlp = tt.MLP.from_model(ROUTES[route](pipeline))
    assert mlp.layer_sizes == [5, 5, 8, 6, 3]
    assert_same_model(mlp, pipeline, x)


def test_a_standard_scaler_on_mnist(mnist):
    x, y = mnist
    classifier = network(hidden_layer_sizes=(64,), learning_rate_init=1e-3, max_iter=8)
    pipeline = make_pipeline(StandardScaler(), classifier).fit(x / 255, y)
    mlp = tt.MLP.from_model(pipeline)
    assert mlp.layer_sizes == [784, 64, 10]
    assert_same_model(mlp, pipeline, x / 255)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([Normalizer(), network()], r"'normalizer' \(Normalizer\)"),
        ([MinMaxScaler(clip=True), network()], "clip=True"),
        ([LogisticRegression()], "LogisticRegression"),
        ([network(MLPRegressor, loss="poisson")], "no such activation.* exp;"),
    ],
)
def test_other_steps_are_refused_by_name(steps, cause):
    with pytest.raises(UnsupportedModelError, match=cause):
        tt.MLP.from_model(make_pipeline(*steps).fit(X, CLASSES))


@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_a_source_that_computes_something_else_is_refused(factor):
    class Adjusted(MLPRegressor):
        def predict(self, x):
            return super().predict(x) * factor

    with pytest.raises(UnsupportedModelError, match="differs from its source"):
        tt.MLP.from_model(network(Adjusted).fit(X, X[:, 0]))


@pytest.mark.parametrize(("source", "cause"), [(network(), "not fitted"), ({}, "not dict")])
def test_what_is_no_trained_model_is_refused(source, cause):
    with pytest.raises(InputError, match=cause):
        tt.MLP.from_model(source)
