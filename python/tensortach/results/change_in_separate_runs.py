"""Did a benchmark change between two runs taken at different times? See docs/history.md."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from tensortach.results import comparison, statistics
from tensortach.results.comparison import Change, Comparison, Outcome
from tensortach.results.record import Machine, Run
from tensortach.results.timing import Timing, timings

# Family-wise confidence level, over the benchmarks. It leaves 1% for a false "slower".
SUITE_CONFIDENCE = 0.98
# Memory-bound code can slow by more than the calibration: allow for the square of its slowdown.
_MOST_SENSITIVITY = 2
# The smallest change that counts without a calibration, and where a side is a single figure.
UNSEEN_DRIFT = 0.15
LONE_FIGURE_NOISE = 0.5

_GATE = "`tensortach gate` times both sides in turns"


def compare(base: Run, new: Run, names: tuple[str, str], threshold: float) -> Comparison:
    before, after = timings(base), timings(new)
    changes = judge(before, after, threshold, _other_hardware(base["machine"], new["machine"]))
    _excuse_filtered_out(changes, new)
    confidence = SUITE_CONFIDENCE if any(change["low"] for change in changes) else None
    sides = comparison.side_of(base, names[0]), comparison.side_of(new, names[1])
    result = comparison.new_comparison(*sides, threshold, confidence)
    result["benchmarks"] = changes
    judged = [c["name"] for c in changes if c["ratio"] and c["verdict"] != "not comparable"]
    result["notes"] = _notes_on_data([(before[name], after[name]) for name in judged])
    if judged:
        result["notes"] += _notes_on_setting(base, new)
    if not before.keys() & after.keys():
        result["notes"].append("The two runs have no benchmark in common.")
    if untimed := len(before.keys() | after.keys()) - len(changes):
        result["notes"].append(f"Skipped, and timed on neither side: {untimed}.")
    return result


def judge(
    base: Mapping[str, Timing],
    new: Mapping[str, Timing],
    threshold: float,
    obstacle: str | None = None,
) -> list[Change]:
    """Judge each benchmark. If `obstacle` is given, it says why none is comparable."""
    pairs = {name: (base.get(name), new.get(name)) for name in (*base, *new)}
    intervals = sum(bool(a and b and _has_interval(a, b)) for a, b in pairs.values())
    # Bonferroni's correction: the intervals share the suite's chance of an error.
    confidence = 1 - (1 - SUITE_CONFIDENCE) / max(1, intervals)
    changes = []
    for name, (before, after) in pairs.items():
        change = comparison.new_change(name, before and before.time_s, after and after.time_s)
        found: tuple[Outcome, str | None] | None
        if not (before and after and change["ratio"]):
            states = ((side.status, side.reason) if side else None for side in (before, after))
            found = comparison.verdict_of_absence(*states)
        elif cause := obstacle or _difference(before.conditions, after.conditions):
            found = "not comparable", cause
        else:
            if _has_interval(before, after):
                ratio = statistics.unpaired_ratio(after.process_s, before.process_s, confidence)
                comparison.set_ratio(change, *ratio)
            found = _verdict(change, before, after, threshold)
        if found:
            change["verdict"], change["reason"] = found
            changes.append(change)
    return changes


def _excuse_filtered_out(changes: list[Change], new: Run) -> None:
    """A benchmark that the new run's --filter left out has not gone missing."""
    pattern = cast(Mapping[str, Any], new).get("suite", {}).get("filter")
    ran = {row["name"] for row in new["measurements"]}
    for change in changes if pattern else ():
        with suppress(re.error, OverflowError, RecursionError):
            if change["name"] not in ran and not re.search(pattern, change["name"]):
                change["verdict"] = "not comparable"
                change["reason"] = "the new run's --filter left it out"


def _has_interval(base: Timing, new: Timing) -> bool:
    return len(base.process_s) > 1 and len(new.process_s) > 1


def _drift(base: Timing, new: Timing) -> float | None:
    """Return the machine's slowdown: how many times as long the calibration took."""
    if base.calibration_s is None or new.calibration_s is None:
        return None
    return new.calibration_s / base.calibration_s


