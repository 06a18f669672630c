"""What a terminal shows: whole names, errors as percentages, and only measured energy."""

import json
from pathlib import Path

import pytest

from report_samples import printed
from tensortach.base.optional import install_hint
from tensortach.report.page import Row, Table
from tensortach.report.race import print_race
from tensortach.report.terminal import Terminal
from tensortach.results import units
from tensortach.results.measurement import new_measurement


@pytest.fixture
def race():
    return json.loads((Path(__file__).parents[1] / "result_files/race-v1.json").read_text())


def lines_of(record, width=80):
    return printed(print_race, record, width=width).splitlines()


@pytest.mark.parametrize(
    ("fraction", "text"),
    [(0, "0%"), (5.9e-7, "<0.001%"), (3.52e-4, "0.0352%"), (0.513, "51.3%"), (140.0, "14,000%")],
)
def test_an_error_is_a_percentage(fraction, text):
    assert units.error(fraction) == text


def test_a_skipped_runtime_takes_one_line(race):
    for precision in ("float32", "bfloat16", "int8"):
        row = new_measurement(f"openvino {precision}", "openvino", precision, 64)
        race["measurements"].append(row | {"status": "skipped", "reason": install_hint("openvino")})
    assert [line for line in lines_of(race) if "openvino" in line] == [
        f"Skipped: {install_hint('openvino')}"
    ]


def test_energy_is_shown_only_if_a_sensor_measured_it(race):
    assert "energy" not in " ".join(lines_of(race)).lower()
    for row in race["measurements"]:
        row["energy"] |= {"is_estimate": False, "source": "RAPL", "idle_watts": 2.0}
    text = " ".join(lines_of(race))
    assert all(part in text for part in ("energy", "686 uJ", "read from RAPL"))


@pytest.mark.parametrize("width", [40, 60, 80])
def test_no_name_or_figure_is_broken(race, width):
    lines = lines_of(race, width)
    assert max(map(len, lines)) <= width
    assert {*" ".join(lines).split()} - {*" ".join(lines_of(race, 500)).split()} <= {
        line for line in lines if line.startswith("─")
    }


def test_a_long_name_takes_a_line_of_its_own_and_wide_characters_align():
    name = "test_a_rather_long_name[with-its-case]"
    rows = [Row([name, "1.00 ms"]), Row(["模型", "10 ns"])]
    table = Table(("name", "median"), "lr", rows)
    assert printed(lambda: Terminal().table(table), width=40).splitlines()[2:] == [
        name,
        " " * 33 + "1.00 ms",
        "模型" + " " * 31 + "10 ns",
    ]
