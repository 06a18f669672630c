"""Every kind of file that `compare` reads, as its tool wrote it and as people save it."""

import copy
import cProfile
import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensortach as tt
from race_helpers import quick_race
from regression_helpers import suite, tight
from tensortach import bench
from tensortach.base.errors import InputError
from tensortach.report.comparison import to_markdown
from tensortach.results import storage
from tensortach.results.change_in_separate_runs import compare
from tensortach.results.readers import MAX_BYTES, read_run, run_in
from tensortach.results.timing import timings

FILES = Path(__file__).parents[1] / "result_files"
SWEEP = """\
seed,layer_sizes,precision_mode,batch_size,n_samples,train_time_per_epoch_s,\
inference_latency_per_sample_s,batch_throughput_samples_per_s,energy_source
42,16x32x4,float32,16,2048,0.000412,0.000000125,8000000.000,"estimate, 10 W"
42,16x32x4,int8,16,2048,1.250000,0.00000250,400000.000,"estimate, 10 W"
"""
SWEEP_TIMES = {
    "16x32x4 float32 b16 train": 0.000412,
    "16x32x4 float32 b16 infer": 1.25e-7,
    "16x32x4 int8 b16 train": 1.25,
    "16x32x4 int8 b16 infer": 2.5e-6,
}


@pytest.fixture
def read(tmp_path):
    def run(content):
        text = json.dumps(content) if isinstance(content, dict) else content
        (tmp_path / "file").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_run(tmp_path / "file")

    return run


def times(run):
    return {name: timing.time_s for name, timing in timings(run).items()}


def verdicts(base, new, threshold=0.05):
    return [row["verdict"] for row in compare(base, new, ("a", "b"), threshold)["benchmarks"]]


def loaded(name):
    return json.loads((FILES / name).read_text())


def scaled(value, factor, key=None):
    if isinstance(value, dict):
        return {k: scaled(v, factor, k) for k, v in value.items()}
    if isinstance(value, list):
        return [scaled(item, factor, key) for item in value]
    return value * factor if key in ("real_time", "median", "q1", "q3", "data") else value


def test_the_record_of_a_race_comes_back_as_it_was(read):
    record = quick_race(tt.MLP([4, 3]), None, (1, 2), ["tensortach"], ["int8"])
    run = read(storage.to_json(record))
    assert run == record
    assert {"tensortach int8, batch 1", "tensortach int8, batch 2"} <= times(run).keys()


def test_a_profile_of_operators(exit_status):
    tt.MLP([4, 3]).save("model.safetensors")
    assert exit_status("profile", "model.safetensors", "--save", "profile.json") == 0
    row = json.loads(Path("profile.json").read_text())["measurement"]
    assert list(times(read_run("profile.json")).values()) == [row["latency_s"]["median"]]
    assert exit_status("compare", "profile.json", "profile.json", "--strict") == 0


def test_the_profilers_json(read):
    profiler = tt.Profiler()
    for seconds in (0.1, 0.2, 0.6):
        profiler.record("step", seconds)
    assert times(read(profiler.to_json())) == {"step": pytest.approx(0.3)}


def test_a_suite_of_version_1():
    run = read_run(FILES / "suite-v1.json")
    assert times(run) == pytest.approx({"b.py::test_a": 0.012999675, "b.py::test_b[1]": None})
    assert timings(run)["b.py::test_a"].calibration_s == pytest.approx(1e-3)


