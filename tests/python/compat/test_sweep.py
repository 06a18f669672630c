"""The sweep, as a program written for it uses it."""

import csv
import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import tensortach as tt
from tensortach import bench
from tensortach.compat.sweep import case as sweep_case
from tensortach.results import sweep_csv

COLUMNS = (
    "seed,layer_sizes,precision_mode,batch_size,epochs,n_samples,train_time_per_epoch_s,"
    "inference_latency_per_sample_s,batch_throughput_samples_per_s,peak_memory_mb,"
    "cpu_utilization_percent,final_train_accuracy,energy_per_epoch_j,energy_source"
)
SMALL = {"batch_sizes": [8], "precision_modes": ["float32"], "model_sizes": [[4, 8, 3]]}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(path="benchmarks/benchmark_results.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_a_sweep_with_profiles(tmp_path):
    path, rows = bench.run_benchmarks(
        [16, 32], ["float16", "int8"], [[8, 4], [8, 16, 8, 4]], None, "my.csv", 64, 3, 7, True
    )
    assert path == tmp_path / "benchmarks" / "my.csv"
    assert path.read_text().splitlines()[0] == f"{COLUMNS},profiling_report"
    order = [(row["layer_sizes"], row["batch_size"], row["precision_mode"]) for row in rows]
    assert order == list(product(["8x4", "8x16x8x4"], [16, 32], ["float16", "int8"]))
    assert len({row["profiling_report"] for row in rows}) == 8
    for row, line in zip(rows, saved(path), strict=True):
        assert {key: type(value)(line[key]) for key, value in row.items()} == row
        assert all(value > 0 for value in row.values() if isinstance(value, float))
        latency, rate = row["inference_latency_per_sample_s"], row["batch_throughput_samples_per_s"]
        assert latency * rate == pytest.approx(1, abs=0.006)
        regions = json.loads(Path(row["profiling_report"]).read_text())["profiler"]
        assert {"train", "inference"} <= {region["name"] for region in regions}


def test_a_rows_accuracy_is_that_of_the_trained_model_at_its_precision():
    row = bench.benchmark_one_setup([6, 9, 3], ["tanh", "softmax"], "int8", 4, 2000, 2, seed=3)
    x, y = bench.make_synthetic_data(2000, 6, 3, seed=3)
    model = tt.NeuralNetwork([6, 9, 3], ["tanh", "softmax"], seed=3)
    history, seconds = bench.measure_training_time_per_epoch(model, x, y, 2, batch_size=4, seed=3)
    assert (len(history["loss"]), seconds > 0) == (2, True)
    assert row["final_train_accuracy"] == np.mean(model.predict(x, "int8") == y)
    assert ",".join(row) == COLUMNS


def test_synthetic_data():
    x, y = bench.make_synthetic_data(5, 3, 4)
    generator = np.random.default_rng(42)
    np.testing.assert_array_equal(x, generator.normal(size=(5, 3)).astype("f4"), strict=True)
    np.testing.assert_array_equal(y, generator.integers(0, 4, 5, dtype=np.int32), strict=True)


def test_latency_is_a_mean_pass_over_the_rows(monkeypatch):
    def clocked(function, arguments, count):
        assert (arguments[1], count) == ("int8", 2)
        return [1.0, 3.0]

    monkeypatch.setattr(sweep_case, "time_calls", clocked)
    given = tt.MLP([3, 2]), np.ones((8, 3)), "int8", 2
    assert bench.measure_inference_latency_per_sample(*given) == 0.25
    assert bench.measure_batch_throughput(*given) == 4
    with pytest.raises(ValueError, match=r"X has shape \(2, 6\)"):
        bench.measure_batch_throughput(given[0], np.ones((2, 6)))
    with pytest.raises(ValueError, match="runs must be"):
        bench.measure_batch_throughput(*given[:2], runs=0)


def test_small_figures_keep_three_digits():
    assert sweep_csv.cell("train_time_per_epoch_s", 0.125) == "0.125000"
    assert sweep_csv.cell("inference_latency_per_sample_s", 2.3456e-9) == "0.00000000235"


@pytest.mark.parametrize(
    "bad",
    [
        {"precision_modes": ["float32", "int4"]},
        {"batch_sizes": []},
        {"batch_sizes": [8, 0]},
        {"model_sizes": [[4, 3], [4]]},
        {"model_sizes": [4, 3]},
        {"activations": ["relu"]},
        {"epochs": 0},
        {"n_samples": 0},
    ],
    ids=str,
)
def test_bad_input_is_named_and_keeps_the_earlier_file(bad, tmp_path):
    (earlier := tmp_path / "earlier.csv").write_text("kept")
    with pytest.raises(ValueError, match=next(iter(bad))):
        bench.run_benchmarks(**SMALL | bad, output_csv=earlier)
    assert earlier.read_text() == "kept"


def test_a_failed_row_or_ctrl_c_loses_no_other(monkeypatch):
    measure, troubles = sweep_case.Case.measure, {2: MemoryError("full"), 4: KeyboardInterrupt()}

    def troubled(case, report):
        if case.batch_size in troubles:
            raise troubles[case.batch_size]
        return measure(case, report)

    monkeypatch.setattr(sweep_case.Case, "measure", troubled)
    with pytest.warns(RuntimeWarning, match="4x8x3_batch2_float32 failed: full"):
        bench.run_benchmarks(**SMALL | {"batch_sizes": [1, 2, 3]})
    assert [row["batch_size"] for row in saved()] == ["1", "3"]
    with pytest.raises(KeyboardInterrupt):
        bench.run_benchmarks(**SMALL | {"batch_sizes": [5, 4, 3]})
    assert [row["batch_size"] for row in saved()] == ["5"]


def test_the_command(exit_status, capsys):
    assert exit_status("sweep", "--seed", "123", "--output-csv", "custom.csv") == 0
    rows = saved("benchmarks/custom.csv")
    assert len(rows) == 12
    assert {(r["seed"], r["n_samples"], r["epochs"]) for r in rows} == {("123", "256", "1")}
    assert "sweep: 12/12" in capsys.readouterr().err
    flags = "--model-size", "4x3", "--batch-sizes", "2,4", "--precision", "int8"
    assert exit_status("sweep", *flags) == 0
    assert [(r["layer_sizes"], r["batch_size"]) for r in saved()] == [("4x3", "2"), ("4x3", "4")]
    assert exit_status("sweep", "--model-size", "4xy") == 2
    assert "--model-size" in capsys.readouterr().err
    assert exit_status("sweep", "--model-size", "784,64,10") == 2
    assert "as in 784x64x10" in capsys.readouterr().err


def test_a_missing_model_or_file_name_is_named():
    with pytest.raises(ValueError, match="model must be"):
        bench.measure_training_time_per_epoch(None, np.ones((2, 4)), [0, 1])
    with pytest.raises(ValueError, match="output_csv"):
        bench.run_benchmarks(**SMALL, output_csv=None)
