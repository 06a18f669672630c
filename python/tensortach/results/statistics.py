"""All of the statistics, as pure functions."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tensortach.results.record import Latency, Speedup

Blocks = Sequence[Sequence[Sequence[float]]]
"""Seconds per call, by process, then by round."""

CONFIDENCE = 0.95
_NORMAL_CRITICAL = 1.959964

# Near here exp() underflows in float32, and runtimes differ on where a logarithm becomes -inf.
_MASKED_LOGIT = -80
# A coarse clock can read zero for a call, and zero has no logarithm.
SHORTEST_S = 1e-9
# Caps an interval's half-width, in logarithms: two processes that disagree could overflow it.
_WIDEST_MARGIN = 50


def latency(samples_s: Sequence[float]) -> Latency:
    """Summarize call times. p90 and p99 are times that a call took, not interpolations."""
    samples = readable(samples_s)
    p90, p99 = np.quantile(samples, [0.9, 0.99], method="inverted_cdf")
    return {
        "median": float(np.median(samples)),
        "mean": float(samples.mean()),
        "p90": float(p90),
        "p99": float(p99),
        "max": float(samples.max()),
    }


class Spread(NamedTuple):
    """A summary of values, with the population's standard deviation."""

    mean: float
    std: float
    min: float
    max: float


def spread(samples_s: Sequence[float]) -> Spread:
    return _spread(readable(samples_s))


def spread_of_rates(samples_s: Sequence[float]) -> Spread:
    """Summarize calls per second. Their mean is not the reciprocal of the mean time."""
    return _spread(1 / readable(samples_s))


def readable(samples_s: Sequence[float]) -> npt.NDArray[np.float64]:
    """Return the times with any zero, from a coarse clock, raised to 1 ns."""
    return np.maximum(np.asarray(samples_s, np.float64), SHORTEST_S)


def percentile(samples: Sequence[float], percent: int) -> float:
    """Return the percentile as one of the values, not an interpolation."""
    return float(np.percentile(samples, percent, method="inverted_cdf"))


