"""Freed results are reused without page faults, from a bounded cache that malloc never sees."""

import os
import platform
import subprocess
import sys

import pytest

pytestmark = [
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators differ"),
    pytest.mark.usefixtures("core"),
]

START = """
import ctypes, resource, sys
import numpy as np
from tensortach import nn

def resident_mib():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() / 2**20
"""

LOOP = """
x = nn.Tensor(np.ones(int(sys.argv[1]) // 4, np.float32))
def faults_after(rounds):
    for _ in range(rounds):
        ((x + x) * x).relu()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
print(-faults_after(50) + faults_after(100))
"""

# malloc gives a block of 8 MiB back to the system, unless something has raised its thresholds.
HOST_MALLOC = """
x = nn.Tensor(np.ones(2**22, np.float32))
for size in range(2**14, 2**22, 2**18):
    x[:size] + 1
before = resident_mib()
np.ones(2**23, np.uint8)
print(resident_mib() - before)
"""

MANY_RESULTS = """
x = nn.Tensor(np.ones(2**20, np.float32))
before = resident_mib()
for _ in range(int(sys.argv[1])):
    [x + 1 for _ in range(80)]
print(resident_mib() - before)
"""

CHANGING_SIZES = """
x = nn.Tensor(np.ones(2**22, np.float32))
before = resident_mib()
x + 1
for count in (2, 4, 8, 16, 8, 1):
    results = [x[: 15 * 2**18 // count] + index for index in range(count)]
    assert all((result.data[::1024] == 1 + index).all() for index, result in enumerate(results))
    del results
print(resident_mib() - before)
"""


def printed_by(program, *arguments):
    environment = {name: text for name, text in os.environ.items() if "MALLOC" not in name}
    environment.pop("TENSORTACH_BACKEND", None)
    environment["TENSORTACH_NUM_THREADS"] = "1"
    command = [sys.executable, "-c", START + program, *map(str, arguments)]
    return float(subprocess.check_output(command, env=environment))


@pytest.mark.parametrize("size", [2**18, 2**20, 2**22])
def test_a_loop_of_operations_faults_no_pages_in(size):
    assert printed_by(LOOP, size) < 100


def test_the_hosts_malloc_keeps_its_thresholds():
    assert printed_by(HOST_MALLOC) < 1


@pytest.mark.parametrize(("rounds", "mib"), [(1, 64), (3, 256)])
def test_the_cache_grows_only_when_it_is_reused_and_is_bounded(rounds, mib):
    assert mib - 8 < printed_by(MANY_RESULTS, rounds) < mib + 1


def test_results_of_other_sizes_reuse_the_same_pages():
    """The first result has 16 MiB, and each round holds 15."""
    assert printed_by(CHANGING_SIZES) < 18
