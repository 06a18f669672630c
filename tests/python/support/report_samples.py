"""A file of each kind that a report shows, with made-up figures."""

import io
import json
import os
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np

import tensortach as tt
from regression_helpers import MACHINE, suite
from tensortach.report.pictures.histogram import bucketed
from tensortach.results import storage
from tensortach.results.change_in_separate_runs import compare
from tensortach.results.measurement import add_timings, new_measurement, speedup_over
from tensortach.results.what_to_ship import decide

HOSTILE = "<script>x</script><img src=x> [red]*a*|`b` $\\frac{$ [l](//e) \x1b[2J 模型 {{7*7}}"
MODEL = {
    "name": "digits.onnx",
    "random_weights": False,
    "inputs": [{"name": "x", "dtype": "float32", "row_shape": [64]}],
    "data": "digits.csv",
}
# Seconds a call and a row, and the error.
ENTRANTS = {
    ("onnxruntime", "float32"): (20e-6, 2e-6, 0),
    ("onnxruntime", "int8"): (25e-6, 0.5e-6, 0.08),
    ("tensortach", "float32"): (4e-6, 1.5e-6, 2e-7),
    ("tensortach", "int8"): (1e-6, 1e-6, 0.004),
    ("torch", "float32"): (60e-6, 3e-6, 1e-7),
}


def race_record(tag="", sizes=(1, 64), samples=30):
    random, rows, verdicts = np.random.default_rng(0), [], []
    for size in sizes:
        batch = []
        for (runtime, precision), (call_s, row_s, error) in ENTRANTS.items():
            row = new_measurement(f"{runtime} {precision}{tag}", runtime, precision, size)
            noise = random.lognormal(0, 0.1, (4, 1, samples))
            add_timings(row, ((call_s + size * row_s) * noise / np.median(noise)).tolist())
            row["error"] = {"relative": error, "top1_agreement": 1.0, "rows": 100}
            row["threads"], row["memory"]["peak_bytes"] = 1, round(call_s * 1e11)
            batch.append(row)
            row["speedup"] = speedup_over(row, batch[0])
        batch.append(new_measurement(f"openvino float32{tag}", "openvino", "float32", size))
        batch[-1] |= {"status": "failed", "reason": f"it crashed{tag}"}
        verdicts.append(decide(size, batch, batch[0]))
        rows += batch
    record = suite({}) | {"measurements": rows, "verdicts": verdicts, "notes": [f"A note{tag}."]}
    del record["suite"]
    return record | {"model": MODEL | {"name": f"digits.onnx{tag}"}}


def operators_profile(tag="", peak=100e9):
    """The first layer takes 75% of the time, at 50 GFLOP/s."""
    parts = {f"layer 0{tag}": 30e-6, "layer 1": 10e-6}
    operator = {"name": "MatMul", "count": 2, "seconds": 40e-6, "share": 1, "flops": 1_600_000}
    operator |= {"flops_per_s": 40e9, "parts": parts}
    operator["part_flops"] = dict(zip(parts, (1_500_000, 100_000), strict=True))
    record = race_record(tag, (1,))
    return {key: record[key] for key in ("created", "machine", "git", "model", "notes")} | {
        "format": "tensortach.operators",
        "version": 1,
        "measurement": record["measurements"][2],
        "operators": [operator],
        "operators_s": 40e-6,
        "call_overhead_s": 1e-7,
        "peak_flops_per_s": peak,
    }


def regions_profile(tag=""):
    """A request of 10 ms, of which the kernel takes 6, at 10 GFLOP/s."""
    profiler = tt.Profiler()
    for name, seconds in (("request", 0.01), (f"kernel{tag}", 0.006), ("parse", 0.001)):
        profiler.record(name, seconds)
    document = json.loads(profiler.to_json())
    for row in document["tree"][1:]:
        row["depth"] = 1
    document["tree"][1]["flops"] = 60_000_000
    return document


def memory_report(tag=""):
    steps = (("load", 40, 55), (f"train{tag}", 90, 200), ("free", -2, 200))
    points = [{"name": n, "current_bytes": c << 20, "peak_bytes": p << 20} for n, c, p in steps]
    whole = {"current_bytes": -2 << 20, "peak_bytes": 200 << 20}
    parts = {"parts": {"resident": whole}, "resident_is_sampled": False}
    parts |= {"format": "tensortach.memory", "version": 1}
    return whole | parts | {"checkpoints": points}


def suites(tag=""):
    """Parsing is 30% slower in the third, where sorting is twice as fast."""
    return [
        suite(
            {f"b.py::test_parse{tag}": parse, "b.py::test_sort": sort, "b.py::test_io": 4e-5},
            sha=f"{number}abcdef" * 5,
        )
        for number, (parse, sort) in enumerate([(0.01, 0.4), (0.0101, 0.4), (0.01313, 0.2)])
    ]


