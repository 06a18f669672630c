"""A long call stops at Ctrl-C, gives the same bits in slices, and does not crash an exit."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensortach as tt
from interrupts import ctrl_c_after, ctrl_c_when
from tensortach import backend
from tensortach.backend.ops_protocol import Attention

pytestmark = pytest.mark.usefixtures("core", "one_thread")


@pytest.fixture
def one_thread(restored_threads):
    tt.set_num_threads(1)


def values(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def attention_both_ways():
    x, ops = values(9, 400, 64), backend.active.ops
    inputs = Attention(x, x[::-1], x, 2, True, values(9, 400) > 1)
    y, log_sum_exp = ops.attention(inputs)
    grads = tuple(np.empty_like(x) for _ in range(3))
    ops.attention_backward(inputs, log_sum_exp, x, grads)
    return y, *grads


# Each is more than one slice, and most would leave a single row at the end.
LONG_CALLS = {
    "float32": lambda ops: tt.MLP([500, 500, 3])(values(2113, 500)),
    "int8": lambda ops: tt.MLP([500, 500, 3])(values(2113, 500), "int8"),
    "linear": lambda ops: ops.linear(
        values(2113, 500), values(500, 500), values(500), "softmax", values(2113, 500)
    ),
    "packed": lambda ops: ops.pack_linear(values(500, 500), None).forward(
        values(2113, 500), "gelu", None
    ),
    "tall": lambda ops: ops.matmul(values(1, 2113, 500), values(500, 500)),
    "deep": lambda ops: ops.matmul(values(2113, 500).T, values(2113, 501)),
    "batched": lambda ops: ops.matmul(values(7, 1, 200, 200), values(7, 200, 200)),
    "attention": lambda ops: attention_both_ways(),
}


@pytest.mark.parametrize("call", LONG_CALLS.values(), ids=LONG_CALLS)
def test_slices_change_no_bit_and_no_count(call):
    def outcome():
        profiler = tt.Profiler()
        with tt.Timer(profiler, "call"):
            result = call(backend.active.ops)
        return result, [(node.name, node.calls, node.flops) for node in profiler.tree()[0].children]

    # Only the main thread handles signals, so another one runs the call whole.
    with ThreadPoolExecutor(1) as pool:
        whole, sliced = pool.submit(outcome).result(), outcome()
    np.testing.assert_array_equal(sliced[0], whole[0])
    assert sliced[1] == whole[1]


def test_ctrl_c_stops_a_long_forward():
    mlp, x = tt.MLP([8, 1000, 1000, 2]), values(200_000, 8)
    out = np.full((len(x), 2), -1, np.float32)
    with ctrl_c_when(lambda: out[0, 0] >= 0):
        mlp(x, out=out)
    assert (out[1000:] == -1).all()
    np.testing.assert_array_equal(mlp(x[:100]), out[:100])


def test_ctrl_c_stops_a_long_product(core):
    y = np.zeros((10_000, 1000), np.float32)
    a = np.broadcast_to(np.float32(1), (10_000, 1000))
    with ctrl_c_when(lambda: y[0, 0]):
        core.matmul(a, a[:1000], y)
    assert not y[1000:].any()


def test_ctrl_c_stops_training_within_a_huge_batch():
    mlp, x = tt.MLP([8, 2000, 2000, 2]), values(10_000, 8)
    with ctrl_c_after("linear") as profiler:
        mlp.fit(x, x[:, 0] > 0, batch_size=len(x))
    assert profiler.get("adamw_update") is profiler.get("add") is None


def test_slicing_a_batch_changes_no_weight():
    def weights(threads):  # Slices grow with the thread count, and two threads need none here.
        tt.set_num_threads(threads)
        mlp, x = tt.MLP([8, 700, 700, 2]), values(2641, 8)
        mlp.fit(x, x[:, 0] > 0, 1, batch_size=len(x), momentum=0.5)
        return mlp.weights

    for sliced, whole in zip(weights(1), weights(2), strict=True):
        np.testing.assert_array_equal(sliced, whole)


# The interpreter lingers in `Slow.__del__` after it has begun to end other threads. Under
# PYTHONMALLOC=debug, freeing an object without the GIL is fatal.
EXIT_PROGRAM = """
import os, threading, time, numpy as np, tensortach as tt

x, profiler = np.ones((500, 100)), tt.Profiler()
tensor, mlp = tt.Tensor(x), tt.MLP([100, 100, 10])
calls = [
    lambda: mlp(x),
    lambda: tt.MLP([100, 100, 10]).fit(x, np.arange(500) % 10),
    lambda: tensor.T.relu() @ tensor,
    profiler.tree,
]

def serve(call, has_run):
    while True:
        with tt.Timer(profiler, "call"):
            call()
        has_run.set()

for call in calls:
    has_run = threading.Event()
    threading.Thread(target=serve, args=(call, has_run), daemon=True).start()
    has_run.wait()

class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

import sys, types
sys.modules["lingering"] = types.ModuleType("lingering")
sys.modules["lingering"].slow = Slow()
"""


def test_exit_is_clean_while_daemon_threads_compute(monkeypatch):
    monkeypatch.setenv("PYTHONMALLOC", "debug")
    result = subprocess.run([sys.executable, "-c", EXIT_PROGRAM], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
