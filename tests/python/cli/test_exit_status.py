"""Exit status 1 is a verdict on the measured code. Nothing else that goes wrong gives it."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import tensortach as tt
from regression_helpers import suite
from suite_helpers import commit_files

FILES = Path(__file__).parents[1] / "result_files"
COMPARE = ["compare", *[str(FILES / "suite-v1.json")] * 2]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full and ulimit")


def run(arguments, stdout, stderr=subprocess.PIPE, prefix=(), unbuffered=""):
    done = subprocess.run(
        [*prefix, sys.executable, "-m", "tensortach", *arguments],
        stdout=stdout,
        stderr=stderr,
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        text=True,
    )
    return done.returncode, done.stderr


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    ("arguments", "unbuffered"),
    [(COMPARE, ""), ([*COMPARE, "--json"], ""), ([*COMPARE, "--markdown"], "1"), (["-h"], "")],
)
def test_a_full_disk_and_a_broken_pipe(arguments, unbuffered, closed_pipe):
    with Path("/dev/full").open("w") as full:
        status, message = run(arguments, full, unbuffered=unbuffered)
    assert (status, message) == (2, "tensortach: No space left on device\n")
    assert run(arguments, closed_pipe, unbuffered=unbuffered) == (141, "")


def test_an_error_that_cannot_be_printed_and_a_closed_stdout():
    with Path("/dev/full").open("w") as full:
        assert run(["--no-such-flag"], full, full) == (2, None)
    closing = ["sh", "-c", 'exec "$@" >&-', "sh"]
    assert run(["--version"], None, prefix=closing) == (2, "tensortach: stdout is closed\n")


def test_a_broken_pipe_does_not_cost_the_page(closed_pipe, tmp_path):
    assert run([*COMPARE, "--html", tmp_path / "page.html"], closed_pipe) == (141, "")
    assert "Comparison" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["run test_a.py", "gate test_a.py --base HEAD"])
def test_no_temporary_space(command, exit_status, monkeypatch, capsys, tmp_path):
    commit_files({"test_a.py": "def test_a(): pass"})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert exit_status(*command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "absent" in line


def test_no_file_can_be_written_at_all(exit_status):
    commit_files({"test_a.py": "def test_a(): pass"})
    limited = ["sh", "-c", 'ulimit -f 0 && exec "$@"', "sh"]
    status, message = run(["gate", "test_a.py", "--base", "HEAD"], subprocess.PIPE, prefix=limited)
    assert (status, len(message.splitlines())) == (2, 1)
    assert "temporary" in message


def test_a_sweep_on_a_full_disk_claims_no_saved_row(exit_status, monkeypatch, capsys):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    assert exit_status("sweep", "--model-size", "4x3") == 2
    assert "Saved 0 rows" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        (KeyError("a bug"), "stopped by this unexpected error"),
        (MemoryError(), "not enough memory"),
        (SystemExit(1), "sys.exit(1)"),
        (SystemExit(0), "sys.exit(0)"),
        (EOFError(), "stopped by this unexpected error"),
    ],
)
def test_a_crash_is_no_verdict(error, ending, exit_status, monkeypatch, capsys):
    def crash(*arguments):
        raise error

    monkeypatch.setattr("tensortach.results.compare_arguments.compare_named", crash)
    assert exit_status(*COMPARE) == 2
    assert capsys.readouterr().err.strip().endswith(ending)


@pytest.mark.parametrize(
    "command",
    [
        "race {}.onnx",
        "race model.safetensors --data {}.csv",
        "race --{}",
        "profile {}.py:model",
        "convert model.safetensors {}.safetensors",
        "compare {}.json other.json",
        "compare names.json names.json",
        "run {}.py",
        "report names.json -o names.json/{}.md",
    ],
)
def test_no_terminal_escape_is_printed(command, exit_status, capsys):
    name = "a\x1b[2J\x9b\u202eb"
    tt.MLP([2, 2]).save("model.safetensors")
    Path("names.json").write_text(json.dumps(suite({name: 1.0})))
    exit_status(*(word.format(name) for word in command.split()))
    printed = "".join(capsys.readouterr())
    assert r"a\x1b[2J\x9b\u202eb" in printed
    assert not {*"\x1b\x9b\u202e"} & {*printed}
