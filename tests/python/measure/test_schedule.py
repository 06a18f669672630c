"""The schedule, on fake workers and a fake clock."""

import math
from dataclasses import replace
from unittest import mock

import pytest

from race_helpers import FakeClock
from tensortach.measure import task_workers
from tensortach.measure.schedule import Plan, Schedule
from tensortach.measure.task import Task, TaskError
from tensortach.measure.task_timing import time_tasks
from tensortach.results.statistics import is_tie, speedup

PLAN = Plan(processes=4, min_processes=4, rounds=10)


class Bench:
    """Runs tasks given as (name, seconds a call) on a machine whose speed drifts."""

    def __init__(self, plan=PLAN, load_s=0.0, trouble=lambda name, turn: None):
        self.clock, self.turns, self.workers = FakeClock(), [], []
        self.plan, self.load_s, self.trouble = plan, load_s, trouble

    def run(self, *tasks, judge=None):
        schedule = Schedule(self.plan, [3], clock=self.clock)
        with mock.patch.object(task_workers, "start_worker", self.start):
            return time_tasks(schedule, [Task(object, task) for task in tasks], judge)

    def start(self, task, options):
        self.workers.append(FakeWorker(self, *task.arguments))
        return self.workers[-1]


class FakeWorker:
    def __init__(self, bench, name, call_s):
        self.bench, self.name, self.call_s = bench, name, call_s
        self.closed = False

    def wait_until_built(self, timeout_s):
        self.bench.clock.advance(self.bench.load_s)

    def load(self, cpus, timeout_s):
        self.cpus = cpus

    def ask(self, method, timeout_s, activity):
        return f"outputs of {self.name}"

    def block(self, timeout_s):
        assert not self.closed
        self.timeout_s = timeout_s
        self.bench.turns.append(self.name)
        self.bench.trouble(self.name, len(self.bench.turns))
        cost = self.call_s * (1.5 + 0.5 * math.sin(self.bench.clock.now_ns / 5e7))
        self.bench.clock.advance(cost)
        return [cost]

    def close(self):
        self.closed = True


def test_every_round_has_every_task_once_in_a_seeded_random_order():
    first, second, reseeded = Bench(), Bench(), Bench(replace(PLAN, seed=1))
    for bench in (first, second, reseeded):
        bench.run(("a", 1e-3), ("b", 1e-3), ("c", 1e-3))
    rounds = [tuple(first.turns[at : at + 3]) for at in range(0, len(first.turns), 3)]
    assert [sorted(names) for names in rounds] == [["a", "b", "c"]] * 40
    assert len(set(rounds)) == 6
    assert first.turns == second.turns != reseeded.turns


def test_each_task_has_fresh_workers_on_the_same_cpus():
    bench = Bench()
    outcomes = bench.run(("a", 1e-3), ("b", 1e-3))
    assert [(worker.cpus, worker.closed) for worker in bench.workers] == [([3], True)] * 8
    assert [len(process) for process in outcomes[0].blocks] == [10] * 4


def test_neither_drift_nor_the_order_of_the_tasks_changes_the_result():
    fast, slow = Bench().run(("fast", 1e-3), ("slow", 2e-3))
    slow_again, fast_again = Bench().run(("slow", 2e-3), ("fast", 1e-3))
    assert speedup(fast.blocks, slow.blocks)["ratio"] == pytest.approx(2, rel=0.02)
    assert speedup(fast_again.blocks, slow_again.blocks)["ratio"] == pytest.approx(2, rel=0.02)


def test_equal_tasks_tie_under_drift():
    one, other = Bench().run(("one", 1e-3), ("other", 1e-3))
    assert is_tie(speedup(one.blocks, other.blocks))


@pytest.mark.parametrize(("load_s", "processes"), [(0.1, 6), (1.5, 5), (100, 4)])
def test_processes_beyond_the_minimum_need_time_to_spare(load_s, processes):
    plan = Plan(processes=6, min_processes=4, budget_s=8)
    (outcome,) = Bench(plan, load_s).run(("a", 1e-6))
    assert len(outcome.blocks) == processes


def test_a_slow_model_gets_few_rounds_and_a_long_timeout():
    bench = Bench()
    (outcome,) = bench.run(("big", 20.0))
    assert [len(process) for process in outcome.blocks] == [PLAN.min_rounds] * 4
    assert bench.workers[0].timeout_s > 10 * 20


def test_a_task_that_fails_late_keeps_no_samples_and_disturbs_no_other():
    def trouble(name, turn):
        if name == "b" and turn > 30:
            raise TaskError("failed", "it broke")

    good, bad = Bench(trouble=trouble).run(("a", 1e-3), ("b", 1e-3))
    assert (bad.status, bad.reason, bad.blocks) == ("failed", "it broke", [])
    assert [len(process) for process in good.blocks] == [10] * 4


def test_what_the_judge_refuses_is_never_timed():
    def judge(inspections):
        assert inspections == {0: "outputs of a", 1: "outputs of b"}
        return {0: TaskError("failed", "wrong")}

    bench = Bench()
    refused, _ = bench.run(("a", 1e-3), ("b", 1e-3), judge=judge)
    assert refused.reason == "wrong"
    assert set(bench.turns) == {"b"}


def test_an_interrupt_closes_every_worker():
    def trouble(name, turn):
        raise KeyboardInterrupt

    bench = Bench(trouble=trouble)
    with pytest.raises(KeyboardInterrupt):
        bench.run(("a", 1e-3), ("b", 1e-3))
    assert [worker.closed for worker in bench.workers] == [True, True]
