"""Which backend runs, what it says when that is not the expected one, and what it holds."""

import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensortach as tt

REPORT = "import tensortach as tt; print(tt.HAS_C_BACKEND, tt.MLP([2, 2])([0, 0]))"


def run_python(code, *flags, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("TENSORTACH_")}
    command = [sys.executable, *flags, "-c", code]
    return subprocess.run(command, env=inherited | variables, capture_output=True, text=True)


def run_in_copy(folder, code=REPORT):
    """Runs a copy of the Python files; -S keeps the installed package out of the way."""
    shutil.copytree(
        Path(tt.__file__).parent,
        folder / "tensortach",
        ignore=shutil.ignore_patterns("*.so", "__pycache__"),
        dirs_exist_ok=True,
    )
    return run_python(code, "-S", PYTHONPATH=f"{folder}:{Path(np.__file__).parents[1]}")


def test_the_variable_chooses_numpy():
    result = run_python(REPORT, TENSORTACH_BACKEND="numpy")
    assert (result.stdout, result.stderr) == ("False [0.5 0.5]\n", "")


def test_the_reason_is_that_of_the_import(core, monkeypatch):
    monkeypatch.setenv("TENSORTACH_BACKEND", "numpy")
    monkeypatch.setattr(tt.backend, "HAS_C_BACKEND", False)
    assert tt.backend.choice.reason() == "the extension loaded"


@pytest.mark.parametrize(
    ("name", "value"), [("BACKEND", "gpu"), *(("NUM_THREADS", n) for n in ("many", "-1", "257"))]
)
def test_a_bad_variable_is_an_error(name, value):
    result = run_python(REPORT, **{f"TENSORTACH_{name}": value})
    assert (result.returncode, result.stdout) == (1, "")
    assert f"InputError: TENSORTACH_{name}='{value}' is not valid" in result.stderr


@pytest.mark.parametrize(
    "command",
    [[sys.executable, "-m", "tensortach"], [Path(sys.executable).with_name("tensortach")]],
)
def test_the_command_reports_a_bad_variable_in_one_line(command):
    environment = os.environ | {"TENSORTACH_BACKEND": "gpu"}
    result = subprocess.run([*command, "info"], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert result.stderr.startswith("tensortach: TENSORTACH_BACKEND='gpu'")


def test_an_absent_extension_is_silent(tmp_path):
    result = run_in_copy(tmp_path)
    assert (result.stdout, result.stderr) == ("False [0.5 0.5]\n", "")


def test_a_broken_extension_gives_one_warning_with_the_cause(tmp_path):
    (tmp_path / "tensortach/backend").mkdir(parents=True)
    (tmp_path / "tensortach/backend/_core.so").write_bytes(b"no library" * 100)
    result = run_in_copy(tmp_path, f"{REPORT}; print(tt.backend.choice.reason())")
    assert result.stdout.startswith("False [0.5 0.5]\nthe extension failed to load: ")
    assert result.stderr.count("Warning") == 1
    assert "invalid ELF header" in result.stderr


def test_the_variable_chooses_the_isa(core):
    code = "from tensortach import backend; print(backend.active.isa)"
    assert run_python(code, TENSORTACH_ISA="portable").stdout == "portable\n"
    refused = run_python(REPORT, TENSORTACH_ISA="avx3")
    assert refused.returncode == 1
    assert 'TENSORTACH_ISA asks for "avx3", but the kernels that run here are' in refused.stderr


def test_import_loads_only_numpy_and_needs_no_gpu_library(core):
    result = run_python(
        "import sys; before = set(sys.modules); import tensortach as tt; tt.MLP([2, 2])([0, 0])\n"
        "new = {name.partition('.')[0] for name in set(sys.modules) - before}\n"
        "print(sorted(n for n in new - sys.stdlib_module_names if 'cython' not in n))\n"
        "print('libcu' in open('/proc/self/maps').read())"
    )
    assert result.stdout == "['numpy', 'tensortach']\nFalse\n"


def test_a_model_allocates_at_first_use_only_and_gives_it_all_back(core):
    x = np.ones((5000, 100), np.float32)
    mlp = tt.MLP([100, 80, 10])
    gc.collect()
    at_start = core.memory_in_use()
    mlp(x[:1])
    assert core.memory_in_use() - at_start >= 4 * (100 * 80 + 80 * 10)
    allocations = core.allocation_count()
    mlp(x)
    assert core.allocation_count() == allocations
    del mlp
    assert core.memory_in_use() == at_start


def test_every_public_name_is_there():
    assert all(getattr(tt, name) is not None and name in dir(tt) for name in tt.__all__)
    assert tt.Tensor is tt.nn.Tensor
    assert not hasattr(tt, "Dropout")
