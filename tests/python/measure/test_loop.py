import gc
from itertools import cycle

import pytest

from race_helpers import FakeClock
from tensortach.measure.loop import BlockOptions, BlockTimer, time_calls
from tensortach.results.measurement import add_timings, new_measurement


@pytest.mark.parametrize("arguments", [(), ("a",), ("a", "b"), ("a", "b", "c")])
def test_each_call_is_a_sample_and_costs_one_clock_read(arguments):
    clock, costs, seen = FakeClock(), iter([0.001, 0.003, 0.002]), []

    def call(*given):
        seen.append(given)
        clock.advance(next(costs))

    assert time_calls(call, arguments, 3, clock) == [0.001, 0.003, 0.002]
    assert seen == [arguments] * 3
    assert clock.reads == 4


def test_nine_calls_of_1_ms_and_one_of_11():
    clock, costs = FakeClock(), iter([0.001] * 4 + [0.011] + [0.001] * 5)
    row = new_measurement("row", "runtime", "float32", batch_size=1)
    add_timings(row, [[time_calls(lambda: clock.advance(next(costs)), (), 10, clock)]])
    assert row["latency_s"] == pytest.approx(
        {"median": 0.001, "mean": 0.002, "p90": 0.001, "p99": 0.011, "max": 0.011}
    )
    assert row["items_per_s"] == pytest.approx(500)


def test_the_collector_is_off_in_a_block_and_restored_even_after_an_error():
    states = []
    time_calls(lambda: states.append(gc.isenabled()), (), 2)
    assert states == [False, False]
    with pytest.raises(ZeroDivisionError):
        time_calls(divmod, (1, 0), 1)
    assert gc.isenabled()


def test_a_collector_that_was_off_stays_off():
    gc.disable()
    try:
        time_calls(int, (), 1)
        assert not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.parametrize(("call_s", "count"), [(0, 128), (2.5e-7, 128), (0.001, 5), (3.0, 1)])
def test_a_block_is_bounded_and_never_empty(call_s, count):
    clock = FakeClock()
    timer = BlockTimer(clock.advance, (call_s,), BlockOptions(), clock)
    assert timer.warm_up() == call_s
    assert timer.block() == [call_s] * count


def test_a_slow_model_is_not_warmed_again():
    clock = FakeClock()
    timer = BlockTimer(clock.advance, (3.0,), BlockOptions(), clock)
    timer.warm_up()
    before = clock.now_ns
    timer.block()
    assert clock.now_ns - before == 3e9


def test_cold_calls_at_the_start_of_a_turn_are_not_samples():
    clock, cold = FakeClock(), [5.0]
    hot = cycle([1e-4])
    timer = BlockTimer(
        lambda: clock.advance(cold.pop() if cold else next(hot)), (), BlockOptions(), clock
    )
    assert timer.warm_up() == 1e-4
    cold += [5e-4, 9e-4]
    assert set(timer.block()) == {1e-4}
