"""Saving and loading an MLP."""

import os

import numpy as np
import pytest
from safetensors import safe_open

import tensortach as tt
from model_files import fixture
from tensortach.backend import PRECISIONS
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.mlp.readout import Readout


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_file_gives_the_bits_of_its_model_at_its_precision(each_backend, precision, path):
    generator = np.random.default_rng(0)
    # Columns of every size, down to those that the smallest scale flattens.
    sizes = 2.0 ** generator.uniform(-140, 12, 3000)
    sizes[:2] = 0, 2.0**-100
    wide = tt.MLP.from_weights(
        [generator.standard_normal((9, 3000)) * sizes], [np.zeros(3000)], ["identity"]
    )
    for mlp in (wide, tt.MLP([9, 70, 19, 5], ["gelu_tanh", "silu", "softmax"])):
        x = generator.standard_normal((7, 9))
        mlp.save(path, precision)
        loaded, content = tt.MLP.load(path), path.read_bytes()
        assert loaded(x, precision).tobytes() == mlp(x, precision).tobytes()
        loaded.save(path, precision)
        assert path.read_bytes() == content


@pytest.mark.parametrize("stored", PRECISIONS)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_version_1_opens_and_runs_at_any_precision(stored, precision):
    mlp = tt.MLP.load(fixture(stored))
    logits = np.exp([-3.5, 2.25, 3.5])
    tolerance = 0.01 if "int8" in (stored, precision) else 1e-6
    np.testing.assert_allclose(mlp([1, 2, 3, 4], precision), logits / logits.sum(), atol=tolerance)
    assert mlp.predict([[0, 0, 0, 0], [1, 2, 3, 4]], precision).tolist() == ['café "🐈"', ""]


def test_rounded_weights_take_a_half_and_a_quarter_of_the_room(path):
    sizes = []
    for precision in PRECISIONS:
        tt.MLP([784, 128, 64, 10]).save(path, precision)
        sizes.append(path.stat().st_size)
    assert np.divide(sizes, sizes[0]) == pytest.approx([1, 0.5, 0.25], abs=0.01)


def test_safetensors_reads_a_transposed_array_back(path):
    weights = np.arange(6, dtype=np.float32).reshape(2, 3).T
    tt.MLP.from_weights([weights], [[1, 2]]).save(path)
    with safe_open(path, "numpy") as file:
        assert file.metadata()["tensortach.version"] == "1"
        np.testing.assert_array_equal(file.get_tensor("layers.0.weights"), weights)
    np.testing.assert_array_equal(tt.MLP.load(path).weights[0], weights)


def with_labels(labels):
    mlp = tt.MLP.from_weights([[[-1, 1]]], [[0, 0]])
    mlp._readout = Readout("classification", labels)
    return mlp


@pytest.mark.parametrize(
    "labels", [["no", "sí\n"], [-3, 2**62], [1, 2**64 - 1], [0.1, 2.0], [False, True]]
)
@pytest.mark.parametrize("as_objects", [False, True])
def test_labels_keep_their_values_and_types(labels, as_objects, path):
    array = np.array(labels, object if as_objects else np.uint64 if labels[0] == 1 else None)
    with_labels(array).save(path)
    assert repr(tt.MLP.load(path).predict([[-1], [1]]).tolist()) == repr(labels)


def test_a_regressor_stays_one(path):
    mlp = tt.MLP([2, 3], ["identity"])
    mlp.fit(np.eye(2), [[0.5, 2, 3], [4, 5, 6]], epochs=1)
    mlp.save(path)
    np.testing.assert_array_equal(tt.MLP.from_model(path).predict(np.eye(2)), mlp(np.eye(2)))


@pytest.mark.parametrize(
    ("mlp", "precision", "cause"),
    [
        (tt.MLP([2, 2]), "int4", "int4"),
        (tt.MLP.from_weights([[[1e6]]], [[0]]), "float16", "layer 0 has a weight of 1e"),
        (tt.MLP([1] * 1026), "float32", "1,024 layers"),
        (with_labels(np.array([b"a", b"b"])), "float32", "only text, numbers and booleans"),
        (with_labels(np.array([0, 1], "M8[ns]")), "float32", "datetime64"),
        (with_labels(np.array(["a", 1], object)), "float32", "its labels must be"),
    ],
)
def test_a_model_that_cannot_be_saved_leaves_the_old_file(mlp, precision, cause, path):
    path.write_bytes(b"old")
    with pytest.raises(InputError, match=cause):
        mlp.save(path, precision)
    assert path.read_bytes() == b"old"


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match="No space"):
        tt.MLP([2, 2]).save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_a_newer_version_is_unsupported_rather_than_damaged(path):
    path.write_bytes(fixture("int8").read_bytes().replace(b'version":"1"', b'version":"2"'))
    with pytest.raises(UnsupportedModelError, match="upgrade"):
        tt.MLP.load(path)