def test_a_record_needs_only_names_and_samples(read):
    rows = [{"name": "x", "samples_s": [[1, 2, 3]], "later": 1}]
    run = read({"format": "tensortach.run", "version": 1, "measurements": rows})
    assert (times(run), verdicts(run, run)) == ({"x": 2}, ["same"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_json_as_windows_saves_it(read, encoding):
    text = json.dumps(suite({"\u00e9": 1.0}), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    assert times(read(text.encode(encoding))) == pytest.approx({"\u00e9": 1})


def test_a_pipe():
    output, entrance = os.pipe()
    os.write(entrance, SWEEP.encode())
    os.close(entrance)
    assert times(read_run(f"/dev/fd/{output}")) == pytest.approx(SWEEP_TIMES)
    os.close(output)


def test_benchmark_info(read, tmp_path):
    info = bench.save_benchmark_results(tt.MLP([4, 3]), None, 2, 5, 0, save_path=tmp_path / "info")
    median_s = info.benchmark.batch_times_median
    assert times(read_run(tmp_path / "info")) == {"inference": median_s}

    def at(seconds, has_batches=True):
        info.benchmark = bench.BenchmarkResult.from_results(tight(seconds), 2)
        info.benchmark.results *= has_batches
        return read(info.json())

    for has_batches in (True, False):
        base, new = at(0.010, has_batches), at(0.013, has_batches)
        assert verdicts(base, new, 0.1) + verdicts(base, new, 0.5) == ["slower", "same"]
    info.config.batch_size = 64
    assert verdicts(base, at(0.013)) == ["not comparable"]


def test_the_dicts_of_the_other_interfaces(read):
    result = bench.benchmark(tt.MLP([4, 3]), np.ones((1, 4), np.float32), num_runs=3)
    metrics = result["timing"]["batch_size_1"]["on_device_inference"]["metrics"]
    assert list(times(read(result)).values()) == [metrics["seconds_per_batch_mean"]]
    run = read({"OrtCpuBackend": (800.0, 1.25, 10.0, 0.1), "TorchCpu": None})
    assert times(run) == {"OrtCpuBackend": 0.01, "TorchCpu": None}
    assert run["measurements"][0]["batch_size"] == 8


@pytest.mark.parametrize(
    "name", ["pytest-samples", "pytest-summary", "google-repetitions", "google-aggregates"]
)
def test_other_tools_at_10_and_13_ms(exit_status, capsys, name):
    document = loaded(f"{name}.json")
    document["benchmarks"] = [row for row in document["benchmarks"] if row["name"] != "broken"]
    Path("a").write_text(json.dumps(document))
    Path("b").write_text(json.dumps(scaled(document, 1.3)))
    assert exit_status("compare", "a", "b", "--threshold", "10", "--json") == 1
    found = json.loads(capsys.readouterr().out)
    row = found["benchmarks"][0]
    assert (row["verdict"], row["low"], row["high"]) == ("slower", None, None)
    assert (row["base_s"], row["new_s"]) == pytest.approx((0.0101, 0.01313), rel=0.005)
    assert "give no interval" in found["notes"][0]
    assert exit_status("compare", "a", "b", "--threshold", "50", "--strict") == 0


@pytest.mark.parametrize("name", ["google-repetitions.json", "google-aggregates.json"])
def test_google_benchmarks_units_errors_and_fitted_curves(name):
    run = read_run(FILES / name)
    expected = {"sleep_10ms": 0.0101, "sleep_ms/1": 0.00108, "sleep_ms/2": 0.00209}
    found = {name.removesuffix("/iterations:3"): time for name, time in times(run).items()}
    assert found.pop("broken") is None
    assert found == pytest.approx(expected, rel=0.01)
    assert timings(run)["broken"][:2] == ("failed", "no such device")


def test_google_benchmarks_older_and_rarer_rows(read):
    rows = [
        {"name": "old_mean", "real_time": 20},
        {"name": "old_stddev", "real_time": 1},
        {"name": "old_cv", "real_time": float("nan")},
        {"name": "get_mean", "run_type": "iteration", "real_time": 2, "time_unit": "s"},
        {"name": "later", "skipped": True, "skip_message": "no GPU", "real_time": 0},
    ]
    run = read({"context": {}, "benchmarks": rows})
    assert times(run) == pytest.approx({"old": 2e-8, "get_mean": 2, "later": None})
    assert timings(run)["later"].status == "skipped"


@pytest.mark.parametrize(("iterations", "verdict"), [(70, "slower"), (1, "inconclusive")])
def test_a_long_mean_counts_for_more_than_one_call(read, iterations, verdict):
    rows = ({"name": "x", "real_time": time, "iterations": iterations} for time in (1e7, 1.3e7))
    assert verdicts(*(read({"benchmarks": [row]}) for row in rows), 0.1) == [verdict]


def test_other_tools_on_another_cpu(read):
    google, plugin = loaded("google-aggregates.json"), loaded("pytest-summary.json")
    bases = read(google), read(plugin)
    google["context"]["caches"][2]["size"] *= 2
    plugin["machine_info"]["cpu"]["brand_raw"] = "Another"
    assert verdicts(bases[0], read(google))[0] == "not comparable"
    assert verdicts(bases[1], read(plugin)) == ["not comparable"]


def test_the_csv_that_a_sweep_writes(tmp_path):
    path, (row,) = bench.run_benchmarks([4], ["int8"], [[4, 3]], None, tmp_path / "s.csv", 8, 1)
    expected = [row["train_time_per_epoch_s"], row["inference_latency_per_sample_s"]]
    assert list(times(read_run(path)).values()) == pytest.approx(expected, rel=0.006)


def resaved(delimiter=",", cell=lambda text: text, order=1, **options):
    rows = [[cell(text) for text in row][::order] for row in csv.reader(SWEEP.splitlines())]
    csv.writer(out := io.StringIO(), delimiter=delimiter, **options).writerows(rows)
    return out.getvalue()


GERMAN = resaved(";", lambda text: text.replace(".", ",").replace("8000000", "8.000.000"))
SAVED_SWEEPS = {
    "plain": SWEEP,
    "bom": resaved().encode("utf-8-sig"),
    "utf-16 with tabs": resaved("\t").encode("utf-16"),
    "semicolons and decimal commas": "sep=;\r\n" + GERMAN.replace("2048", "2.048"),
    "quoted decimal commas": resaved(",", lambda text: text.replace(".", ",")),
    "guarded by apostrophes": resaved(cell=lambda text: "'" + text, quoting=csv.QUOTE_ALL),
    "guarded by formulas": resaved(cell=lambda text: f'="{text}"'),
    "reordered": resaved(order=-1),
    "exponents": GERMAN.replace("0,000000125", "1,25E-07"),
    "rounded for display": SWEEP.replace("0.000000125", "0.0000001").replace("0.00000250", "0.00"),
    "titled and totalled": f"My sweep,,\n\n{SWEEP},,,\nTotal,,,,,1.250412\n",
    "with a remark beside it": SWEEP.replace("\n", ",\n", 2).replace('W"\n', 'W",check this\n'),
    "with another column": SWEEP.replace("seed,", "machine,").replace("42,", "host-1,"),
}


@pytest.mark.parametrize("form", SAVED_SWEEPS)
def test_a_sweep_after_a_spreadsheet_saved_it(read, form):
    run = read(SAVED_SWEEPS[form])
    assert times(run) == pytest.approx(SWEEP_TIMES, rel=1e-9, abs=0)
    assert verdicts(read(SWEEP), run) == ["same"] * 4


def test_a_sweeps_lone_figures_count_only_from_a_large_change(read):
    new = read(SWEEP.replace("0.000412", "0.000536").replace("0.00000250", "0.00000750"))
    assert verdicts(read(SWEEP), new) == ["inconclusive", "same", "same", "slower"]


def test_sweeps_on_other_hosts_or_other_data_are_not_comparable(read):
    here = SAVED_SWEEPS["with another column"]
    moved = here.replace("host-1", "host-2", 1)
    assert verdicts(read(here), read(moved)) == ["not comparable"] * 2 + ["same"] * 2
    assert set(verdicts(read(SWEEP), read(SWEEP.replace("2048", "64")))) == {"not comparable"}


def test_comparing_sweeps_takes_few_steps_a_row_however_many_rows(exit_status):
    """Calls are counted in place of time. Laying the table out with rich took 3,600 a row."""

    def calls(rows):
        header, row, _ = SWEEP.splitlines()
        lines = [header, *(row.replace("x32x", f"x{width}x") for width in range(rows))]
        Path("sweep.csv").write_text("\n".join(lines))
        with cProfile.Profile() as profile:
            assert exit_status("compare", "sweep.csv", "sweep.csv") == 0
        return sum(entry.callcount for entry in profile.getstats())

    _, few, some, many = map(calls, (1, 1000, 2000, 3000))
    assert many - some == pytest.approx(some - few, rel=0.05)
    assert (many - some) / 1000 < 800


def with_row(**fields):
    record = suite({"x": 1.0})
    record["measurements"][0] |= fields
    return record


BAD = [
    (b"", "it is empty"),
    (b"PK\3\4\0\0", "save a workbook as CSV"),
    ("a,b\n1,2\n", "its format is unknown"),
    ("[1, 2]", "its format is unknown"),
    ({"a": [1, 2, 3, 4]}, "its format is unknown"),
    (json.dumps(with_row())[:-20], "it is cut off"),
    ('{"a":' * 100_000, "nested far deeper"),
    (suite({"x": 1}) | {"version": 2}, "it has version 2, and this tensortach knows up to 1"),
    ({"format": "tensortach.profile", "version": 9}, "it has version 9"),
    ({"framework": "", "config": {}, "benchmark": {}, "format_version": 2}, "it has version 2"),
    ({"context": {"json_schema_version": 2}, "benchmarks": []}, "it has version 2"),
    (suite({}), "it holds no benchmark"),
    (with_row(samples_s=[[1, float("nan")]]), r"measurements\[0\].samples_s\[0\]\[1\] is nan"),
    (with_row(samples_s=[[-1]]), "is -1: it must be a number from 0 to"),
    (with_row(samples_s=[1]), "is 1: it must be a valid list"),
    (with_row(samples_s=[]), "is marked ok, but has no samples_s"),
    (with_row(status="fine"), "'ok', 'skipped' or 'failed'"),
    ({"benchmarks": [{"name": "x", "real_time": 1, "time_unit": "h"}]}, "'ns', 'us', 'ms' or 's'"),
    (SWEEP.replace("0.000412", "#DIV/0!"), "line 2 has '#DIV/0!' for train_time_per_epoch_s"),
    (SWEEP.replace("0.000412", "0.00"), "line 2 has '0.00' for train_time_per_epoch_s"),
    (SWEEP.replace("0.000412", "0,000412"), "line 2 has 10 values, the header 9"),
    (SWEEP[: SWEEP.index("0.00000250")], "line 3 has nothing for inference_latency"),
    (SWEEP.replace("precision_mode", "mode"), "no column precision_mode"),
    (SWEEP.splitlines()[0], "it holds no benchmark"),
    (
        "layer_sizes;precision_mode;batch_size;train_time_per_epoch_s\n4x2;int8;1;1,250\n",
        "could have a decimal mark or a thousands separator",
    ),
]


@pytest.mark.parametrize(("content", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(InputError, match=f"^cannot read .*file: .*{cause}.*$"):
        read(content)


def test_a_huge_or_endless_file_is_refused_unread(tmp_path):
    (path := tmp_path / "huge.json").write_text("{" + " " * 2**16)
    os.truncate(path, MAX_BYTES + 1)
    with pytest.raises(InputError, match="larger than 1 GiB"):
        read_run(path)
    with pytest.raises(InputError, match="its format is unknown"):
        read_run("/dev/zero")


def places(value):
    keys = value if isinstance(value, dict) else range(len(value[:2]))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


ODD_VALUES = [None, True, -1, 0, 1e-320, 1e30, 10**400, float("inf"), "", "x", [], [[]], {}]


@settings(max_examples=150)
@given(st.sampled_from(sorted(path.name for path in FILES.glob("*.json"))), st.data())
def test_any_one_wrong_value_is_read_or_refused(name, data):
    document = copy.deepcopy(whole := loaded(name))
    spots = list(places(document))
    holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    holder[key] = data.draw(st.sampled_from(ODD_VALUES))
    try:
        run = run_in(document, name)
    except InputError:
        return
    comparison = compare(run_in(whole, name), run, ("a", "b"), 0.05)
    assert json.loads(storage.to_json(comparison)) == comparison
    assert to_markdown(comparison).count("\n|") == 2 + len(comparison["benchmarks"])
