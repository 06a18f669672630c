"""The latency of one row from C, beside ONNX Runtime's from Python, against its target.

    python tests/benchmarks/c_latency.py

Every call is timed alone, on one thread, and holds one read of the clock. A ratio is ONNX Runtime's
median at float32 over ours, from rounds taken in turn. The exit status is 1 if a target is missed.
"""

import ctypes
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tensortach as tt
from tensortach.backend import PRECISIONS
from tensortach.backend.graph_arguments import GraphArguments
from tensortach.base.arrays import Array
from tensortach.measure.loop import BlockOptions, BlockTimer
from tensortach.measure.machine import describe_machine
from tensortach.results import statistics, units
from tensortach.runtimes import RUNTIMES
from tensortach.runtimes.adapter import Setup

C_CALLS = Path(__file__).resolve().parents[2] / "build/dev/tests/c/libc_latency.so"
ROUNDS, CALLS_PER_ROUND = 100, 2000
LINE = "{:<15} {:<8} {:>8} {:>8} {:>12} {:>7} {:>7}  {}"


class Case(NamedTuple):
    shape: str
    precision: str
    target: float | None = None


CASES = (
    Case("4x8x8x1", "float32"),
    Case("16x64x4", "float32", 40),
    Case("32x64x64x64x16", "float32"),
    Case("784x64x10", "float32"),
    Case("784x128x64x10", "float32"),
    Case("784x128x64x10", "int8"),
)


class CallsFromC:
    def __init__(self, path: Path, precision: str) -> None:
        self._library = ctypes.CDLL(str(C_CALLS))
        self._library.load.restype = ctypes.c_char_p
        if failure := self._library.load(bytes(path), PRECISIONS.index(precision)):
            sys.exit(failure.decode())
        mlp = tt.MLP.load(path)
        self.x = np.random.default_rng(0).standard_normal((1, mlp.layer_sizes[0]), np.float32)
        self._y = np.zeros((1, mlp.layer_sizes[-1]), np.float32)
        self.block()
        np.testing.assert_array_equal(self._y, mlp(self.x, precision))

    def block(self) -> list[float]:
        """As BlockTimer does, it first wins back the caches that its rival has just had."""
        stamps = np.empty(CALLS_PER_ROUND + 1, np.int64)
        for count in (CALLS_PER_ROUND // 10, CALLS_PER_ROUND):
            if self._library.stamp_calls(self.x.ctypes, self._y.ctypes, count, stamps.ctypes):
                sys.exit("a forward call failed")
        seconds: list[float] = (np.diff(stamps) / 1e9).tolist()
        return seconds


class SessionFromC:
    """A graph's file, run by `tach_session_run` on one thread. `inputs` leaves out the state."""

    def __init__(
        self, path: Path, precision: str, graph: tt.Graph, inputs: Mapping[str, Array]
    ) -> None:
        self._library = ctypes.CDLL(str(C_CALLS))
        self._library.load_graph.restype = ctypes.c_char_p
        self._axes = np.array(GraphArguments(graph._program).axes([*inputs.values()]), np.uintp)
        index = PRECISIONS.index(precision)
        if failure := self._library.load_graph(bytes(path), index, self._axes.ctypes):
            sys.exit(failure.decode())
        expected = graph.stream(precision)(*inputs.values())
        expected = expected if isinstance(expected, tuple) else (expected,)
        self._arrays = list(inputs.values()), [np.zeros_like(array) for array in expected]
        self._times(1)
        for array, wanted in zip(self._arrays[1], expected, strict=True):
            np.testing.assert_array_equal(array, wanted)

    def quantiles(self, call_s: float) -> list[float]:
        """p50 and p99.9 of 200,000 calls, or of as many as take two seconds."""
        count = max(10, min(ROUNDS * CALLS_PER_ROUND, round(2 / call_s)))
        self._times(count // 10)
        quantiles: list[float] = np.quantile(
            self._times(count), [0.5, 0.999], method="inverted_cdf"
        ).tolist()
        return quantiles

    def _times(self, count: int) -> Array:
        stamps = np.empty(count + 1, np.int64)
        pointers = [np.array([a.ctypes.data for a in arrays], np.uintp) for arrays in self._arrays]
        if self._library.stamp_runs(pointers[0].ctypes, pointers[1].ctypes, count, stamps.ctypes):
            sys.exit("a session's run failed")
        return np.diff(stamps) / 1e9


def run(case: Case, folder: Path) -> bool:
    """Print the case's line; False if it misses its target."""
    mlp = tt.MLP([int(size) for size in case.shape.split("x")])
    mlp.save(folder / "model.safetensors")
    mlp.to_onnx(folder / "model.onnx")
    from_c = CallsFromC(folder / "model.safetensors", case.precision)
    call = (
        RUNTIMES["onnxruntime"]
        .load(folder / "model.onnx", Setup("float32", 1))
        .bind({"x": from_c.x})
    )
    timer = BlockTimer(call.function, call.arguments, BlockOptions())
    timer.warm_up()
    ours, peer = zip(*((from_c.block(), timer.block()) for _ in range(ROUNDS)), strict=True)
    speedup = statistics.speedup([ours], [peer])
    p50, p999 = np.quantile(np.concatenate(ours), [0.5, 0.999], method="inverted_cdf")
    peer_median = statistics.latency(np.concatenate(peer).tolist())["median"]
    times = map(units.duration, (p50, p999, peer_median))
    is_met = case.target is None or speedup["ratio"] >= case.target
    verdict = (f"{case.target:g}x", "met" if is_met else "missed") if case.target else ("", "")
    print(LINE.format(*case[:2], *times, units.times(speedup), *verdict).rstrip())
    return is_met


def main() -> int:
    machine = describe_machine(None)
    print(f"{machine['cpu']}; ISA {machine['isa']}; {ROUNDS * CALLS_PER_ROUND:,} calls from C")
    print(LINE.format("shape", "", "p50", "p99.9", "onnxruntime", "ratio", "target", "").rstrip())
    with tempfile.TemporaryDirectory() as folder:
        met = [run(case, Path(folder)) for case in CASES]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
