"""`MLP.fit`: targets, history, early stopping, and what is left when it ends badly."""

import math

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier

import tensortach as tt
from float64_reference import assert_close, mlp_output, random_rows
from interrupts import ctrl_c_after
from tensortach import bench

X = random_rows(300, 5)
LABELS = X[:, :3].argmax(axis=1)
NAMES = np.array(["owl", "ant", "fox"])[LABELS]


def same_weights(a, b):
    pairs = zip(a.weights + a.biases, b.weights + b.biases, strict=True)
    return all(np.array_equal(*pair) for pair in pairs)


def trained(y=LABELS, x=X, **options):
    mlp = tt.MLP([5, 16, 3])
    mlp.fit(x, y, **options)
    return mlp


@pytest.mark.usefixtures("each_backend")
def test_it_learns_and_every_precision_follows():
    mlp = tt.MLP([5, 16, 3])
    for precision in ("float32", "float16", "int8"):
        mlp(X, precision)
    history = mlp.fit(X, LABELS, epochs=15)
    assert {name: len(values) for name, values in history.items()} == {
        "loss": 15,
        "accuracy": 15,
        "val_loss": 0,
    }
    assert history["loss"][-1] < history["loss"][0] / 2
    assert history["accuracy"][-1] > 0.9
    assert_close(mlp(X), mlp_output(mlp, X, "float32"))
    for precision in ("float32", "float16", "int8"):
        assert (mlp.predict(X, precision) == LABELS).mean() > 0.9


@pytest.mark.usefixtures("each_backend")
def test_the_seed_fixes_the_weights():
    assert same_weights(trained(seed=1), trained(seed=1))
    assert not same_weights(trained(seed=1), trained(seed=2))
    assert same_weights(trained(seed=1, shuffle=False), trained(seed=None, shuffle=False))


def test_the_history_averages_all_rows():
    mlp = tt.MLP([5, 16, 3])
    history = mlp.fit(X, LABELS, 1, 0.0, 299, X_val=X[:9], y_val=LABELS[:9])
    losses = -np.log(mlp(X)[np.arange(300), LABELS])
    assert history["loss"] == [pytest.approx(losses.mean(), rel=1e-5)]
    assert history["val_loss"] == [pytest.approx(losses[:9].mean(), rel=1e-5)]
    assert history["accuracy"] == [pytest.approx((mlp.predict(X) == LABELS).mean())]


def test_every_form_of_the_same_data_trains_alike():
    expected = trained()(X)
    for y in (
        LABELS.tolist(),
        LABELS[:, None],
        LABELS * 1.0,
        LABELS.astype("u1"),
        np.eye(3)[LABELS],
    ):
        assert_close(trained(y)(X), expected)
    assert_close(trained(x=np.asfortranarray(X, np.float64))(X), expected)


def test_text_labels_come_back_from_predict():
    mlp = trained(NAMES.astype(object), X_val=X[:2], y_val=NAMES[:2], optimizer="adamw", alpha=0.02)
    assert (mlp.predict(X) == NAMES).mean() > 0.9
    mlp.fit(X[NAMES == "owl"], NAMES[NAMES == "owl"], epochs=1)
    assert mlp.predict([[9, 0, 0, 0, 0]]) == ["owl"]


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize("y", [10 * LABELS - 10, np.where(X[:, 0] > 0, "up", "down")])
def test_an_imported_model_keeps_its_labels(y):
    mlp = tt.MLP.from_model(MLPClassifier((16,), max_iter=1, random_state=0).fit(X, y))
    mlp.fit(X, y, alpha=0.3, momentum=0.5)
    assert (mlp.predict(X) == y).mean() > 0.9
    with pytest.raises(ValueError, match=r"label 7 at \[0\] is not one of the model's"):
        mlp.fit(X, np.full(300, 7))


