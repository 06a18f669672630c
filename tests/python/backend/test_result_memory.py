"""The memory of freed results is used again, without page faults."""

import os
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource, sys
import numpy as np
from tensortach import nn

x = nn.Tensor(np.ones(int(sys.argv[1]) // 4, np.float32))
def faults_after(rounds):
    for _ in range(rounds):
        ((x + x) * x).relu()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
print(-faults_after(50) + faults_after(100))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators differ")
@pytest.mark.usefixtures("core")
@pytest.mark.parametrize("size", [2**18, 2**20, 2**22])
def test_a_loop_of_operations_faults_no_pages_in(size):
    environment = {name: text for name, text in os.environ.items() if "MALLOC" not in name}
    environment.pop("TENSORTACH_BACKEND", None)
    environment["TENSORTACH_NUM_THREADS"] = "1"
    faults = subprocess.check_output([sys.executable, "-c", PROGRAM, str(size)], env=environment)
    assert int(faults) < 100
