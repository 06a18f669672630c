"""Pickles that release 0.1.0 wrote still load, and give the results that they gave then."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from pickle_uses import USES
from tensortach import backend
from tensortach.backend.numpy_backend import NumpyBackend

FILES = sorted((Path(__file__).parents[1] / "fixtures/pickles-0.1.0").glob("*.pickle"))


def kind_of(path):
    return path.name.partition(".")[0]


def test_every_kind_has_a_pickle():
    assert set(map(kind_of, FILES)) == set(USES)


@pytest.mark.parametrize("on_numpy", [False, True], ids=["default", "numpy"])
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_released_pickle_loads_and_runs(path, on_numpy, monkeypatch):
    if on_numpy:
        monkeypatch.setattr(backend, "active", NumpyBackend())
    subject, expected = pickle.loads(path.read_bytes())
    pickled_again = pickle.loads(pickle.dumps(subject))
    for each in (subject, pickled_again):
        for found, wanted in zip(USES[kind_of(path)](each), expected, strict=True):
            found, wanted = np.asarray(found), np.asarray(wanted)
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=2e-6)
            else:
                np.testing.assert_array_equal(found, wanted)