def history_document(tag=""):
    runs, points = suites(tag), []
    for before, run in zip([runs[0], *runs], runs, strict=False):
        results = [
            change | {"status": "ok", "time_s": change["new_s"], "against": before["git"]["sha"]}
            for change in compare(before, run, ("", ""), 0.05)["benchmarks"]
        ]
        point = {"sha": run["git"]["sha"], "dirty": False, "subject": f"Tidy up{tag}", "runs": 1}
        points.append(point | {"created": run["created"], "benchmarks": results})
    trend = {"project": f"shop{tag}", "machine": MACHINE["cpu"], "runs": 3, "commits": points}
    return {"format": "tensortach.history", "version": 1, "threshold": 0.05, "trends": [trend]}


def sweep_text(tag=""):
    lines = [
        "layer_sizes,precision_mode,batch_size,n_samples,train_time_per_epoch_s,"
        "inference_latency_per_sample_s,peak_memory_mb,final_train_accuracy,machine"
    ]
    for width in (32, 64):
        for precision, row_s in (("float32", 2e-8), ("int8", 1e-8)):
            for size in (16, 32, 128):
                times = f"{width / size * 1e-3},{width * row_s}"
                lines.append(
                    f"16x{width}x4,{precision},{size},256,{times},1.5,0.25,node{width}{tag}"
                )
    return "\n".join(lines) + "\n"


def documents(tag=""):
    """By the file's name."""
    runs = suites(tag)
    return {
        "race.json": race_record(tag),
        "operators.json": operators_profile(tag),
        "regions.json": regions_profile(tag),
        "program.json": program_profile(tag),
        "memory.json": memory_report(tag),
        "suite.json": runs[0],
        "comparison.json": compare(runs[1], runs[2], (f"main{tag}", "new.json"), 0.05),
        "history.json": history_document(tag),
        "sweep.csv": sweep_text(tag),
    }


def write(name, document):
    text = document if isinstance(document, str) else storage.to_json(document)
    Path(name).write_text(text, encoding="utf-8")
    return str(name)


def program_profile(tag=""):
    """The stored sample of a training run, with `tag` after the name of its costliest function."""
    text = (Path(__file__).parents[1] / "result_files/program-v1.json").read_text()
    for name in ("blur", "step", "batch 2"):
        text = text.replace(f'"{name}"', json.dumps(name + tag))
    return json.loads(text)


def stalled_service(requests):
    """A region profile with four events for each request of 4 us. One request stalls for 20 ms."""
    stall = 2 * requests // 3
    lengths = np.tile([4000, 1000, 2500, 2000], (requests, 1))
    lengths[:, 0] += np.random.default_rng(0).integers(0, 400, requests)
    lengths[stall] += [20_000_000, 0, 20_000_000, 20_000_000]
    starts = (np.cumsum(lengths[:, 0] + 500) - lengths[:, 0])[:, None] + [0, 100, 1200, 1300]
    names, depths = ["request", "parse", "fetch", "query"], [0, 1, 1, 2]
    spans = np.stack(np.broadcast_arrays(np.arange(4), depths, starts, lengths), -1).reshape(-1, 4)
    track = {"process": "serve.py", "process_id": 7, "name": "MainThread", "is_sampled": False}
    track |= {"spans": spans.tolist(), "tags": [[4 * at, f"id {at}"] for at in range(requests)]}
    tree, events = [], []
    for name, depth, own, start in zip(names, depths, lengths.T, starts[stall], strict=True):
        times = {"total_s": own.sum() / 1e9, "min_s": own.min() / 1e9, "max_s": own.max() / 1e9}
        counts = {"calls": requests, "flops": 0, "bytes": 0, "depth": depth}
        histogram = sorted(bucketed(own / 1e9).items())
        tree.append({"name": name, **times, **counts, "histogram": histogram})
        event = {"name": name, "depth": depth, "start_s": (start - starts[stall, 0]) / 1e9}
        events.append(
            event | {"seconds": own[stall] / 1e9, "tag": None if depth else f"id {stall}"}
        )
    return json.loads(tt.Profiler().to_json()) | {
        "tree": tree,
        "slowest": [{"events": events, "dropped_events": 0}],
        "timeline": {"names": names, "tracks": [track], "dropped_events": 0},
    }


def printed(show, *arguments, width=80, **options):
    """Return what `show` prints on a terminal of this width."""
    with mock.patch.dict(os.environ, COLUMNS=str(width)), redirect_stdout(io.StringIO()) as out:
        show(*arguments, **options)
    return out.getvalue()