def median_of_fastest(samples: Sequence[float], percent: int) -> float:
    """Return the median of the fastest `percent` of the times, and of at least one."""
    return float(np.median(np.sort(samples)[: max(1, len(samples) * percent // 100)]))


def mean_and_deviation(groups: Sequence[Sequence[float]]) -> tuple[float, float]:
    """Return the mean and the standard deviation of the groups' means (0 for one group)."""
    means = np.array([readable(group).mean() for group in groups])
    return float(means.mean()), float(means.std(ddof=1)) if len(means) > 1 else 0.0


def speedup(blocks: Blocks, baseline: Blocks, confidence: float = CONFIDENCE) -> Speedup:
    """Return the baseline's time divided by ours, with a t interval across processes.

    Calls within a process are not independent, so each pair of processes gives one number: the
    median over rounds of the log-ratio of that round's two medians.
    """
    log_ratios = [
        _middle((_log_medians(theirs) - _log_medians(ours)).tolist())
        for ours, theirs in zip(blocks, baseline, strict=True)
    ]
    centre = float(np.mean(log_ratios))
    if len(log_ratios) < 2:
        return {"ratio": math.exp(centre), "low": None, "high": None}
    margin = t_margin(log_ratios, confidence)
    low, high = math.exp(centre - margin), math.exp(centre + margin)
    return {"ratio": math.exp(centre), "low": low, "high": high}


def t_margin(values: Sequence[float], confidence: float) -> float:
    """Return the half-width of the t interval around the mean of two or more values."""
    count = len(values)
    return t_critical(confidence, count - 1) * float(np.std(values, ddof=1)) / math.sqrt(count)


def unpaired_ratio(
    times_s: Sequence[float], baseline_s: Sequence[float], confidence: float
) -> tuple[float, float, float]:
    """Return our time divided by the baseline's, and Welch's interval. Each needs 2 values."""
    sides = [np.log(readable(side)) for side in (times_s, baseline_s)]
    centre = float(sides[0].mean() - sides[1].mean())
    variances = [float(side.var(ddof=1)) / len(side) for side in sides]
    margin = 0.0
    if total := sum(variances):
        shares = zip(variances, sides, strict=True)
        degrees = 1 / sum((variance / total) ** 2 / (len(side) - 1) for variance, side in shares)
        margin = min(t_critical(confidence, int(degrees + 1e-9)) * total**0.5, _WIDEST_MARGIN)
    return math.exp(centre), math.exp(centre - margin), math.exp(centre + margin)


def median(samples_s: Sequence[float]) -> float:
    return max(float(_middle(samples_s)), SHORTEST_S)


def geometric_mean(samples_s: Sequence[float]) -> float:
    return float(np.exp(np.log(readable(samples_s)).mean()))


def quartiles(samples_s: Sequence[float]) -> tuple[float, float]:
    """Return the lower and upper quartiles, each rounded outwards to one of the times."""
    ordered = np.sort(readable(samples_s))
    outside = (len(ordered) - 1) // 4
    return float(ordered[outside]), float(ordered[-1 - outside])


def is_faster(ratio: Speedup) -> bool:
    """Whether the whole interval lies above 1."""
    return ratio["low"] is not None and ratio["low"] > 1


def is_tie(ratio: Speedup) -> bool:
    """Whether the interval, if there is one, leaves open who is faster."""
    return not is_faster(ratio) and (ratio["high"] is None or ratio["high"] >= 1)


@lru_cache(maxsize=256)
def t_critical(confidence: float, degrees: int) -> float:
    """Return the t for which Student's distribution has `confidence` of its mass within +-t."""
    # With t = sqrt(degrees) tan(angle), the angle's density goes as cos(angle)^(degrees - 1).
    angles = np.linspace(0, math.pi / 2, 8193)
    density = np.cos((angles[:-1] + angles[1:]) / 2) ** (degrees - 1)
    mass = np.concatenate([[0], np.cumsum(density)]) / density.sum()
    return math.sqrt(degrees) * math.tan(np.interp(confidence, mass, angles))


def relative_error(values: npt.NDArray[Any], reference: npt.NDArray[Any]) -> float:
    """Return the relative L2 error. Against a reference of all zeros, any difference counts as 1.

    A reference with -inf holds logarithms or masked logits. Elements that both sides mask are
    left out of the sum, and any other -inf makes the error infinite.
    """
    if (pair := without_masked(values.ravel(), reference.ravel())) is None:
        return math.inf
    distance, size = np.linalg.norm(pair[0] - pair[1]), np.linalg.norm(pair[1])
    return float(distance / size) if size else float(distance > 0)


def without_masked(
    values: npt.NDArray[Any], reference: npt.NDArray[Any]
) -> tuple[npt.NDArray[Any], npt.NDArray[Any]] | None:
    """Return both as float64, with 0 where both are masked; or None if only one is."""
    ours, exact = values.astype(np.float64), reference.astype(np.float64)
    is_infinite = np.isneginf(ours) | np.isneginf(exact)
    if is_infinite.any():
        if (
            not np.isneginf(exact).any()
            or np.maximum(ours, exact)[is_infinite].max() > _MASKED_LOGIT
        ):
            return None
        ours[is_infinite] = exact[is_infinite] = 0
    return ours, exact


def ratio_interval(sums: npt.NDArray[Any], weights: npt.NDArray[Any]) -> tuple[float, float] | None:
    """Return the interval of `sum(sums) / sum(weights)`, from independent groups of samples."""
    groups = int(np.count_nonzero(weights))
    if groups < 2:
        return None
    ratio = sums.sum() / weights.sum()
    deviation = np.linalg.norm(sums - ratio * weights) * (groups / (groups - 1)) ** 0.5
    margin = t_critical(CONFIDENCE, groups - 1) * deviation / weights.sum()
    return float(ratio - margin), float(ratio + margin)


def share_interval(share: float, count: int) -> tuple[float, float]:
    """Return Wilson's interval for a share of `count` trials, which holds at 0 and 1 too."""
    spread = _NORMAL_CRITICAL**2 / count
    margin = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = ((share + spread / 2 + side) / (1 + spread) for side in (-margin, margin))
    return low if share else 0.0, high if share < 1 else 1.0


def neighbor_overlaps(
    vectors: npt.NDArray[Any], reference: npt.NDArray[Any], neighbors: int
) -> npt.NDArray[Any]:
    """Return, for each unit vector, the share of its nearest others that the reference has too."""
    ours, exact = vectors @ vectors.T, reference @ reference.T
    for similarities in (ours, exact):
        np.fill_diagonal(similarities, -np.inf)
    found = np.argpartition(ours, -neighbors, axis=1)[:, -neighbors:]
    farthest = np.partition(exact, -neighbors, axis=1)[:, -neighbors, np.newaxis]
    # Duplicates tie for a place, and any of them is right.
    return np.asarray((np.take_along_axis(exact, found, axis=1) >= farthest - 1e-6).mean(axis=1))


def top1(scores: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """Return each row's class. A single column is a probability, cut at 0.5."""
    return np.asarray(scores[:, 0] > 0.5 if scores.shape[1] == 1 else scores.argmax(axis=1), int)


def _spread(values: npt.NDArray[np.float64]) -> Spread:
    return Spread(*(float(of(values)) for of in (np.mean, np.std, np.min, np.max)))


def _middle(values: Sequence[float]) -> float:
    """Return the median. On a few values, NumPy's takes many times as long."""
    ordered, count = sorted(values), len(values)
    return (ordered[(count - 1) // 2] + ordered[count // 2]) / 2 if count else math.nan


def _log_medians(blocks: Sequence[Sequence[float]]) -> npt.NDArray[np.float64]:
    return np.log(readable([_middle(block) for block in blocks]))
