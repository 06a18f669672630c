"""Pickles that name the modules of version 0.1.0's `tensortach.bench` still load."""

import subprocess
import sys

from model_files import FIXTURES

# The file was written by version 0.1.0. A fresh process has imported nothing that could help.
CODE = """
import pickle, sys
with open(sys.argv[1], "rb") as stream:
    stored = pickle.load(stream)
import numpy as np
from tensortach import bench
assert len(stored["names"]) == 30
assert all(value is getattr(bench, name) for name, value in stored["names"].items())
assert (stored["backend"], stored["group"]) == (bench.backend.OrtCpuBackend, bench.Backends.CPU)
assert stored["result"] == bench.BenchmarkResult.from_results([0.5, 1.5], 2)
assert (stored["count"].params, stored["count"].macs) == (8, 6)
assert stored["runner"].run(np.ones((4, 3), np.float32)).num_batches == 2
"""


def test_the_public_classes_and_their_instances_load():
    subprocess.run([sys.executable, "-c", CODE, FIXTURES / "bench-0.1.0.pickle"], check=True)
