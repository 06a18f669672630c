"""Which candidate of a load test meets the budget, and which should be shipped?"""

import math
from collections.abc import Mapping, Sequence

from tensortach.base.text import counted
from tensortach.results import units
from tensortach.results.load_record import Load, LoadBudget, LoadMeasurement, LoadRecord, Trial
from tensortach.results.output_limits import ROUNDING_ERROR
from tensortach.results.record import Verdict

# Each candidate is tested once, so a smaller lead than this may be the machine's drift.
TIE = 0.1


def why_over_budget(trial: Trial, budget: LoadBudget) -> str | None:
    """Say how a trial misses the budget. An overloaded one misses any budget."""
    latency, calls, missed = trial["latency_s"], trial["calls"], trial["missed"]
    if trial["overloaded"]:
        answered, rate = (
            units.hertz(x or 0) for x in (trial["answered_per_s"], trial["rate_per_s"])
        )
        return f"it is overloaded: calls arrive at {rate}, and it answers at {answered}"
    limit_s, share = budget["max_p99_s"], budget["max_missed"]
    if latency and limit_s is not None and latency["p99"] > limit_s:
        return f"its p99 of {units.duration(latency['p99'])} is above {units.duration(limit_s)}"
    if share is not None and missed > share * calls * (1 + 1e-9):
        allowed = f", more than {100 * share:g}%" if share else ""
        return f"it missed {missed:,} of {counted(calls, 'deadline')}{allowed}"
    return None


def ranked(rows: Sequence[LoadMeasurement]) -> list[LoadMeasurement]:
    """Return the candidates that ran, best first: by their highest rate, and then by p99."""
    ran = [row for row in rows if row["status"] == "ok" and row["latency_s"]]
    return sorted(ran, key=lambda row: (-(row["max_rate_per_s"] or 0), _p99(row)))


def decide(
    checked: Verdict, rows: Sequence[LoadMeasurement], load: Load, budget: LoadBudget
) -> Verdict:
    """Recommend the best accurate candidate within the budget; in a tie, the most accurate.

    `checked` is the verdict of the race that checked the outputs. It rejects the inaccurate.
    """
    inaccurate, batch_size = checked["rejected"], checked["batch_size"]
    rejected = {}
    for row in ranked(rows):
        reason = why_over_budget(row, budget)
        if reason and load["rate_per_s"] is None:
            reason = f"even at {units.hertz(row['rate_per_s'] or 0)}, {reason}"
        if reasons := [text for text in (inaccurate.get(row["name"]), reason) if text]:
            rejected[row["name"]] = "; ".join(reasons)
    fit = [row for row in ranked(rows) if row["name"] not in rejected]
    leaders = [row for row in fit if row is fit[0] or _is_tied(row, fit[0])]
    choice = min(leaders, key=_preference, default=None)
    if choice is None:
        summary = _nothing_fits(ranked(rows), rejected, inaccurate, load, batch_size)
    else:
        summary = _summary(choice, load, budget, batch_size)
        if choice["name"] in checked.get("undecided", {}):
            summary += " Too few samples were checked to be sure of its outputs."
    return {
        **checked,
        "recommended": choice["name"] if choice else None,
        "tied_with": [row["name"] for row in leaders if row is not choice],
        "rejected": rejected,
        "summary": summary + " This is a rough answer, from a quick test." * load["is_quick"],
    }


def exit_status(record: LoadRecord) -> int:
    """Return 1 if a candidate failed, or if at some batch size there is none to ship or export."""
    has_failed = any(row["status"] == "failed" for row in record["measurements"])
    ships = (each["recommended"] and each.get("exported", True) for each in record["verdicts"])
    return int(has_failed or not all(ships))


def _p99(row: LoadMeasurement) -> float:
    return row["latency_s"]["p99"] if row["latency_s"] else math.inf


def _is_tied(row: LoadMeasurement, best: LoadMeasurement) -> bool:
    if row["max_rate_per_s"] and best["max_rate_per_s"]:
        return row["max_rate_per_s"] * (1 + TIE) >= best["max_rate_per_s"]
    # A small model's p99 is mostly the machine's delay in waking it, which says nothing about it.
    waking_s = row["wake_up_s"]["p99"] if row["wake_up_s"] else 0
    service_s = row["service_s"]["p99"] if row["service_s"] else 0
    return max(_p99(row) - waking_s, service_s) <= _p99(best) * (1 + TIE)


def _preference(row: LoadMeasurement) -> tuple[float, int, float, float]:
    """Order tied candidates: by error, threads, the highest rate, and the model's own time."""
    error = max(row["error"]["relative"] if row["error"] else 0, ROUNDING_ERROR)
    service_s = row["service_s"]["median"] if row["service_s"] else 0
    return error, row["threads"] or 1, -(row["max_rate_per_s"] or 0), service_s


def _opening(load: Load, batch_size: int) -> str:
    rate = "" if load["rate_per_s"] is None else f" and {units.hertz(load['rate_per_s'])}"
    return f"At batch {batch_size}{rate}"


def _summary(choice: LoadMeasurement, load: Load, budget: LoadBudget, batch_size: int) -> str:
    text = f"{_opening(load, batch_size)}, ship {choice['name']}: "
    if choice["max_rate_per_s"]:
        return text + (
            f"it holds a p99 of {units.duration(budget['max_p99_s'] or 0)} "
            f"up to {units.hertz(choice['max_rate_per_s'])}."
        )
    text += f"its p99 is {units.duration(_p99(choice))}"
    if load["deadline_s"] is not None:
        missed = f"{choice['missed']:,}" if choice["missed"] else "none"
        text += (
            f", and it missed {missed} of {counted(choice['calls'], 'deadline')} "
            f"of {units.duration(load['deadline_s'])}"
        )
    return text + "."


def _nothing_fits(
    rows: Sequence[LoadMeasurement],
    rejected: Mapping[str, str],
    inaccurate: Mapping[str, str],
    load: Load,
    batch_size: int,
) -> str:
    accurate = [row for row in rows if row["name"] not in inaccurate]
    if not accurate:
        return f"{_opening(load, batch_size)}, no candidate ran accurately."
    nearest = min(accurate, key=lambda row: (row["overloaded"], row["missed"] / row["calls"]))
    lack = "keeps up" if nearest["overloaded"] else "meets the budget"
    return (
        f"{_opening(load, batch_size)}, no candidate {lack}. "
        f"The nearest is {nearest['name']}: {rejected[nearest['name']]}."
    )