def _verdict(
    change: Change, base: Timing, new: Timing, threshold: float
) -> tuple[Outcome, str | None]:
    ratio, drift = change["ratio"], _drift(base, new)
    assert ratio is not None
    low, high = change["low"] or ratio, change["high"] or ratio
    verdict = comparison.verdict_of(low, high, threshold)
    if drift is not None and _is_explained(verdict, ratio, low, high, drift, threshold):
        moved = f"{max(drift, 1 / drift) - 1:.0%} {'slower' if drift > 1 else 'faster'}"
        effect = "hide a change" if verdict == "same" else "explain this"
        return "inconclusive", f"the machine itself ran {moved}, which could {effect}; {_GATE}"
    if verdict == "inconclusive":
        return verdict, f"the interval reaches across the threshold; {_GATE}"
    if verdict == "same" or (drift is not None and _has_interval(base, new)):
        return verdict, None
    doubt = _doubt(max(ratio, 1 / ratio) - 1, base, new)
    return ("inconclusive", doubt) if doubt else (verdict, None)


def _is_explained(
    verdict: Outcome, ratio: float, low: float, high: float, drift: float, threshold: float
) -> bool:
    """Return whether the verdict changes once the machine's own slowdown is divided out."""
    if verdict in ("slower", "faster"):
        most = drift**_MOST_SENSITIVITY
        return comparison.verdict_of(low / most, high / most, threshold) != verdict
    with_it, without_it = (comparison.verdict_of(r, r, threshold) for r in (ratio, ratio / drift))
    return with_it != without_it and comparison.verdict_of(drift, drift, threshold) != "same"


def _doubt(size: float, base: Timing, new: Timing) -> str | None:
    """Say why a change is too uncertain, for runs that lack an interval or a calibration."""
    if not _has_interval(base, new):
        if base.spread_s is None or new.spread_s is None:
            noise = f"lone figures can differ by {LONE_FIGURE_NOISE:.0%} for the same code"
            return noise if size < LONE_FIGURE_NOISE else None
        if base.spread_s[0] <= new.spread_s[1] and new.spread_s[0] <= base.spread_s[1]:
            return "the timings of the two sides overlap"
    if size < UNSEEN_DRIFT:
        return f"such runs can differ by {UNSEEN_DRIFT:.0%} for the same code; {_GATE}"
    return None


def _other_hardware(base: Machine, new: Machine) -> str | None:
    def hardware(machine: Machine) -> dict[str, Any]:
        gpu = machine["gpu"] and machine["gpu"]["name"]
        return {"cpu": machine["cpu"], "architecture": machine["architecture"], "gpu": gpu}

    return _difference(hardware(base), hardware(new))


def _difference(base: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """Describe the differences among the fields that both sides have."""
    if base == new:
        return None
    changed = [key for key in base if base[key] and new.get(key) and base[key] != new[key]]
    return "; ".join(f"{key} differs: {base[key]}, then {new[key]}" for key in changed) or None


def _notes_on_data(pairs: list[tuple[Timing, Timing]]) -> list[str]:
    bare = [pair for pair in pairs if not _has_interval(*pair)]
    lone = [pair for pair in bare if None in (pair[0].spread_s, pair[1].spread_s)]
    notes = []
    if len(bare) > len(lone):
        notes.append(
            "Timings from one process are correlated, so they give no interval. A change counts "
            f"only from {UNSEEN_DRIFT:.0%}, and only if the two sides' timings do not overlap."
        )
    if lone:
        notes.append(
            "A lone figure shows nothing of the noise, so it gives no interval, and a change "
            f"counts only from {LONE_FIGURE_NOISE:.0%}."
        )
    if any(_has_interval(*pair) and _drift(*pair) is None for pair in pairs):
        notes.append(
            "No calibration shows how the machine's speed changed between the runs. The intervals "
            f"leave that out, so a change counts only from {UNSEEN_DRIFT:.0%}."
        )
    return notes


def _notes_on_setting(base: Run, new: Run) -> list[str]:
    """Note the other differences. They stop no verdict, since they may be what is compared."""

    def setting(run: Run) -> dict[str, Any]:
        machine = cast(Mapping[str, Any], run["machine"])
        keys = ("logical_cpus", "cpu_quota", "system", "python", "numpy", "backend", "isa")
        model = cast(Mapping[str, Any], run).get("model") or {}
        shapes = [spec["row_shape"] for spec in model.get("inputs", [])]
        runtimes = ", ".join(sorted({row["runtime"] for row in run["measurements"]}))
        facts = {"model": model.get("name"), "input shape": shapes, "runtime": runtimes}
        return {**{key: machine[key] for key in keys}, **machine["packages"], **facts}

    notes = []
    if not (base["machine"]["cpu"] and new["machine"]["cpu"]):
        notes.append("The CPU is not named on both sides, and is taken to be the same.")
    if changed := _difference(setting(base), setting(new)):
        notes.append(f"Also, {changed}.")
    return notes
