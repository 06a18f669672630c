"""What an NVTX tool sees. tests/c/nvtx_log.c is the tool."""

import os
import subprocess
import sys

import pytest

from model_files import fixture
from profiling_helpers import built

PROGRAM = """
import asyncio, tensortach as tt
mlp = tt.MLP([4, 2])
mlp([0] * 4)
with tt.Timer("outer é"), tt.Timer(tt.Profiler(enabled=False), "disabled"):
    mlp([0] * 4)

@tt.timeit("task")
async def task():
    await asyncio.sleep(0)

async def main():
    await asyncio.gather(task(), task())

asyncio.run(main())
tt.Timer("by hand").start().stop()
"""


def ranges_of(*command, **variables):
    variables["NVTX_INJECTION64_PATH"] = str(built("libnvtx_log.so"))
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)
    lines = [line.partition("|") for line in result.stderr.decode().splitlines()]
    assert {domain for domain, _, _ in lines} == {"tensortach"}
    return [event for _, _, event in lines]


@pytest.mark.parametrize("backend", ["", "numpy"])
def test_blocks_and_kernels_nest_and_tasks_overlap(backend):
    layer = ["push|mlp layer 0: 4x2 softmax float32", "pop"]
    assert ranges_of(sys.executable, "-c", PROGRAM, TENSORTACH_BACKEND=backend) == [
        *layer,
        *["push|outer é", "push|disabled", *layer, "pop", "pop"],
        *["start 1|task", "start 2|task", "end 1", "end 2"],
        *["start 3|by hand", "end 3"],
    ]


GRAPH_CALL = "import sys, tensortach as tt; tt.Graph.load(sys.argv[1]).stream()([[1, 2, 3]])"


@pytest.mark.parametrize("backend", ["", "numpy"])
def test_each_node_of_a_graph_is_a_range(backend):
    command = (sys.executable, "-c", GRAPH_CALL, fixture("graph-state"))
    nodes = ["copy 0", "depthwise 1", "dense 2", "recurrent 3"]
    assert ranges_of(*command, TENSORTACH_BACKEND=backend) == [
        event for name in nodes for event in (f"push|{name}", "pop")
    ]


THROUGH_HELPERS = """
import asyncio, contextlib, tensortach as tt

def step():
    with tt.Timer("step"):
        pass

async def task():
    with contextlib.ExitStack() as stack:
        stack.enter_context(tt.Timer("task"))
        await asyncio.sleep(0)
        step()

async def main():
    await asyncio.gather(task(), task())

asyncio.run(main())
with contextlib.ExitStack() as stack:
    stack.enter_context(tt.Timer("plain"))
"""


@pytest.mark.parametrize("backend", ["", "numpy"])
def test_a_region_entered_through_a_helper_in_a_coroutine_may_overlap(backend):
    assert ranges_of(sys.executable, "-c", THROUGH_HELPERS, TENSORTACH_BACKEND=backend) == [
        *["start 1|task", "start 2|task"],
        *["push|step", "pop", "end 1", "push|step", "pop", "end 2"],
        *["push|plain", "pop"],
    ]


def test_a_c_program():
    first, second = "mlp layer 0: 64x32 relu float32", "mlp layer 1: 32x4 softmax float32"
    request = ["push|request", f"push|{first}", "pop", f"push|{second}", "pop", "pop"]
    assert ranges_of(built("example_profile")) == ["push|serve", *request * 100, "pop"]
