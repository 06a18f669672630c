"""scikit-learn's MLPClassifier and MLPRegressor, alone or behind scalers in a Pipeline."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

from tensortach.base.arrays import FloatArray
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.base.optional import require
from tensortach.mlp.importers.affine import Affine
from tensortach.mlp.importers.check import Draft
from tensortach.mlp.readout import Readout

_ACTIVATIONS = {
    "identity": "identity",
    "logistic": "sigmoid",
    "relu": "relu",
    "softmax": "softmax",
    "tanh": "tanh",
}


def draft_from_sklearn(source: Any) -> Draft:
    networks = require("sklearn.neural_network")
    *scalers, (name, estimator) = list(_steps("", source)) or [("", source)]
    if not isinstance(estimator, networks.MLPClassifier | networks.MLPRegressor):
        raise _refusal(name, estimator, "only an MLPClassifier or an MLPRegressor can be the model")
    _require_fitted(estimator)
    if estimator.out_activation_ not in _ACTIVATIONS:
        raise _refusal(name, estimator, f"the engine has no {estimator.out_activation_} activation")

    network = Affine(len(estimator.coefs_[0]))
    for name, scaler in scalers:
        network = _scaled(network, name, scaler)
    for index, weights in enumerate(estimator.coefs_):
        if index:
            network = network.activated(_ACTIVATIONS[estimator.activation])
        network = network.times(weights).scaled(1.0, estimator.intercepts_[index])

    last = _ACTIVATIONS[estimator.out_activation_]
    if isinstance(estimator, networks.MLPRegressor):
        return Draft(network.activated(last), Readout("regression"), partial(_run, source.predict))
    run = partial(_run, source.predict_proba)
    if network.width == 1:
        # First and last, because a classifier that saw one class still gives two columns.
        labels = estimator.classes_[[0, -1]]
        return Draft(network.two_classes(), Readout("classification", labels), run)
    if last == "sigmoid":
        return Draft(network.activated(last), Readout("multilabel"), run)
    return Draft(network.activated(last), Readout("classification", estimator.classes_.copy()), run)


def _steps(name: str, estimator: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(estimator, require("sklearn.pipeline").Pipeline):
        for step in estimator.steps:
            yield from _steps(*step)
    elif estimator not in (None, "passthrough"):
        yield name, estimator


def _scaled(network: Affine, name: str, scaler: Any) -> Affine:
    kinds = require("sklearn.preprocessing")
    if not isinstance(
        scaler, kinds.StandardScaler | kinds.RobustScaler | kinds.MinMaxScaler | kinds.MaxAbsScaler
    ):
        raise _refusal(
            name, scaler, "only a Standard, Robust, MinMax or MaxAbs scaler can be folded"
        )
    _require_fitted(scaler)
    if getattr(scaler, "clip", False):
        raise _refusal(name, scaler, "clip=True cannot be folded into a layer")
    if scaler.n_features_in_ != network.width:
        reason = f"it has {scaler.n_features_in_} features, and the MLP takes {network.width}"
        raise _refusal(name, scaler, reason)
    scale = np.asarray(1 if scaler.scale_ is None else scaler.scale_, np.float64)
    if isinstance(scaler, kinds.MinMaxScaler):
        return network.scaled(scale, scaler.min_)
    if getattr(scaler, "with_mean", False):
        return network.scaled(1 / scale, -scaler.mean_ / scale)
    if getattr(scaler, "with_centering", False):
        return network.scaled(1 / scale, -scaler.center_ / scale)
    return network.scaled(1 / scale, 0.0)


def _require_fitted(estimator: Any) -> None:
    if not hasattr(estimator, "n_features_in_"):
        raise InputError(f"the {type(estimator).__name__} is not fitted: call fit first")


def _refusal(name: str, step: Any, reason: str) -> UnsupportedModelError:
    kind = type(step).__name__
    what = f"step {name!r} ({kind})" if name else kind
    return UnsupportedModelError(f"cannot import {what}: {reason}")


def _run(method: Any, rows: FloatArray) -> npt.NDArray[Any]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return np.asarray(method(rows.astype(np.float64)))
