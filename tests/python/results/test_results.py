"""Statistics, the verdict and their words."""

import math

import numpy as np
import pytest
from scipy import stats

from report_samples import printed
from tensortach.measure.machine import describe_machine
from tensortach.report.race import print_race, work_of
from tensortach.results import statistics, units
from tensortach.results.measurement import add_timings, blocks_of, new_measurement, speedup_over
from tensortach.results.what_to_ship import decide, misses_budget


def row(name, per_process_s, relative=0.0, top1=1.0):
    runtime, precision = name.split()
    result = new_measurement(name, runtime, precision, batch_size=1)
    add_timings(result, [[[seconds] * 3] * 2 for seconds in per_process_s])
    result["error"] = {"relative": relative, "top1_agreement": top1, "rows": 100}
    result["threads"] = 1
    return result


REFERENCE = row("onnxruntime float32", [10e-6, 10e-6, 10e-6])


@pytest.mark.parametrize("degrees", [1, 2, 5, 23, 200])
@pytest.mark.parametrize("confidence", [0.95, 0.983])
def test_t_critical_matches_scipy(confidence, degrees):
    expected = stats.t.ppf((1 + confidence) / 2, degrees)
    assert statistics.t_critical(confidence, degrees) == pytest.approx(expected, rel=1e-5)


def test_the_interval_is_across_processes_however_many_calls_each_made():
    ours, theirs = [[[1.0] * 1000]] * 3, [[[seconds] * 1000] for seconds in (2.0, 4.0, 8.0)]
    factor = math.exp(4.302653 * math.log(2) / math.sqrt(3))
    expected = {"ratio": 4, "low": 4 / factor, "high": 4 * factor}
    assert statistics.speedup(ours, theirs) == pytest.approx(expected, rel=1e-5)


def test_with_an_idle_gap_the_verdict_is_on_the_times_after_idling():
    hot, steady = row("tensortach float32", [2e-6] * 3), row("onnxruntime float32", [6e-6] * 3)
    for result, seconds in ((hot, 70e-6), (steady, 35e-6)):
        samples = [seconds] * 5
        result["idle"] = {
            "gap_s": 1e-3,
            "samples_s": samples,
            "latency_s": statistics.latency(samples),
        }
    assert decide(1, [hot, steady], steady)["summary"] == (
        "At batch 1, ship onnxruntime float32: 35.0 us a call after idling for 1.00 ms "
        "(6.00 us back to back), 2.00x as fast as tensortach float32."
    )


def test_one_disturbed_round_does_not_move_the_ratio_and_one_process_gives_no_interval():
    result = statistics.speedup([[[1.0], [50.0], [1.0]]], [[[2.0], [2.0], [2.0]]])
    assert result == {"ratio": pytest.approx(2), "low": None, "high": None}


def test_the_interval_covers_the_truth_as_often_as_it_says():
    luck = np.exp(np.random.default_rng(0).normal(0, 0.1, (1000, 2, 4, 1, 1)))
    ties = [statistics.is_tie(statistics.speedup(*pair)) for pair in luck.tolist()]
    assert 0.93 < np.mean(ties) < 0.97


def test_blocks_survive_the_record():
    blocks = [[[1.0, 2.0], [3.0]], [[4.0], [5.0, 6.0, 7.0]]]
    measurement = new_measurement("row", "runtime", "float32", 1)
    add_timings(measurement, blocks)
    assert blocks_of(measurement) == blocks


def test_output_error_and_agreement():
    reference = np.array([[3.0, 4.0], [0.0, 0.0]])
    assert statistics.relative_error(reference + np.eye(2) * [1, 0], reference) == 0.2
    assert statistics.relative_error(reference, reference * 0) == 1
    assert statistics.top1(np.array([[0, 9], [9, 0]])).tolist() == [1, 0]
    assert statistics.top1(np.array([[0.9], [0.4]])).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("relative", "top1", "winner"),
    [(0.05, 0.99, "int8"), (0.04, None, "int8"), (0.051, 1, "float32"), (0.01, 0.989, "float32")],
)
def test_only_an_accurate_row_is_recommended(relative, top1, winner):
    rows = [row("ours int8", [1e-6] * 3, relative, top1), row("ours float32", [2e-6] * 3)]
    verdict = decide(1, [*rows, REFERENCE], REFERENCE)
    assert verdict["recommended"] == f"ours {winner}"
    assert list(verdict["rejected"]) == ([] if winner == "int8" else ["ours int8"])
    assert verdict["summary"].endswith("as fast as onnxruntime float32.")


def test_a_tie_is_called_a_tie_and_goes_to_the_more_accurate_row():
    noisy = row("ours int8", [8e-6, 11e-6, 9e-6], relative=0.01)
    verdict = decide(1, [noisy, REFERENCE], REFERENCE)
    assert (verdict["recommended"], verdict["tied_with"]) == (REFERENCE["name"], ["ours int8"])
    assert "tied with ours int8" in verdict["summary"]
    assert "as fast as" not in verdict["summary"]


def test_the_least_median_is_no_tie_if_it_loses_round_by_round():
    steady, lucky = row("ours int8", [1], relative=0.01), row("ours float32", [1])
    add_timings(steady, [[[9e-6], [18e-6]]] * 3)
    add_timings(lucky, [[[10e-6] * 9, [20e-6]]] * 3)
    verdict = decide(1, [steady, lucky], lucky)
    assert (verdict["recommended"], verdict["tied_with"]) == ("ours int8", [])


