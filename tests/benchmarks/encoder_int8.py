"""MiniLM at int8 beside ONNX Runtime's int8: accuracy, file size, load time and peak memory.

    python tests/benchmarks/encoder_int8.py

The cosine is that of each sentence's pooled vector with ONNX Runtime's at float32; sentences run
one at a time. Each file is then loaded in new processes, on one thread, and called once on 128
tokens. The time is the fastest of those, and the memory is the peak beyond what the imports took.
The exit status is 1 if our mean cosine misses its target.
"""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import encoder_models
import tensortach as tt
from tensortach.base.arrays import Array
from tensortach.base.optional import require
from tensortach.graph.pooling import pooled
from tensortach.onnx_io import hub
from tensortach.onnx_io.torch_export import silenced

SENTENCES, LOADS, TARGET = 200, 3, 0.995
LINE = "{:<36} {:>11} {:>8} {:>8} {:>14} {:>12}"

Feed = dict[str, Array]


def load(path: Path) -> Callable[[Feed], list[Array]]:
    if path.suffix != ".onnx":
        tt.set_num_threads(1)
        return partial(tt.Graph.load(path).run, precision="int8")
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return partial(runtime.InferenceSession(path, options).run, None)


def first_call(path: Path, feed: Feed) -> tuple[float, int]:
    """The seconds and the peak bytes of loading and one call. Linux only."""
    require("onnxruntime")
    tt.Graph  # noqa: B018  The import is lazy.
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    load(path)(feed)
    seconds = time.perf_counter() - start
    # getrusage would count the parent's peak, which a new process inherits.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return seconds, int(peak) * 1024 - before


def vectors(path: Path, feeds: list[Feed]) -> Array:
    run = load(path)
    return np.concatenate([pooled(run(feed)[0], feed, "mean") for feed in feeds])


def int8_files(source: Path, folder: Path) -> dict[str, Path]:
    """Ours comes first."""
    files = {"tensortach": folder / "int8.safetensors"}
    tt.Graph.from_model(source).save(files["tensortach"], "int8")
    for name, per_channel in (("per tensor", False), ("per channel", True)):
        files[f"onnxruntime, {name}"] = target = folder / f"{name}.onnx"
        with silenced():
            quantize = require("onnxruntime.quantization").quantize_dynamic
            quantize(require("onnx").load(source), target, per_channel=per_channel)
    published = hub.download(f"{encoder_models.MINILM}/onnx/model_quantized.onnx")
    return files | {"onnxruntime, the hub's quantized file": published}


def main() -> int:
    source, means = hub.download(encoder_models.MINILM), []
    feeds = [encoder_models.tokenized([text]) for text in encoder_models.sentences(SENTENCES)]
    expected, long_text = vectors(source, feeds), encoder_models.one_text(128)
    print(LINE.format("", "mean cosine", "lowest", "file", "load and call", "peak memory"))
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        for name, path in int8_files(source, Path(folder)).items():
            cosines, loads = (vectors(path, feeds) * expected).sum(axis=1), []
            for _ in range(LOADS):
                with ProcessPoolExecutor(1, spawn) as process:
                    loads.append(process.submit(first_call, path, long_text).result())
            seconds, peak = min(loads)
            means.append(cosines.mean())
            sizes = [f"{count / 1e6:.1f} MB" for count in (path.stat().st_size, peak)]
            accuracy = f"{means[-1]:.4f}", f"{cosines.min():.4f}"
            print(LINE.format(name, *accuracy, sizes[0], f"{1e3 * seconds:.0f} ms", sizes[1]))
    return 0 if means[0] >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
