"""scikit-learn's MLPClassifier and MLPRegressor, alone or behind scalers in a Pipeline."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tensortach.backend.protocol import Layer
from tensortach.base.arrays import Array
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.base.optional import require
from tensortach.graph.builder import Builder
from tensortach.graph.importers.traceable import Traceable, dense_layers
from tensortach.graph.ir import Value

_SAMPLE_ROWS = 4


class _Scaler(NamedTuple):
    """`(x - centre) * scale + offset`, and then a clip to `limits`."""

    name: str
    centre: Array
    scale: Array
    offset: Array
    limits: tuple[float, float] | None


def sklearn_source(source: Any) -> Traceable:
    """From input "x" to output "y": a classifier's `predict_proba`, or a regressor's values."""
    networks = require("sklearn.neural_network")
    *steps, (name, estimator) = list(_steps("", source)) or [("", source)]
    if not isinstance(estimator, networks.MLPClassifier | networks.MLPRegressor):
        raise _refusal(name, estimator, "only an MLPClassifier or an MLPRegressor can be the model")
    _require_fitted(estimator)
    width = len(estimator.coefs_[0])
    scalers = [_scaler(*step, width) for step in steps]
    is_regressor = isinstance(estimator, networks.MLPRegressor)
    layers, task, labels = _layers(estimator, is_regressor)

    def build(builder: Builder, inputs: dict[str, Value]) -> dict[str, Value]:
        (x,) = inputs.values()
        for scaler in scalers:
            x = _scaled(builder, x, scaler)
        y = dense_layers(builder, x, layers)
        builder.name = _described(name, estimator)
        return {"y": builder.elementwise("exp", y) if estimator.out_activation_ == "exp" else y}

    def run(feed: dict[str, Array]) -> list[Array]:
        method, (rows,) = source.predict if is_regressor else source.predict_proba, feed.values()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            return [np.reshape(method(rows.astype(np.float64)), (len(rows), -1))]

    rows = np.random.default_rng(0).standard_normal((_SAMPLE_ROWS, width))
    for scaler in reversed(scalers):
        rows = (rows - scaler.offset) / np.where(scaler.scale == 0, 1, scaler.scale) + scaler.centre
    return Traceable({"x": rows.astype(np.float32)}, build, run, task, labels)


def _layers(estimator: Any, is_regressor: bool) -> tuple[list[Layer], str, Array | None]:
    renamed = {"logistic": "sigmoid", "exp": "identity"}
    names = [estimator.activation] * (len(estimator.coefs_) - 1) + [estimator.out_activation_]
    layers = [
        Layer(weights.astype(np.float32), bias.astype(np.float32), renamed.get(name, name))
        for weights, bias, name in zip(estimator.coefs_, estimator.intercepts_, names, strict=True)
    ]
    weights, bias, last = layers[-1]
    if is_regressor:
        return layers, "regression", None
    if len(bias) == 1:
        # [1 - sigmoid(z), sigmoid(z)] is a softmax of [0, z].
        layers[-1] = Layer(np.pad(weights, ((0, 0), (1, 0))), np.pad(bias, (1, 0)), "softmax")
        # First and last, because a classifier that saw one class still gives two columns.
        return layers, "classification", estimator.classes_[[0, -1]]
    if last == "sigmoid":
        return layers, "multilabel", None
    return layers, "classification", estimator.classes_.copy()


def _steps(name: str, estimator: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(estimator, require("sklearn.pipeline").Pipeline):
        for step in estimator.steps:
            yield from _steps(*step)
    elif estimator not in (None, "passthrough"):
        yield name, estimator


def _scaler(name: str, step: Any, width: int) -> _Scaler:
    kinds = require("sklearn.preprocessing")
    if not isinstance(
        step, kinds.StandardScaler | kinds.RobustScaler | kinds.MinMaxScaler | kinds.MaxAbsScaler
    ):
        raise _refusal(name, step, "only a Standard, Robust, MinMax or MaxAbs scaler can be folded")
    _require_fitted(step)
    if step.n_features_in_ != width:
        raise _refusal(
            name, step, f"it has {step.n_features_in_} features, and the MLP takes {width}"
        )
    zeros = np.zeros(width)
    scale = zeros + (1 if step.scale_ is None else step.scale_)
    limits = getattr(step, "feature_range", (-1, 1)) if getattr(step, "clip", False) else None
    if isinstance(step, kinds.MinMaxScaler):
        offset = zeros + step.feature_range[0]
        return _Scaler(_described(name, step), zeros + step.data_min_, scale, offset, limits)
    centre = zeros
    if getattr(step, "with_mean", False):
        centre = zeros + step.mean_
    elif getattr(step, "with_centering", False):
        centre = zeros + step.center_
    return _Scaler(_described(name, step), centre, 1 / scale, zeros, limits)


def _scaled(builder: Builder, x: Value, scaler: _Scaler) -> Value:
    """The centre goes in two parts, since float32 may round it by more than the data's spread."""
    builder.name = scaler.name
    rounded = scaler.centre.astype(np.float32)
    x = builder.mul(builder.sub(x, builder.constant(rounded)), builder.constant(scaler.scale))
    x = builder.add(x, builder.constant(scaler.offset - (scaler.centre - rounded) * scaler.scale))
    if scaler.limits is None:
        return x
    builder.name += ", with clip=True"
    return builder.elementwise(
        "min", builder.elementwise("max", x, scaler.limits[0]), scaler.limits[1]
    )


def _require_fitted(estimator: Any) -> None:
    if not hasattr(estimator, "n_features_in_"):
        raise InputError(f"the {type(estimator).__name__} is not fitted: call fit first")


def _described(name: str, step: Any) -> str:
    return f"step {name!r} ({type(step).__name__})" if name else type(step).__name__


def _refusal(name: str, step: Any, reason: str) -> UnsupportedModelError:
    return UnsupportedModelError(f"cannot import {_described(name, step)}: {reason}")