def test_no_accurate_row_means_no_recommendation():
    verdict = decide(1, [row("ours int8", [1e-6] * 3, relative=0.5)], None)
    assert verdict["recommended"] is None
    assert "nothing to recommend" in verdict["summary"]


def test_units():
    seconds = (2.5e-7, 9.997e-7, 1.234e-5, 0.1, 1234)
    assert [units.duration(s) for s in seconds] == [
        "250 ns",
        "1.00 us",
        "12.3 us",
        "100 ms",
        "1230 s",
    ]
    assert [units.rate(r) for r in (0.5, 999.7, 4.2e6)] == ["0.500", "1.00k", "4.20M"]
    assert [units.share(s) for s in (0.9899, 0.99, 0.9999, 1)] == [
        "98.9%",
        "99.0%",
        "99.9%",
        "100%",
    ]


def test_the_table_fits_80_columns_and_prints_names_as_they_are():
    ours = row("tensortach float16", [1e-8, 1.1e-8, 0.9e-8], relative=1.2e-4, top1=0.995)
    ours["speedup"] = speedup_over(ours, REFERENCE)
    skipped = new_measurement("openvino float32", "openvino", "float32", 1)
    skipped["status"], skipped["reason"] = "skipped", 'run pip install ".[openvino]"'
    rows = [skipped, REFERENCE, ours]
    record = {
        "model": {"name": "[/red]:smile:.onnx", "random_weights": True, "inputs": []},
        "machine": describe_machine([0]),
        "measurements": rows,
        "verdicts": [decide(1, rows, REFERENCE)],
        "notes": ["rows of [bold].npy"],
    }
    text = printed(print_race, record)
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert lines[0] == "Model: [/red]:smile:.onnx, with random weights"
    assert "tensortach float16 10 ns 11 ns 100M 1000x (782-1290) 0.012% 99.5%" in lines
    assert 'openvino: skipped: run pip install ".[openvino]"' in lines
    assert "rows of [bold].npy" in lines
    assert " ".join(lines).endswith(record["verdicts"][0]["summary"])


@pytest.mark.parametrize(
    ("max_latency_s", "max_error", "winner"),
    [(None, 0.001, "ours float32"), (1.5e-6, None, "ours int8"), (1.5e-6, 0.001, None)],
)
def test_a_budget_decides_the_recommendation(max_latency_s, max_error, winner):
    rows = [row("ours int8", [1e-6] * 3, 0.02), row("ours float32", [2e-6] * 3), REFERENCE]
    verdict = decide(1, rows, REFERENCE, {"max_latency_s": max_latency_s, "max_error": max_error})
    assert (verdict["recommended"], misses_budget(verdict)) == (winner, winner is None)


def test_a_tie_is_called_at_each_batch_size_and_a_skip_is_explained_once():
    twin = row("openvino float32", [9e-6, 10e-6, 11e-6])
    twin["speedup"] = speedup_over(twin, REFERENCE)
    skipped = new_measurement("tensortach int8", "tensortach", "int8", 1)
    skipped["status"], skipped["reason"] = "skipped", "not an MLP"
    rows = [REFERENCE, twin, skipped]
    record = {
        "model": {"name": "m.onnx", "random_weights": False, "inputs": []},
        "machine": describe_machine([0]),
        "measurements": [{**row, "batch_size": size} for size in (1, 8) for row in rows],
        "verdicts": [decide(size, rows, REFERENCE) for size in (1, 8)],
        "notes": [],
    }
    text = printed(print_race, record)
    assert text.count("openvino float32: tied with the reference") == 2
    assert text.count("not an MLP") == 1


def test_a_gpu_races_many_columns_go_into_two_tables_with_whole_figures():
    ours, latency = row("onnxruntime float16", [1e-5] * 3), {"median": 1.25e-3}
    ours["startup_s"] = {"load": 1.25e-3, "first_call": 1.25e-3}
    ours["idle"] = {"gap_s": 0.05, "latency_s": latency}
    ours["stages_s"] = dict.fromkeys(("to_gpu", "compute", "to_cpu"), latency)
    ours["memory"] |= {"peak_bytes": 10**7, "gpu_peak_bytes": 10**9}
    ours["cpu_percent"], ours["accuracy"], ours["unmeasured"]["energy"] = 99, 0.5, "no sensor"
    record = {
        "model": {"name": "m.onnx", "random_weights": False, "inputs": []},
        "machine": describe_machine([0]),
        "measurements": [ours],
        "verdicts": [decide(1, [ours], ours)],
        "notes": [],
    }
    text = printed(print_race, record)
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "onnxruntime float16" + " 1.25 ms" * 6 + " 9.54 MiB" in lines
    assert "onnxruntime float16 954 MiB 99% 50.0%" in lines


def test_work_that_has_no_formula_is_not_called_zero():
    cost = {"params": 0, "macs": 0, "flops": 0, "uncounted": ["TreeEnsemble"]}
    assert work_of({"cost": cost}) == ["Work: unknown, with no formula for TreeEnsemble."]
