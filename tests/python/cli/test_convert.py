"""`tensortach convert`, and the commands that take its files."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensortach as tt
from model_files import fixture
from race_helpers import QUICK
from test_cli import SMALL_RACE

SOURCES = """
import numpy as np, torch, tensortach as tt
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

x = np.random.default_rng(0).standard_normal((40, 4), np.float32)
torch.manual_seed(0), tt.manual_seed(0)
ours = tt.nn.Sequential(tt.Linear(4, 8), tt.GELU(), tt.Linear(8, 2))
module = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
conv = torch.nn.Sequential(torch.nn.Conv1d(1, 1, 1))

def pipeline():
    print("training")
    model = make_pipeline(StandardScaler(), MLPClassifier(8, solver="lbfgs", random_state=0))
    return model.fit(x, np.where(x[:, 0] > 0, "yes", "no")), x
"""


@pytest.fixture
def tensortach(exit_status):
    return exit_status


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_an_onnx_file(tensortach, capsys, precision):
    mlp = tt.MLP([4, 8, 2])
    mlp.to_onnx("model.onnx")
    assert tensortach("convert", "model.onnx", "new/model", "--precision", precision) == 0
    assert capsys.readouterr().out == f"new/model: {mlp!r} at {precision}\n"
    np.testing.assert_array_equal(
        tt.MLP.load("new/model")(np.eye(4), precision), mlp(np.eye(4), precision)
    )


def test_python_models(tensortach, capsys):
    Path("convertible.py").write_text(SOURCES)
    for name in ("ours", "module", "pipeline"):
        assert tensortach("convert", f"convertible.py:{name}", name) == 0
    assert "training" not in capsys.readouterr().out
    assert tensortach("convert", "convertible.py:conv", "conv") == 2
    assert "give --shape" in capsys.readouterr().err
    assert not Path("conv").exists()
    assert tensortach("convert", "convertible.py:conv", "conv", "--shape", "2x1x5") == 0
    assert tt.Graph.load("conv").outputs[0].shape == (2, 1, 5)

    sources = runpy.run_path("convertible.py")
    pipeline, x = sources["pipeline"]()
    np.testing.assert_array_equal(tt.MLP.load("pipeline").predict(x), pipeline.predict(x))
    np.testing.assert_allclose(tt.MLP.load("ours")(x), sources["ours"](x), atol=1e-5)
    expected = sources["module"](sources["torch"].from_numpy(x)).detach()
    np.testing.assert_allclose(tt.MLP.load("module")(x), expected, atol=1e-5)


def test_a_model_file_to_another_precision(tensortach):
    assert tensortach("convert", str(fixture("float32")), "out", "--precision", "int8") == 0
    assert Path("out").read_bytes() == fixture("int8").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["model", "model"], "it is an input"),
        (["model", "out.onnx"], "not ONNX"),
        (["model", "train.py"], "not Python"),
        (["model", "weights.PT"], "not a PyTorch checkpoint"),
        (["model", "out", "--precision", "int4"], "int4"),
        (["absent.onnx", "out"], "No such file"),
    ],
)
def test_refusals(tensortach, capsys, arguments, cause):
    Path("model").write_bytes(fixture("float32").read_bytes())
    assert tensortach("convert", *arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [path.read_bytes() for path in Path().iterdir()] == [fixture("float32").read_bytes()]


def test_race_and_profile_take_a_model_file(tensortach, capsys, monkeypatch):
    monkeypatch.setattr("tensortach.racing.race.Plan", lambda **changes: QUICK)
    assert tensortach(*SMALL_RACE, str(fixture("int8")), "--json") == 0
    (row,) = json.loads(capsys.readouterr().out)["measurements"]
    assert (row["status"], row["cost"]["macs"]) == ("ok", 4 * 2 + 2 * 3)
    assert tensortach("profile", str(fixture("int8"))) == 0
    assert "4x2 relu" in capsys.readouterr().out


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tensortach", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "convert" in result.stdout
    assert "typer" in loaded
    assert not loaded & {"onnx", "torch", "psutil", "safetensors", "tensortach.bench"}
