"""Parses and formats times, sizes, shares and ratios."""

import math
import re
from collections.abc import Callable
from typing import Any

from tensortach.base.errors import InputError
from tensortach.results.record import Speedup

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}
_TYPED_SECONDS = SECONDS | {"min": 60.0, "h": 3600.0}


def parse_duration(text: str, flag: str) -> float:
    """Return seconds. A number with no unit is refused, since it could mean s or ms."""
    found = re.fullmatch(r"\s*(\d*\.?\d+(?:e-?\d+)?)\s*(\w+)\s*", text.lower())
    if not found or found[2] not in _TYPED_SECONDS:
        raise InputError(f"{flag} takes a time with its unit, such as 5ms or 200us, not {text!r}")
    return float(found[1]) * _TYPED_SECONDS[found[2]]


def parse_rate(text: str, flag: str) -> float:
    """Return calls a second, from a plain number or from one such as 1kHz, 50Hz or 200/s."""
    found = re.fullmatch(r"\s*(\d*\.?\d+(?:[eE]-?\d+)?)\s*([kKM]?)(?i:hz|/s|qps|rps)?\s*", text)
    if not found:
        raise InputError(f"{flag} takes calls a second, such as 200, 50Hz or 1kHz, not {text!r}")
    return float(found[1]) * {"": 1, "k": 1e3, "m": 1e6}[found[2].lower()]


def parse_share(text: str, flag: str) -> float:
    try:
        number = text.strip()
        share = float(number[:-1]) / 100 if number.endswith("%") else float(number)
    except ValueError:
        share = math.nan
    if not 0 <= share < (math.inf if number.endswith("%") else 1):
        raise InputError(f"{flag} takes a share, such as 1% or 0.01, not {text!r}")
    return share


def parse_threshold(percent: str | float) -> float:
    """Return --threshold as a fraction. It is given in percent, with or without the %."""
    try:
        number = float(str(percent).strip().removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"--threshold takes a percentage of 0 or more, such as 5, not {percent!r}")
    return number / 100


def parse_pattern(text: str | None, flag: str) -> re.Pattern[str] | None:
    """Compile a regular expression. An empty one, as from an unset variable, counts as none."""
    try:
        return re.compile(text) if text else None
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"{flag} {text!r} is not a valid regex: {error}") from None


def check_unit(unit: str | None) -> None:
    if unit is not None and unit not in SECONDS:
        raise InputError(f"--unit takes s, ms, us or ns, not {unit!r}")


def or_dash(value: Any, show: Callable[[Any], str]) -> str:
    """Format a figure that may be missing."""
    return "-" if value is None else show(value)


def three_digits(value: float) -> str:
    if 1e-4 <= value < 999:  # The usual case, quickly: "g" then writes no exponent.
        return f"{value:#.3g}".removesuffix(".")
    rounded = float(f"{value:.3g}")
    decimals = max(0, 2 - math.floor(math.log10(rounded))) if rounded else 0
    return f"{rounded:.{decimals}f}"


def duration(seconds: float, unit: str | None = None) -> str:
    """Format a time in `unit`, or else in the unit that suits it."""
    if unit:
        return f"{three_digits(seconds / SECONDS[unit])} {unit}"
    for name, step in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= 0.9995 * step:
            return f"{three_digits(seconds / step)} {name}"
    return f"{seconds * 1e9:.0f} ns"


def rate(per_second: float) -> str:
    for prefix, step in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if per_second >= 0.9995 * step:
            return three_digits(per_second / step) + prefix
    return three_digits(per_second)


def hertz(per_second: float) -> str:
    """Format a rate of calls, such as 1.50 kHz."""
    digits = rate(per_second).rstrip("GMk")
    return f"{digits} {rate(per_second).removeprefix(digits)}Hz"


def size(count: int) -> str:
    for unit, step in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= step:
            return f"{three_digits(count / step)} {unit}"
    return f"{count} B"


def energy(joules: float) -> str:
    """Format joules, with the same SI prefixes as a time."""
    return duration(joules).removesuffix("s") + "J"


def share(fraction: float) -> str:
    """Format a percentage rounded down, so that 98.99% does not read as 99.0%."""
    return "100%" if fraction == 1 else f"{math.floor(fraction * 1000 + 1e-9) / 10:.1f}%"


def error(fraction: float) -> str:
    """Format a relative error as a percentage, with three digits."""
    if 0 < fraction < 1e-5:
        return "<0.001%"
    return f"{100 * fraction:,.0f}%" if fraction >= 1 else f"{100 * fraction:.3g}%"


def percent(fraction: float) -> str:
    """Format a whole percentage. A small share reads "under 1%", never "0%"."""
    return "under 1%" if 0 < fraction <= 0.005 else f"{fraction:.0%}"


def times(speedup: Speedup) -> str:
    ratio, low, high = speedup["ratio"], speedup["low"], speedup["high"]
    interval = "" if low is None or high is None else f" ({_factor(low)}-{_factor(high)})"
    return f"{_factor(ratio)}x{interval}"


def _factor(value: float) -> str:
    if not 1e-4 <= value < 1e6:
        return f"{value:.0e}"
    return f"{value:.2f}" if 0.01 <= value < 1 else three_digits(value)
