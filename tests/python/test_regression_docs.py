"""The manual's commands for `run`, `compare` and `gate` work as they are written."""

import re
import shlex
from pathlib import Path

import pytest

from regression_helpers import git
from suite_helpers import Workbench, commit_files

ROOT = Path(__file__).parents[2]


@pytest.fixture
def cli(exit_status, capfd, monkeypatch, tmp_path_factory):
    return Workbench(exit_status, capfd, monkeypatch, tmp_path_factory.mktemp("site"))


def blocks(page, language):
    return "".join(re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text()))


def commands(text):
    return list(map(shlex.split, re.findall(r"tensortach ([^>\n]+)", text)))


def test_the_regressions_page(cli):
    commit_files({"benchmarks/bench_sort.py": blocks("regressions.md", "python")})
    git("branch", "-M", "main")
    commit_files({"README": ""})
    run, gate = commands(blocks("regressions.md", "sh"))
    (in_ci,) = commands(blocks("regressions.md", "yaml"))
    for command, summary in ((run, "4 timed."), (gate, "4 same."), (in_ci, "4 same.**")):
        status, text = cli.text(*command)
        assert (status, summary in text) == (0, True), text


def test_the_tutorial_times_our_own_tensor_tests(cli, monkeypatch, tmp_path):
    """On the real clock. The second run is the first again, to spare an import of PyTorch."""
    cli.customize("")
    monkeypatch.chdir(ROOT)
    text = blocks("tutorial.md", "sh").replace("results/", f"{tmp_path}/results/")
    first, second, compare = commands(text)
    assert first[:-1] == second[:-1]
    status, rows = cli.rows(*first)
    assert {(row["reason"], *map(len, row["samples_s"])) for row in rows.values()} == {(None, 10)}
    assert (status, len(rows) > 50) == (0, True)
    Path(second[-1]).write_bytes(Path(first[-1]).read_bytes())
    status, changes = cli.rows(*compare)
    assert (status, changes.keys()) == (0, rows.keys())
