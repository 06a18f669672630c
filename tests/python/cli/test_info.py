"""`tensortach info`."""

import os
import subprocess
import sys

import numpy as np

import tensortach as tt
from tensortach import backend
from tensortach.base import optional
from tensortach.cli.info import info_command


def fields_of(output):
    return dict(line.split(maxsplit=1) for line in output.splitlines())


def info(**variables):
    command = [sys.executable, "-m", "tensortach", "info"]
    return fields_of(subprocess.check_output(command, env=os.environ | variables, text=True))


def test_the_compiled_backend(core):
    fields = info()
    assert (fields["tensortach"], fields["numpy"]) == (tt.__version__, np.__version__)
    assert (fields["backend"], fields["ISA"]) == (
        "compiled (the extension loaded)",
        backend.active.isa,
    )
    assert (fields["NVTX"] == "built in") == core.has_nvtx()


def test_the_fallback_says_why_it_runs():
    assert info(TENSORTACH_BACKEND="numpy")["backend"] == "numpy (TENSORTACH_BACKEND asks for it)"


def test_a_missing_runtime_names_its_extra(monkeypatch, capsys):
    monkeypatch.setattr(optional, "is_installed", lambda package: package != "onnxruntime")
    info_command()
    assert fields_of(capsys.readouterr().out)["onnxruntime"].startswith(
        'not installed: run pip install ".[onnx]"'
    )
