"""The time of a small MLP's call from C, beside that of an earlier commit, against its target.

    python tests/benchmarks/c_call_cost.py [COMMIT]

It builds that commit's C library, by default the first release's, so it needs the git history. Both
libraries run one row in a plain loop, in rounds taken in turn. A ratio is the earlier commit's time
over ours. The exit status is 1 if a target is missed.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import tensortach as tt
from c_latency import C_CALLS
from tensortach.measure.machine import describe_machine
from tensortach.results import statistics, units

ROOT = Path(__file__).resolve().parents[2]
FIRST_RELEASE = "6315cbb"
# The targets are over the first release.
TARGETS = {"4x8x8x1": 2.0, "16x64x4": None, "32x64x64x64x16": None}
ROUNDS, CALLS_PER_ROUND = 300, 10_000
LINE = "{:<15} {:>8} {:>8} {:>7} {:>7}  {}"


def build_commit(commit: str, folder: Path) -> Path:
    archive, build = folder / "source.tar", folder / "build"
    commands: list[list[str | Path]] = [
        ["git", "-C", ROOT, "archive", "--output", archive, commit],
        ["tar", "-xf", archive, "-C", folder],
        ["cmake", folder, "-B", build, "-DCMAKE_BUILD_TYPE=Release", "-DTENSORTACH_CUDA=OFF"],
        ["cmake", "--build", build, "--parallel"],
    ]
    for command in commands:
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return build / "csrc/libtensortach.so"


class Loop:
    """Calls of a model's file through one build of the library."""

    def __init__(self, library_path: Path, model_path: Path) -> None:
        library, mlp = ctypes.CDLL(str(library_path)), tt.MLP.load(model_path)
        model, workspace = ctypes.c_void_p(), ctypes.c_void_p()
        if library.tach_mlp_load(bytes(model_path), 0, ctypes.byref(model)):
            sys.exit(f"{library_path} cannot load the model")
        if library.tach_workspace_create(model, 1, ctypes.byref(workspace)):
            sys.exit(f"{library_path} cannot make a workspace")
        x = np.random.default_rng(0).standard_normal((1, mlp.layer_sizes[0]), np.float32)
        y = np.zeros((1, mlp.layer_sizes[-1]), np.float32)
        self._arguments = library.tach_mlp_forward, model, workspace, x.ctypes, y.ctypes
        self._time_calls = ctypes.CDLL(str(C_CALLS)).time_calls
        self._time_calls.restype = ctypes.c_int64
        self.block()
        np.testing.assert_allclose(y, mlp(x), atol=1e-6)

    def block(self) -> list[float]:
        elapsed_ns = self._time_calls(*self._arguments, CALLS_PER_ROUND)
        if elapsed_ns < 0:
            sys.exit("a forward call failed")
        return [elapsed_ns / CALLS_PER_ROUND / 1e9]


def run(shape: str, target: float | None, earlier: Path, folder: Path) -> bool:
    """Print the shape's line; False if it misses its target."""
    sizes, path = [int(size) for size in shape.split("x")], folder / "model.safetensors"
    tt.MLP(sizes, ["relu"] * (len(sizes) - 2) + ["identity"]).save(path)
    loops = Loop(ROOT / "build/dev/csrc/libtensortach.so", path), Loop(earlier, path)
    ours, theirs = zip(*((loops[0].block(), loops[1].block()) for _ in range(ROUNDS)), strict=True)
    speedup = statistics.speedup([ours], [theirs])
    times = (units.duration(float(np.median(blocks))) for blocks in (ours, theirs))
    is_met = target is None or speedup["ratio"] >= target
    verdict = (f"{target:g}x", "met" if is_met else "missed") if target else ("", "")
    print(LINE.format(shape, *times, units.times(speedup), *verdict).rstrip())
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("commit", nargs="?", default=FIRST_RELEASE)
    commit = parser.parse_args().commit
    machine = describe_machine(None)
    with tempfile.TemporaryDirectory() as folder:
        earlier = build_commit(commit, Path(folder))
        print(f"{machine['cpu']}; ISA {machine['isa']}")
        print(LINE.format("shape", "ours", commit[:8], "ratio", "target", "").rstrip())
        met = [
            run(shape, target if commit == FIRST_RELEASE else None, earlier, Path(folder))
            for shape, target in TARGETS.items()
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
