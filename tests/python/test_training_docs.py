"""The manual's training pages and examples run, and learn."""

import math
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tensortach import HAS_C_BACKEND

DOCS = Path(__file__).parents[2] / "docs"

TUTORIAL_CHECKS = """
import json
assert out.shape == y.shape == (8, 64, 500)
assert 0 < lean.peak() < peak / 2
rows = {row["name"]: row for row in json.loads(shared.to_json())["profiler"]}
assert rows["infer"]["calls"] == 5
"""


def program_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))


@pytest.mark.parametrize("wanted", ["", "numpy"])
def test_the_tutorial_runs_with_and_without_the_extension(wanted, tmp_path):
    if not (wanted or HAS_C_BACKEND):
        pytest.skip("needs the extension")
    result = subprocess.run(
        [sys.executable, "-W", "error", "-c", program_of("tutorial.md") + TUTORIAL_CHECKS],
        env=os.environ | {"TENSORTACH_BACKEND": wanted, "OPENBLAS_NUM_THREADS": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert f"compiled kernels: {not wanted}" in result.stdout
    for kernel in ("linear", "attention_backward", "adamw_update"):
        assert kernel in result.stdout
    losses = [float(loss) for loss in re.findall(r"(?m)^loss (\d\.\d+)$", result.stdout)]
    assert losses[0] > losses[1] > losses[2]


def test_the_training_page():
    names = {}
    exec(program_of("training.md"), names)
    assert np.mean(names["mlp"].predict(names["X"][800:]) == names["y"][800:]) > 0.9


def test_the_tensors_page():
    names = {}
    exec(program_of("tensors.md"), names)
    assert names["loss"].item() < math.log(3) / 10


@pytest.mark.usefixtures("mnist")
def test_the_digits_example_reaches_ninety_percent():
    accuracy = runpy.run_path(str(DOCS / "examples/train_digits.py"))["main"]()
    assert min(accuracy.values()) >= 0.9


def test_the_text_example_learns():
    losses = runpy.run_path(str(DOCS / "examples/train_text.py"))["main"](60)
    thirds = np.reshape(losses, (3, -1)).mean(axis=1)
    assert thirds[0] > thirds[1] > thirds[2]
    assert thirds[2] < 2.8  # Letter frequencies alone give about 3.2.
