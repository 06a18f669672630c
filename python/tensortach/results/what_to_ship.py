"""Which candidate of a race should be shipped?"""

from collections.abc import Sequence

from tensortach.results import units
from tensortach.results.measurement import by_speed, speedup_over
from tensortach.results.record import Budget, Measurement, Verdict
from tensortach.results.statistics import is_faster, percentile

MAX_RELATIVE_ERROR = 0.05
_MIN_TOP1_AGREEMENT = 0.99

# Errors below this come from the order of float32 sums, and are no reason to prefer a candidate.
_ROUNDING_ERROR = 1e-5


def decide(
    batch_size: int,
    rows: Sequence[Measurement],
    reference: Measurement | None,
    budget: Budget | None = None,
) -> Verdict:
    """Recommends the fastest accurate candidate within the budget; in a tie, the most accurate."""
    ranked = by_speed(rows)
    rejected = {row["name"]: reason for row in ranked if (reason := _why_rejected(row, budget))}
    lack = "meets the budget" if budget else "ran accurately"
    fit = [row for row in ranked if row["name"] not in rejected]
    verdict: Verdict = {
        "batch_size": batch_size,
        "reference": reference["name"] if reference else None,
        "recommended": None,
        "tied_with": [],
        "rejected": rejected,
        "budget": budget,
        "summary": f"At batch {batch_size} there is nothing to recommend: no candidate {lack}.",
    }
    if not fit:
        return verdict
    # The lowest median can still lose round by round, so every pair of candidates is compared.
    beaten = [row for row in fit if any(_beats(other, row) for other in fit if other is not row)]
    leaders = [row for row in fit if row not in beaten] or fit[:1]
    choice = min(leaders, key=lambda row: (_error_above_rounding(row), row is not reference))
    ties = [row for row in leaders if row is not choice]
    verdict["recommended"] = choice["name"]
    verdict["tied_with"] = [row["name"] for row in ties]
    verdict["summary"] = _summary(choice, ties, _baseline(choice, fit, reference))
    return verdict


def misses_budget(verdict: Verdict) -> bool:
    return verdict["budget"] is not None and verdict["recommended"] is None


def _beats(row: Measurement, other: Measurement) -> bool:
    """Compares the times after idling if there are any: their middle halves must not overlap."""
    if row["idle"] and other["idle"]:
        return percentile(row["idle"]["samples_s"], 75) < percentile(other["idle"]["samples_s"], 25)
    return is_faster(speedup_over(row, other))


def _why_rejected(row: Measurement, budget: Budget | None) -> str | None:
    max_error = budget["max_error"] if budget else None
    reason = _inaccuracy(row, MAX_RELATIVE_ERROR if max_error is None else max_error)
    limit_s = budget["max_latency_s"] if budget else None
    if reason or limit_s is None or row["latency_s"] is None:
        return reason
    times_s = {"p99": row["latency_s"]["p99"]}
    if row["idle"]:
        times_s["median after idling"] = row["idle"]["latency_s"]["median"]
    for name, seconds in times_s.items():
        if seconds > limit_s:
            return f"its {name} of {units.duration(seconds)} is above {units.duration(limit_s)}"
    return None


def _inaccuracy(row: Measurement, max_error: float) -> str | None:
    error = row["error"]
    if error is None:
        # Random outputs cannot be compared, and float32 is then the only safe precision.
        is_random = "error" in row["unmeasured"]
        return (
            None if is_random and row["precision"] == "float32" else "its outputs were not checked"
        )
    if error["relative"] > max_error:
        return f"its error of {units.error(error['relative'])} is above {100 * max_error:g}%"
    agreement = error["top1_agreement"]
    if agreement is not None and agreement < _MIN_TOP1_AGREEMENT:
        return f"its top-1 agreement of {units.share(agreement)} is below {_MIN_TOP1_AGREEMENT:.0%}"
    return None


def _error_above_rounding(row: Measurement) -> float:
    return max(row["error"]["relative"] if row["error"] else 0, _ROUNDING_ERROR)


def _baseline(
    choice: Measurement, fit: Sequence[Measurement], reference: Measurement | None
) -> Measurement | None:
    """Returns the reference, or if that is of the chosen runtime, another runtime's best."""
    others = [row for row in fit if row["runtime"] != choice["runtime"]]
    if reference and reference is not choice and reference["latency_s"]:
        return others[0] if others and reference["runtime"] == choice["runtime"] else reference
    return others[0] if others else None


def _summary(choice: Measurement, ties: Sequence[Measurement], baseline: Measurement | None) -> str:
    text = f"At batch {choice['batch_size']}, ship {choice['name']}"
    idle, latency = choice["idle"], choice["latency_s"]
    if idle and latency:
        text += (
            f": {units.duration(idle['latency_s']['median'])} a call after idling for "
            f"{units.duration(idle['gap_s'])} ({units.duration(latency['median'])} back to back)"
        )
    elif latency:
        text += f": {units.duration(latency['median'])} a call"
    if baseline and not any(baseline is row for row in ties):
        speedup = speedup_over(choice, baseline)
        if idle and baseline["idle"]:
            ratio = baseline["idle"]["latency_s"]["median"] / idle["latency_s"]["median"]
            speedup = {"ratio": ratio, "low": None, "high": None}
        text += f", {units.times(speedup)} as fast as {baseline['name']}"
    if ties:
        *first, last = (row["name"] for row in ties)
        names = f"{', '.join(first)} and {last}" if first else last
        text += f". It is tied with {names} on speed, and no less accurate"
    return text + "."
