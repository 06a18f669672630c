"""A call that returns before its work is done is timed until that work is done."""

import asyncio
import functools
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest

from race_helpers import FakeClock
from tensortach import bench
from tensortach.base.errors import InputError
from tensortach.measure import asynchronous
from tensortach.measure.asynchronous import finish_first_call
from tensortach.measure.loop import time_calls


@pytest.fixture
def loop():
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    yield loop
    asyncio.set_event_loop(None)
    loop.close()


def work(clock, seconds=0.01):
    threading.Event().wait(0.002)  # So that a thread is still busy when its caller returns.
    clock.advance(seconds)
    return "done"


async def coroutine(clock, seconds=0.01):
    await asyncio.sleep(0)
    return work(clock, seconds)


class Client:
    async def __call__(self, clock):
        return await coroutine(clock)


class Request:
    def __init__(self, clock):
        self.clock = clock

    def __await__(self):
        return coroutine(self.clock).__await__()


async def stream(clock):
    for _ in range(2):
        yield await coroutine(clock, 0.005)


def timed(function):
    clock = FakeClock()
    value, waiting = finish_first_call(function(clock), function)
    return value, time_calls(waiting, (clock,), 3, clock)


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (coroutine, "done"),
        (functools.partial(coroutine, seconds=0.01), "done"),
        (lambda clock: coroutine(clock), "done"),
        (Client(), "done"),
        (Request, "done"),
        (lambda clock: asyncio.ensure_future(coroutine(clock)), "done"),
        (lambda clock: asyncio.gather(*(coroutine(clock, 0.005) for _ in "ab")), ["done"] * 2),
        (lambda clock: [coroutine(clock, 0.005) for _ in "ab"], ["done"] * 2),
    ],
)
def test_awaitables(loop, function, value):
    assert timed(function) == (value, [0.01] * 3)


def test_futures_of_thread_pools():
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        assert timed(lambda clock: executor.submit(work, clock)) == ("done", [0.01] * 3)
        assert timed(lambda clock: pool.apply_async(work, (clock,))) == ("done", [0.01] * 3)
        assert timed(lambda clock: (executor.submit(work, clock),)) == (("done",), [0.01] * 3)


def test_a_pytorch_future():
    torch = pytest.importorskip("torch")

    def start(clock):
        future = torch.futures.Future()
        threading.Thread(target=lambda: future.set_result(work(clock))).start()
        return future

    assert timed(start) == ("done", [0.01] * 3)


def test_generators_are_consumed_but_the_first_is_left_to_the_caller(loop):
    first, times_s = timed(lambda clock: (work(clock, 0.005) for _ in "ab"))
    assert (list(first), times_s) == (["done"] * 2, [0.01] * 3)
    assert timed(stream)[1] == [0.01] * 3


def test_an_endless_generator_is_cut_off(loop, monkeypatch):
    async def endless(clock):
        while True:
            yield clock.advance(0.001)

    monkeypatch.setattr(asynchronous, "MAX_ITEMS", 10)
    assert timed(lambda clock: (clock.advance(0.001) for _ in itertools.count()))[1] == [0.01] * 3
    assert timed(endless)[1] == [0.01] * 3


def test_the_threads_own_loop_is_used_so_that_a_fixtures_connections_work(loop):
    async def running(clock):
        return asyncio.get_running_loop()

    assert timed(running)[0] is loop


def test_inside_a_running_loop_as_in_a_notebook(loop):
    async def main():
        with pytest.raises(InputError, match="future of a running event loop"):
            timed(lambda clock: loop.create_future())
        return timed(coroutine)

    assert loop.run_until_complete(main()) == ("done", [0.01] * 3)


@pytest.mark.parametrize("result", [None, 1, [], [1, 2], ([],), {"a": 1}, iter("ab")])
def test_a_synchronous_function_is_timed_with_no_wrapper(result):
    assert finish_first_call(result, len) == (result, len)


def test_bench_benchmark_times_a_coroutine_to_its_end(loop):
    async def nap(x):
        await asyncio.sleep(0.01)

    timing = bench.benchmark(nap, np.ones((1, 2)), num_runs=2)["timing"]["batch_size_1"]
    assert timing["on_device_inference"]["metrics"]["seconds_per_batch_min"] >= 0.01
