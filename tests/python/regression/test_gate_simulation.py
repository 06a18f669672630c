"""The gate's error rates, over many seeded suites on a fake clock."""

import math
import random
from dataclasses import dataclass, field, replace

import pytest

from race_helpers import FakeClock
from tensortach.measure.schedule import Schedule
from tensortach.regression.gate import PLAN
from tensortach.regression.paired_timing import time_until_decided
from tensortach.regression.pytest_worker.messages import empty_collection
from tensortach.regression.session import SessionOptions
from tensortach.regression.suite_timer import BenchmarkOutcome, SuiteTimer
from tensortach.results import change_in_paired_runs as paired
from tensortach.results import statistics


class Machine:
    """Its speed wanders, halves or doubles some three times a second, and now and then stalls."""

    def __init__(self, seed):
        self.clock, self.chance, self.is_crowded = FakeClock(), random.Random(seed), False

    def call(self, seconds):
        self.is_crowded ^= self.chance.random() < 3 * seconds
        seconds *= (1 + self.is_crowded) * (1.3 + 0.3 * math.sin(self.clock.now_ns / 2e8))
        seconds *= self.chance.lognormvariate(0, 0.01) * (4 if self.chance.random() < 0.02 else 1)
        self.clock.advance(seconds)
        return seconds


class FakeSession:
    """A process and its present test. Each has its luck, and one in twenty is slow for good."""

    is_alive, report, profiles = True, None, ()

    def __init__(self, machine, costs):
        self.machine, self.costs = machine, costs
        self.mode = 1.1 if machine.chance.random() < 0.05 else 1
        machine.clock.advance(0.2)

    def collection(self):
        return {**empty_collection(), "names": list(self.costs)}

    def test(self, name, following, is_rerun, sampling_s):
        self.call_s = self.costs[name] * self.mode * self.machine.chance.lognormvariate(0, 0.01)
        return self

    def start(self, cpus):
        pass

    def block(self, timeout_s):
        return [self.machine.call(self.call_s)]

    def finish(self):
        pass

    begin_to_finish = wait_until_finished = close = finish


def gate(seed, ratios):
    """On the real schedule, with a third of its rounds. Gives the changes and the outcomes."""
    machine, plan = Machine(seed), replace(PLAN, rounds=5, seed=seed)
    sides = [dict.fromkeys(ratios, 0.005), {name: 0.005 * ratio for name, ratio in ratios.items()}]
    schedule = Schedule(plan, None, clock=machine.clock)
    timer = SuiteTimer(
        sides,
        SessionOptions(plan.block, 1),
        schedule,
        start_session=lambda costs, _: FakeSession(machine, costs),
    )
    outcomes = {name: [BenchmarkOutcome(), BenchmarkOutcome()] for name in ratios}
    return time_until_decided(timer, outcomes, 0.05, len(outcomes)), outcomes


def test_unchanged_suites_raise_an_alarm_less_than_once_in_a_hundred():
    alarms = decided = fooled_by_drift = 0
    for seed in range(150):
        changes, outcomes = gate(seed, dict.fromkeys("abcd", 1))
        verdicts = [change["verdict"] for change in changes.values()]
        alarms += bool({"slower", "faster"} & {*verdicts})
        decided += verdicts.count("same")
        first, second = (statistics.median(process[0]) for process in outcomes["a"][0].blocks[:2])
        fooled_by_drift += second > 1.05 * first
    assert alarms < 0.01 * 150
    assert decided > 0.9 * 150 * 4
    assert fooled_by_drift > 0.25 * 150


def test_a_tenth_slower_is_caught_and_only_the_undecided_go_on():
    caught = 0
    for seed in range(40):
        changes, outcomes = gate(seed, {"tenth": 1.1, "double": 2, "half": 0.5})
        caught += changes["tenth"]["verdict"] == "slower"
        assert [changes[name]["verdict"] for name in ("double", "half")] == ["slower", "faster"]
        assert len(outcomes["double"][0].blocks) <= paired.analyses(3)[1]
    assert caught >= 38


@dataclass
class Pairs:
    """In place of the timer: each pair of processes is one draw around the true ratio."""

    seed: int
    ratio: float
    schedule: Schedule = field(default_factory=lambda: Schedule(PLAN, None))
    with_processes = SuiteTimer.with_processes

    def time(self, choose, is_done):
        chance = random.Random(self.seed)
        for number in range(self.schedule.plan.processes):
            for base, new in choose([]).values():
                base.blocks.append([[1.0]])
                new.blocks.append([[self.ratio * chance.lognormvariate(0, 0.03)]])
            if is_done(number + 1):
                return


def alarms_at_the_threshold(suites, size):
    def has_alarm(seed):
        outcomes = {str(name): [BenchmarkOutcome(), BenchmarkOutcome()] for name in range(size)}
        changes = time_until_decided(Pairs(seed, 1.05), outcomes, 0.05, len(outcomes))
        return any(change["verdict"] == "slower" for change in changes.values())

    return sum(map(has_alarm, range(suites))) / suites


def test_the_rate_holds_for_a_suite_that_is_slower_by_just_the_threshold(monkeypatch):
    """The hardest case, in which plain 95% intervals fail."""
    assert alarms_at_the_threshold(250, 6) < 0.01
    monkeypatch.setattr(paired, "confidence_of_an_analysis", lambda benchmarks: 0.95)
    assert alarms_at_the_threshold(30, 6) > 0.1


@pytest.mark.parametrize("size", [1, 10, 1000])
def test_all_analyses_at_all_benchmarks_share_the_risk(size):
    analyses = paired.analyses(size)
    assert sorted({*analyses}) == list(analyses)
    assert (1 - paired.confidence_of_an_analysis(size)) * size * len(analyses) == pytest.approx(
        0.01
    )


def test_a_region_must_grow_steadily_and_by_a_share_of_the_whole():
    base = [{"big": 1.0, "steady": 1.0, "tiny": 0.001, "erratic": 1.0}] * 4
    new = [
        {"big": 2.0, "steady": 1.01, "tiny": 0.002, "erratic": erratic, "added": 0.5}
        for erratic in (0.9, 3.0, 0.9, 3.0)
    ]
    assert paired.regions_that_grew(base, new, 1.5, 0.05) == [
        {"name": "big", "base_s": 1.0, "new_s": 2.0},
        {"name": "added", "base_s": 0.0, "new_s": 0.5},
    ]


def test_the_times_agree_with_their_ratio_when_the_machine_changes_speed():
    """The machine halves its speed in mid-round, so the sides' own medians differ by 2.6 times."""
    base, new = [[[1.0], [1.0], [1.0], [2.0], [2.0]]] * 2, [[[1.3], [1.3], [2.6], [2.6], [2.6]]] * 2
    change = paired.judge("x", base, new, 0.05, 1)
    assert [change[key] for key in ("base_s", "new_s", "ratio")] == pytest.approx([1, 1.3, 1.3])