@pytest.mark.parametrize("y", [X[:, 0] - X[:, 1], 2 * X[:, :2]])
def test_regression_predicts_values(y):
    mlp = tt.MLP([5, 16, y[0].size], ["relu", "identity"])
    history = mlp.fit(X, y, epochs=100, alpha=0.05)
    assert np.abs(mlp.predict(X) - y).mean() < 0.1
    assert all(map(math.isnan, history["accuracy"]))


@pytest.mark.parametrize(
    ("outputs", "last", "y", "loss"),
    [
        (1, "sigmoid", X[:, 0] > 0, None),
        (2, "sigmoid", X[:, :2] > 0, None),
        (3, "identity", LABELS, "cross_entropy"),
        (3, "softmax", LABELS, "squared_error"),
    ],
)
def test_other_kinds_of_classifier(outputs, last, y, loss):
    mlp = tt.MLP([5, 16, outputs], ["tanh", last])
    mlp.fit(X, y, epochs=20, alpha=0.5, loss=loss)
    assert mlp.activations[-1] == last
    assert (mlp.predict(X) == y).mean() > 0.9


def test_early_stopping_keeps_the_best_weights():
    noisy = np.where(np.arange(300) % 2, LABELS, 0)
    mlp = tt.MLP([5, 16, 3])
    losses = mlp.fit(X[:60], LABELS[:60], 500, X_val=X[60:], y_val=noisy[60:], patience=3)[
        "val_loss"
    ]
    best = int(np.argmin(losses)) + 1
    assert len(losses) == best + 3
    assert same_weights(mlp, trained(LABELS[:60], X[:60], epochs=best))


def test_progress_goes_to_stderr_when_asked_for(capsys):
    trained(epochs=2)
    assert capsys.readouterr() == ("", "")
    trained(epochs=2, progress=True)
    out, err = capsys.readouterr()
    assert (out, "2/2" in err, "accuracy" in err) == ("", True, True)


@pytest.mark.usefixtures("each_backend")
def test_divergence_leaves_a_usable_model():
    mlp, fresh = (tt.MLP([5, 16, 1], ["relu", "identity"]) for _ in range(2))
    for batch_size in (8, 300):
        with pytest.raises(ValueError, match=r"diverged in epoch \d+, where .* alpha from 50"):
            mlp.fit(X, X[:, 0], 99, 50, batch_size)
        assert same_weights(mlp, fresh)
    assert mlp.fit(X, X[:, 0])["loss"][-1] < 0.05


