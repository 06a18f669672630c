"""Formats `benchmark`'s result. Programs parse these keys and strings, so they are fixed."""

import contextlib
import platform
from collections.abc import Sequence
from typing import Any

import psutil

from tensortach.base import cuda_driver
from tensortach.base.errors import InputError
from tensortach.measure.machine import describe_machine
from tensortach.results import statistics


def timing(samples_s: Sequence[float]) -> dict[str, Any]:
    seconds, rates = statistics.spread(samples_s), statistics.spread_of_rates(samples_s)
    layout = "{} +/- {} [{}, {}]"
    return {
        "metrics": {
            f"{name}_{figure}": value
            for name, spread in (("batches_per_second", rates), ("seconds_per_batch", seconds))
            for figure, value in spread._asdict().items()
        },
        "human_readable": {
            "batch_latency": layout.format(*map(_duration, seconds)),
            "batches_per_second": layout.format(*(_scaled(rate, 1000, "") for rate in rates)),
        },
    }


def machine_info() -> dict[str, Any]:
    machine, memory = describe_machine(None), psutil.virtual_memory()
    frequency = gpus = None
    # Virtual machines and Arm boards often do not tell.
    with contextlib.suppress(OSError, AttributeError, NotImplementedError):
        clock = psutil.cpu_freq()
        if clock and (megahertz := clock.max or clock.current):
            frequency = f"{megahertz / 1000:.2f} GHz"
    with contextlib.suppress(InputError):
        gpu = cuda_driver.visible_gpu()
        gpus = [{"name": gpu.name, "memory": f"{gpu.memory_bytes / 2**20:.1f} MB"}]
    return {
        "system": {key: getattr(platform, key)() for key in ("system", "node", "release")},
        "cpu": {
            "model": machine["cpu"],
            "architecture": machine["architecture"],
            "cores": {"physical": machine["physical_cores"], "total": machine["logical_cpus"]},
            "frequency": frequency,
        },
        "memory": {key: size(getattr(memory, key)) for key in ("total", "used", "available")},
        "gpus": gpus,
    }


def size(count: int) -> str:
    return _scaled(count, 1024, "B")


def _scaled(value: float, step: int, unit: str) -> str:
    power = sum(value >= step**power for power in range(1, 5))
    return f"{value / step**power:.2f} {' KMGT'[power].strip()}{unit}".strip()


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.3f} s"
    return f"{seconds * 1e3:.3f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3f} \u00b5s"
