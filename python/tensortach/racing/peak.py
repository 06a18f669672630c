"""Measures the machine's peak: its fastest observed float32 matrix product."""

import time
from collections.abc import Sequence

import numpy as np

from tensortach.base.errors import InputError
from tensortach.measure.cpus import thread_variables
from tensortach.measure.isolated import call_isolated
from tensortach.measure.loop import time_calls
from tensortach.measure.task import TaskError
from tensortach.mlp import MLP

# Small enough for a core's own cache, and for a call that no other process interrupts.
_WIDTH, _ROWS_A_THREAD = 256, 192
_EACH_S = 0.1


def measure_peak(threads: int, cpus: Sequence[int] | None) -> float:
    """Returns FLOP/s, measured in a worker that is pinned to `cpus`."""
    try:
        variables = thread_variables(threads)
        return float(call_isolated(_best_product, threads, environment=variables, cpus=cpus))
    except TaskError as error:
        raise InputError(f"the peak cannot be measured: {error.reason}") from error


def _best_product(threads: int) -> float:
    """Returns the best single call of our engine or NumPy's BLAS, since noise only adds time."""
    x = np.random.default_rng(0).random((_ROWS_A_THREAD * threads, _WIDTH), np.float32)
    weights = np.ones((_WIDTH, _WIDTH), np.float32)
    layer = MLP([_WIDTH, _WIDTH], ["identity"])
    times_s: list[float] = []
    for function, arguments in ((layer.forward, (x,)), (np.matmul, (x, weights))):
        deadline = time.perf_counter() + _EACH_S
        while time.perf_counter() < deadline:
            times_s += time_calls(function, arguments, 5)
    return 2 * x.size * _WIDTH / min(times_s)