def test_ctrl_c_stops_a_long_epoch_and_keeps_what_was_learnt():
    mlp, fresh = tt.MLP([5, 700, 700, 3]), tt.MLP([5, 700, 700, 3])
    x, y = np.tile(X, (300, 1)), np.tile(LABELS, 300)
    with ctrl_c_after("cross_entropy", calls=2) as profiler:
        mlp.fit(x, y, alpha=0.001, batch_size=1)
    assert profiler.get("cross_entropy").calls < len(x)
    assert not same_weights(mlp, fresh)
    assert np.isfinite(mlp(X)).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": X[:, :4]}, r"X has shape \(300, 4\)"),
        ({"X": X[:0], "y": []}, "one or more rows"),
        ({"X": np.where(X[7, 2] == X, np.nan, X)}, r"X holds nan at \[7, 2\]"),
        ({"X": X.astype(float) * 1e300}, "X holds inf"),
        ({"y": LABELS[1:]}, r"y has shape \(299,\)"),
        ({"y": LABELS + 1}, "label 3 at .* 0 to 2"),
        ({"y": LABELS - 1}, "label -1 at"),
        ({"y": X[:, 0]}, "is not one of the 3 classes"),
        ({"y": X[:, :3]}, "probabilities"),
        ({"y": ["a", "b"] * 150}, "2 different labels"),
        ({"y": ["a", "b", None] * 100}, "missing"),
        ({"y": ["a", "b", math.nan] * 100}, "missing"),
        ({"X_val": X}, "go together"),
        ({"X_val": X, "y_val": NAMES}, "y_val holds str"),
        ({"patience": 2}, "patience needs X_val"),
        ({"epochs": 1.5}, "epochs"),
        ({"batch_size": 0}, "batch_size"),
        ({"alpha": math.nan}, "alpha"),
        ({"momentum": 1}, "momentum"),
        ({"momentum": 0.9, "optimizer": "adamw"}, "is for sgd"),
        ({"optimizer": "adam"}, "choose from sgd, adamw"),
        ({"loss": "hinge"}, "unknown loss 'hinge'"),
    ],
)
def test_bad_input_changes_nothing(changes, message):
    mlp = tt.MLP([5, 16, 3])
    with pytest.raises(ValueError, match=message):
        mlp.fit(**{"X": X, "y": LABELS} | changes)
    assert same_weights(mlp, tt.MLP([5, 16, 3]))


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
@pytest.mark.parametrize(("outputs", "last"), [(3, "softmax"), (1, "sigmoid"), (1, "identity")])
def test_predict_names_a_row_with_nan(precision, outputs, last):
    mlp, x = tt.MLP([5, 16, outputs], ["relu", last]), X.copy()
    x[[7, 9], 2] = np.nan
    with pytest.raises(ValueError, match="NaN for row 7 and 1 more"):
        mlp.predict(x, precision)
    with pytest.raises(ValueError, match="NaN for row 0:"):
        mlp.predict(x[7], precision)


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_a_data_frames_columns_must_keep_their_order():
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcde"))
    swapped = frame[list("acbde")]
    imported = tt.MLP.from_model(MLPClassifier((4,), max_iter=1).fit(frame, LABELS))
    for mlp in (trained(x=frame), imported):
        np.testing.assert_array_equal(mlp.predict(frame), mlp.predict(X))
        with pytest.raises(ValueError, match="column 1 is 'c', but the model was trained with 'b'"):
            mlp.predict(swapped)
        with pytest.raises(ValueError, match="fit: X: column 1"):
            mlp.fit(swapped, LABELS)
    with pytest.raises(ValueError, match="fit: X_val: column 1"):
        trained(x=frame, X_val=swapped, y_val=LABELS)


def test_a_lone_softmax_is_refused():
    with pytest.raises(ValueError, match="always 1"):
        tt.MLP([5, 1]).fit(X, X[:, 0])


@pytest.mark.parametrize(
    "use",
    [
        lambda mlp, mask: mlp.fit(mask(X), LABELS, 1),
        lambda mlp, mask: mlp.fit(X, mask(LABELS), 1),
        lambda mlp, mask: mlp.fit(X, LABELS, 1, X_val=mask(X), y_val=LABELS),
        lambda mlp, mask: mlp.fit(X, LABELS, 1, X_val=X, y_val=mask(LABELS)),
        lambda mlp, mask: mlp.forward(mask(X)),
        lambda mlp, mask: mlp.predict(list(mask(X))),
        lambda mlp, mask: tt.MLP.from_weights([mask(X)], [X[0]]),
        lambda mlp, mask: tt.Tensor(mask(X)),
        lambda mlp, mask: bench.count(mlp, mask(X)),
    ],
)
def test_masked_values_are_refused_and_an_empty_mask_is_not(use):
    mlp = tt.MLP([5, 3])
    with pytest.raises(ValueError, match="has masked values"):
        use(mlp, lambda values: np.ma.masked_equal(values, values.flat[7]))
    assert same_weights(mlp, tt.MLP([5, 3]))
    use(mlp, lambda values: np.ma.array(values, mask=False))


@pytest.mark.parametrize(
    ("precision", "message"),
    [("float16", r'is for the GPU: call to\("cuda"\)'), ("int8", "choose float32 or float16")],
)
def test_the_cpu_trains_in_float32_alone(precision, message):
    with pytest.raises(ValueError, match=message):
        trained(precision=precision)
