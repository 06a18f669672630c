"""No output, of a command or of a function, replaces an existing file of another kind."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensortach as tt
from tensortach import bench
from tensortach.base.errors import InputError

FILES = Path(__file__).parents[1] / "result_files"
USERS_FILES = {
    "bench_a.py": "def bench_a(): pass\n",
    "config.json": '{"hidden_size": 8}',
    "labels.json": '["cat", "dog"]',
    "notes.ipynb": '{"cells": []}',
    "index.html": "<!DOCTYPE html><p>Mine",
    "README.md": "## Profile\n\nMine.\n",
    "rows.csv": "a,b\n1,2\n",
    "model.onnx.data": "\0\1\2",
}


def profiler():
    with tt.Timer(found := tt.Profiler(trace_events=4), "region"):
        return found


WRITERS = {
    "MLP.save": ("model.safetensors", lambda path: tt.MLP([2, 2]).save(path)),
    "MLP.to_onnx": ("model.onnx", lambda path: tt.MLP([2, 2]).to_onnx(path)),
    "Module.save": ("weights.safetensors", lambda path: tt.Linear(2, 2).save(path)),
    "save_json": ("result.json", lambda path: profiler().save_json(path)),
    "save_trace": ("result.json", lambda path: profiler().save_trace(path)),
    "save_benchmark_results": (
        "result.json",
        lambda path: bench.save_benchmark_results(tt.MLP([2, 2]), None, 1, 1, 0, save_path=path),
    ),
}


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A folder with a file of each kind. Returns their contents."""
    monkeypatch.chdir(tmp_path)
    for name, text in USERS_FILES.items():
        Path(name).write_text(text)
    for name, write in list(WRITERS.values())[:4]:
        write(name)
    np.save("rows.npy", np.ones((2, 2)))
    return {path.name: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_function_replaces_only_its_own_kind(writer, files):
    own, write = WRITERS[writer]
    for name in files.keys() - {own}:
        with pytest.raises(InputError, match=f"cannot write {name}: it .*not .*another name"):
            write(name)
        assert Path(name).read_bytes() == files[name]
    Path("empty").touch()
    before = Path(own).stat().st_ino
    for name in (own, "empty"):
        write(name)
    assert Path(own).stat().st_ino != before
    assert Path("empty").stat().st_size


@pytest.mark.parametrize(
    "command",
    [
        "race --save model.onnx",
        "race model.onnx --save model.onnx.data",
        "race --html index.html",
        "profile model.onnx --save config.json",
        "run --save bench_a.py .",
        "bench model.onnx --save rows.npy",
        "sweep --output-csv ../rows.csv",
        "convert model.onnx weights.safetensors",
        "report result.json -o README.md",
        "report result.json -o index.html",
        "history --html index.html",
    ],
)
def test_a_command_refuses_before_it_works(command, files, exit_status, capsys):
    assert exit_status(*command.split()) == 2
    out, error = capsys.readouterr()
    assert (out, error.endswith("choose another name, or delete it first\n")) == ("", True)
    assert {name: Path(name).read_bytes() for name in files} == files


@pytest.mark.parametrize("source", sorted(FILES.glob("*-v1.[cj]s*")), ids=lambda path: path.name)
def test_a_report_replaces_an_earlier_one(source, exit_status):
    assert [exit_status("report", str(source), "-o", "page.md") for _ in range(2)] == [0, 0]


def test_a_page_and_a_sweep_replace_earlier_ones(exit_status):
    Path("benchmarks").mkdir()
    shutil.copy(FILES / "sweep-v1.csv", "benchmarks/benchmark_results.csv")
    command = "sweep --model-size 4x3 --batch-size 8 --precision int8 --html page.html"
    assert [exit_status(*command.split()) for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("source", sorted(FILES.glob("*-v1.json")), ids=lambda path: path.name)
def test_a_released_result_may_be_replaced(source, tmp_path):
    profiler().save_json(file := shutil.copy(source, tmp_path / "old"))
    assert json.loads(file.read_text())["profiler"][0]["name"] == "region"
