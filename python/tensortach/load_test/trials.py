"""Runs a candidate's trials: one at a given rate, or a search for its highest rate."""

import dataclasses
import math
from collections.abc import Callable

from tensortach.load_test.search import highest_rate
from tensortach.load_test.settings import QUICK_SHARE, trial_plan
from tensortach.load_test.tally import trial_of
from tensortach.load_test.workers import Cpus, Pool, Service, Worker
from tensortach.measure.cpus import pinned
from tensortach.results import units
from tensortach.results.load_record import Load, LoadBudget, SearchStep, Trial
from tensortach.results.load_verdict import why_over_budget

# Without a duration, each trial of a search gives its p99 about this many calls, within bounds.
_SEARCH_CALLS, _SHORTEST_TRIAL_S, _LONGEST_TRIAL_S = 500, 2.0, 20.0
# A queue needs time to grow. In a trial not far longer than the budget, too high a rate holds.
_BUDGETS_IN_A_TRIAL = 40
_JITTER_S, _JITTER_RATE_PER_S = 2.0, 1000.0
# The loop's own work for each call, roughly. It bounds the rate that a tiny model can reach.
_LOOP_S = 3e-6


def search(
    pool: Pool, load: Load, budget: LoadBudget, report: Callable[[str], None]
) -> tuple[float | None, Trial, list[SearchStep]]:
    """Return the highest rate within the budget, its trial (else the slowest), and every step."""
    trials: dict[float, Trial] = {}
    steps: list[SearchStep] = []
    limit_s = budget["max_p99_s"] or math.inf

    def holds(rate_per_s: float) -> bool:
        report(f"trying {units.hertz(rate_per_s)}")
        wanted_s = max(_SEARCH_CALLS / rate_per_s, _BUDGETS_IN_A_TRIAL * limit_s, _SHORTEST_TRIAL_S)
        fitting_s = min(wanted_s, _LONGEST_TRIAL_S)
        fitting_s *= QUICK_SHARE if load["is_quick"] else 1
        plan = trial_plan(load, rate_per_s, load["duration_s"] or fitting_s, pool.batch_s)
        plan = dataclasses.replace(plan, slow_ns=limit_s * 1e9, most_slow=plan.calls // 100)
        trials[rate_per_s] = trial = pool.trial(plan)
        p99_s = trial["latency_s"]["p99"] if trial["latency_s"] else 0
        held = why_over_budget(trial, budget) is None
        steps.append(
            {"rate_per_s": rate_per_s, "calls": trial["calls"], "p99_s": p99_s, "holds": held}
        )
        return held

    capacity_per_s = load["workers"] / (pool.batch_s / load["max_batch"] + _LOOP_S)
    best = highest_rate(holds, capacity_per_s)
    return best, trials[best or min(trials)], steps


def jitter(load: Load, cpus: Cpus) -> Trial:
    """Run the same loop for a short while around a call that does nothing."""
    rate_per_s = load["rate_per_s"] or _JITTER_RATE_PER_S
    plan = trial_plan(load, rate_per_s, min(load["duration_s"] or math.inf, _JITTER_S))
    with pinned(cpus):
        return trial_of(plan, [Worker(Service, ()).run(plan)])
