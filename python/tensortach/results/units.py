"""Figures as people read them."""

import math

from tensortach.results.record import Speedup


def three_digits(value: float) -> str:
    rounded = float(f"{value:.3g}")
    decimals = max(0, 2 - math.floor(math.log10(rounded))) if rounded else 0
    return f"{rounded:.{decimals}f}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= 0.9995 * size:
            return f"{three_digits(seconds / size)} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def rate(per_second: float) -> str:
    for prefix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if per_second >= 0.9995 * size:
            return three_digits(per_second / size) + prefix
    return three_digits(per_second)


def share(fraction: float) -> str:
    """Rounded down, so that 98.99% does not read as 99.0%."""
    return "100%" if fraction == 1 else f"{math.floor(fraction * 1000 + 1e-9) / 10:.1f}%"


def times(speedup: Speedup) -> str:
    ratio, low, high = speedup["ratio"], speedup["low"], speedup["high"]
    interval = "" if low is None or high is None else f" ({_factor(low)}-{_factor(high)})"
    return f"{_factor(ratio)}x{interval}"


def _factor(value: float) -> str:
    return f"{value:.2f}" if 0.01 <= value < 1 else three_digits(value)
