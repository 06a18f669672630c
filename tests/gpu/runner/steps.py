"""The steps of a run, in the order of their value, and the jobs of each."""

import hashlib
import os
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from runner.jobs import Job

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / "build/gpu"
PROGRAMS = BUILD / "cmake/tests/gpu"
STAMP = BUILD / "built-from"
BUILD_INPUTS = ("CMakeLists.txt", "pyproject.toml", "bindings", "cmake", "csrc", "python", "tests")
SMOKE_TESTS = (
    *("arrays", "maps", "rows", "products", "embedding", "attention", "losses"),
    *("mlp_small_batch", "mlp_large_batch", "mlp_layers", "train_fused", "train_layered"),
)
BENCHMARK_ROWS = 7

PYTHON = sys.executable
PYTEST = (PYTHON, "-m", "pytest", "-v", "-o", "addopts=", "-p", "no:cacheprovider")
IS_REHEARSAL = bool(os.environ.get("REHEARSE"))


class Step(NamedTuple):
    """`jobs` is called after the build, since it may list what that has made."""

    jobs: Callable[[], Iterator[Job]]
    seconds: float
    at_once: int = 1


@cache
def card() -> tuple[str, str]:
    """Return a description of the card, and the architecture to build for if it is known."""
    if IS_REHEARSAL:
        return "the emulator", ""
    query = "nvidia-smi", "--format=csv,noheader", "--query-gpu=name,driver_version,compute_cap"
    try:
        lines = subprocess.check_output(query, text=True, timeout=15).splitlines()
        name, driver, capability = lines[0].rsplit(", ", 2)
    except (OSError, subprocess.SubprocessError, IndexError, ValueError) as error:
        return f"an unknown card ({error})", ""
    return f"{name}, driver {driver}", f"{capability.split('.')[0]}0"


def environment() -> dict[str, str]:
    """Return the variables of every job."""
    packages = Path(sysconfig.get_path("purelib"))
    # The C tests do not go through Python, which would find the wheel's cuBLASLt for them.
    libraries = [PROGRAMS / "emulated"] if IS_REHEARSAL else [*packages.glob("nvidia/cu[1b]*/lib")]

    def ahead_of(variable: str, *folders: object) -> str:
        return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))

    return os.environ | {
        "LD_LIBRARY_PATH": ahead_of("LD_LIBRARY_PATH", *libraries),
        "PATH": ahead_of("PATH", sysconfig.get_path("scripts")) + ":/usr/local/cuda/bin",
        "PYTHONFAULTHANDLER": "1",
        "PYTHONPATH": ahead_of("PYTHONPATH", BUILD / "site", BUILD / "dependencies"),
        "PYTHONUNBUFFERED": "1",
        "TESTED_BUILD": str(BUILD / "cmake"),
        "TORCHINDUCTOR_CACHE_DIR": str(BUILD / "inductor"),
    }


def source_digest() -> str:
    """Hash all that the build depends on. File times say little once a tree has been copied."""
    digest = hashlib.sha256(f"{PYTHON} {card()}".encode())
    for name in (*BUILD_INPUTS, "build/gpu-wheels"):
        for path in sorted([ROOT / name, *(ROOT / name).rglob("*")]):
            is_test_script = name == "tests" and path.suffix == ".py"
            if path.is_file() and path.suffix != ".pyc" and not is_test_script:
                digest.update(bytes(path) + path.read_bytes())
    return digest.hexdigest()


def build() -> Iterator[Job]:
    yield Job("dependencies", [PYTHON, "tests/gpu/wheels", "install"], 60)
    options = {
        "CUDA": "ON",
        "CUDA_ARCHITECTURES": card()[1],
        "BUILD_TESTS": "ON",
        "EMULATE_GPU": "ON" if IS_REHEARSAL else "OFF",
    }
    install = [
        *(PYTHON, "-m", "pip", "install", "--verbose", "--no-index", "--no-build-isolation"),
        *("--no-deps", "--upgrade", "--target", str(BUILD / "site"), "."),
        *(f"-Cbuild-dir={BUILD / 'cmake'}", "-Cinstall.strip=false"),
        *(f"-Ccmake.define.TENSORTACH_{name}={value}" for name, value in options.items()),
    ]
    yield Job("tensortach", install, 300)
    check = f"""import sys, tensortach
if not tensortach.__file__.startswith({str(BUILD)!r}):
    sys.exit(f"{{tensortach.__file__}} hides this build: use an environment without tensortach")
tensortach.wait_for_gpu()"""
    yield Job("import", [PYTHON, "-c", check], 30)


def smoke() -> Iterator[Job]:
    for name in SMOKE_TESTS:
        yield Job(name, [PYTHON, "tests/gpu/smoke.py", name], 20)


def benchmark_rows(seconds: float, *options: str) -> Iterator[Job]:
    command = PYTHON, "tests/benchmarks/gpu.py", *options, *["--rehearse"] * IS_REHEARSAL
    for row in range(BENCHMARK_ROWS):
        yield Job(f"row {row}", [*command, "--row", str(row)], seconds, may_be_undecided=True)


def c_tests() -> list[Path]:
    return sorted(PROGRAMS.glob("test_gpu_*"))


def pytest_job(file: Path) -> Job:
    return Job(file.name, [*PYTEST, str(file)], 120)


def tests() -> Iterator[Job]:
    for program in c_tests():
        yield Job(program.name, [str(program)], 60)
    yield from map(pytest_job, sorted((ROOT / "tests/gpu").glob("test_*.py")))


def sanitize() -> Iterator[Job]:
    """These tests are small, and between them they reach every kernel."""
    tools = {
        # Some tests make driver calls fail on purpose.
        "memcheck": ["--report-api-errors", "no", "--track-stream-ordered-races", "all"],
        # Races within cuBLASLt are not ours to fix, and looking for them is slow.
        "racecheck": ["--kernel-name", "kns=tach_"],
    }
    commands = {"smoke.py": [PYTHON, "tests/gpu/smoke.py"]}
    commands |= {program.name: [str(program)] for program in c_tests()}
    commands["test_array.py"] = [*PYTEST, "tests/gpu/test_array.py"]
    for name, command in commands.items():
        for tool, options in tools.items():
            checker = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *options]
            yield Job(f"{tool} {name}", command if IS_REHEARSAL else checker + command, 120)


def threads() -> Iterator[Job]:
    yield Job("CPU thread scaling", [PYTHON, "tests/benchmarks/scaling.py", "threads"], 400)


STEPS = {
    "build": Step(build, 300),
    "smoke": Step(smoke, 60, at_once=4),
    "timings": Step(lambda: benchmark_rows(45, "--no-compile"), 120),
    "tests": Step(tests, 240, at_once=4),
    "sanitize": Step(sanitize, 180, at_once=4),
    "threads": Step(threads, 180),
    "compile": Step(lambda: benchmark_rows(180), 570),
}
