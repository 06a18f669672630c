"""The commands' help and usage errors, and the flags that commands share."""

import json
import re

import pytest
import typer

import tensortach as tt
from tensortach import bench
from tensortach.base.errors import InputError
from tensortach.cli import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_is_whole_sentences_within_80_columns(command, exit_status, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert exit_status(*command.split(), "-h") == exit_status(*command.split(), "--help") == 0
    text = capsys.readouterr().out
    assert max(map(len, text.splitlines())) <= 80
    assert not re.search(r"[a-z]\.\.\.|[<{]|\[default|Default: None", text)
    for parameter in COMMANDS[command].params if command else ():
        assert parameter.help.endswith(".")


def test_a_flag_takes_the_same_kind_of_value_in_every_command():
    kinds = {}
    for command in COMMANDS.values():
        for option in (each for each in command.params if each.param_type_name == "option"):
            for flag in option.opts:
                assert kinds.setdefault(flag, option.metavar) == option.metavar, flag


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [
        ("profile", "'MODEL'. See `tensortach profile -h`."),
        ("race --fast", "See `tensortach race -h`."),
        ("rase", "Did you mean 'race'? See `tensortach -h`."),
        ("bench", "give one model, as MODEL or with --model"),
        ("bench a.onnx --model b.onnx", "give one model, as MODEL or with --model"),
        ("race --batch-size 1,x", "--batch-size takes whole numbers, not 'x'"),
        ("gate . --base main --html page", "and 'page' does not"),
    ],
)
def test_bad_usage_gets_one_line_that_leads_on(arguments, ending, exit_status, capsys):
    assert exit_status(*arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(ending)


def test_race_takes_lists_as_sweep_does(exit_status, monkeypatch, tmp_path):
    (tmp_path / "a,b.py").touch()
    asked = {}

    def race(*arguments, **options):
        asked.update(options)
        raise InputError("enough")

    monkeypatch.setattr(bench, "race", race)
    flags = "--batch-size 1,8 --batch-sizes 64 --precision int8,float16"
    exit_status("race", *flags.split(), "--runtime", "numpy,torch", "--runtime", "a,b.py:load")
    assert asked["batch_sizes"] == [1, 8, 64]
    assert asked["precisions"] == ["int8", "float16"]
    assert asked["runtimes"] == ["numpy", "torch", "a,b.py:load"]


def test_bench_takes_the_other_commands_spellings(exit_status, tmp_path):
    tt.MLP([4, 3]).save("model.safetensors")
    flags = "--runtime numpy --warmup 2 --iterations 3 --save run.json"
    assert exit_status("bench", "model.safetensors", *flags.split()) == 0
    config = json.loads((tmp_path / "run.json").read_text())["config"]
    assert (config["warmup_iterations"], config["inference_provider"]["name"]) == (2, "numpy")


def test_a_sweep_of_a_deep_model_has_a_line_for_each_row(exit_status, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    model = "100x100x100x100x100x10"
    assert (
        exit_status("sweep", "--model-size", model, "--batch-size", "8", "--precision", "int8") == 0
    )
    _, _, row, saved = capsys.readouterr().out.splitlines()
    assert re.fullmatch(rf"{model} +8 +int8 +\S+ [mu]?s .*%", row)
    assert saved.startswith("Saved 1 row to ")
