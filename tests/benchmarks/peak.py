"""One core's float32 multiply-add peak, measured."""

import ctypes
import functools
import math
import os
import subprocess
import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from tensortach import backend
from tensortach.measure.loop import time_calls

TURNS = 100_000


@functools.cache
def peak_flops() -> float:
    """The best of 2,000 bursts, each too short for a neighbour to spoil them all."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        source = Path(__file__).with_suffix(".c")
        if backend.active.isa == "avx2":
            flags.append("-mno-avx512f")
        command = [os.environ.get("CC", "cc"), *flags, str(source), "-o", str(library)]
        # GCC takes older_cpu.py's traps for crashes.
        subprocess.run(command, env={**os.environ, "LD_PRELOAD": ""}, check=True)
        multiply_add = ctypes.CDLL(str(library)).multiply_add
    multiply_add.argtypes, multiply_add.restype = [ctypes.c_long], ctypes.c_long
    return int(multiply_add(TURNS)) / min(time_calls(multiply_add, (TURNS,), 2000))


def mlp_flops(sizes: Sequence[int], rows: int) -> int:
    return 2 * rows * sum(map(math.prod, pairwise(sizes)))


def share_of_peak(flops: float, seconds: float) -> str:
    return f"{flops / seconds / peak_flops():.0%}"
