"""Finding cuBLASLt in NVIDIA's wheels."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tensortach.backend.cuda.cublaslt import find_in_wheels

TWELVE, THIRTEEN = "nvidia/cublas/lib/libcublasLt.so.12", "nvidia/cu13/lib/libcublasLt.so.13"


def install(folder, file, content=b""):
    (folder / file).parent.mkdir(parents=True)
    (folder / file).write_bytes(content)
    return str(folder / file)


def test_the_newest_copy_that_the_driver_runs_is_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path / "user"), str(tmp_path / "site packages")])
    assert find_in_wheels(13_000) is None
    older = install(tmp_path / "user", TWELVE)
    assert find_in_wheels(13_000) == older
    newer = install(tmp_path / "site packages", THIRTEEN)
    assert [find_in_wheels(driver) for driver in (11_080, 12_080, 13_010)] == [None, older, newer]


@pytest.mark.parametrize("damaged", [False, True])
def test_the_wheels_copy_comes_before_the_systems_unless_it_is_damaged(emulator, tmp_path, damaged):
    system = next(
        path
        for folder in os.environ["LD_LIBRARY_PATH"].split(":")
        if (path := Path(folder, "libcublasLt.so.13")).exists()
    )
    wheel = install(tmp_path, THIRTEEN, b"no library" if damaged else system.read_bytes())
    script = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
from tensortach.backend.cuda.device import require_gpu
def loaded():
    maps = open("/proc/self/maps").read().splitlines()
    return {{line.split(maxsplit=5)[5] for line in maps if "cublasLt" in line}}
cuda_ops = require_gpu().cuda_ops
assert not loaded()
print(cuda_ops.cublaslt_version(), *loaded())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.strip() == f"130000 {system.resolve() if damaged else wheel}"
