"""Measures what is not the hot latency: CPU use, energy, cold calls and a call's stages."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tensortach.measure.loop import Clock, time_calls
from tensortach.measure.sensors import NoSensorError, Sensor, find_sensor
from tensortach.profiling import MemoryTracker
from tensortach.results import statistics
from tensortach.results.measurement import no_energy
from tensortach.results.record import Energy, Idle, Latency

_WATTS_PER_CORE = 10.0
_ESTIMATE = f"estimate: CPU seconds x {_WATTS_PER_CORE:g} W a core"

_CPU_WINDOW_S = 0.05
_STEPS_IN_A_WINDOW = 10
_COLD_CALLS, _MIN_COLD_CALLS, _COLD_BUDGET_S = 20, 5, 1.0
_STAGE_CALLS, _STAGE_BUDGET_S = 100, 0.5


@dataclass
class Usage:
    """100% is one core. `energy["joules"]` is for one call."""

    cpu_percent: float
    energy: Energy
    unmeasured: dict[str, str] = field(default_factory=dict)


def usage_of_calls(
    function: Callable[..., object],
    arguments: tuple[Any, ...],
    call_s: float,
    device: str = "cpu",
    find: Callable[[str], Sensor] = find_sensor,
) -> Usage:
    """Measure back-to-back calls over ten or more sensor updates, after as long a rest."""
    window_s = _CPU_WINDOW_S

    def busy() -> int:
        count = max(1, math.ceil(window_s / 10 / max(call_s, 1e-7)))
        calls, deadline = 0, time.perf_counter() + window_s
        while time.perf_counter() < deadline:
            calls += len(time_calls(function, arguments, count))
        return calls

    try:
        sensor = find(device)
        window_s = max(window_s, _STEPS_IN_A_WINDOW * sensor.step_s)
        rest, work = _watch(lambda: time.sleep(window_s), sensor), _watch(busy, sensor)
        if work.joules > 0:
            return work.usage(work.joules, sensor.source, idle_watts=rest.joules / rest.wall_s)
        no_sensor = f"the {sensor.source} counter does not move"
    except NoSensorError as error:
        no_sensor = str(error)
    work = _watch(busy, None)
    usage = work.usage(_WATTS_PER_CORE * work.cpu_s, _ESTIMATE, idle_watts=None)
    if device != "cpu":
        return Usage(usage.cpu_percent, no_energy(), {"energy": no_sensor})
    return Usage(usage.cpu_percent, usage.energy, {"energy.idle_watts": no_sensor})


def resident_around_call(
    function: Callable[..., object], arguments: tuple[Any, ...]
) -> tuple[int, int, int]:
    """Return the resident bytes before a call, at its peak, and after it."""
    import psutil  # Imported here, since no worker needs it.

    process = psutil.Process()
    with MemoryTracker() as tracker:
        before = process.memory_info().rss
        function(*arguments)
    after = before + tracker.report()["current_bytes"]
    return before, before + tracker.peak(), after


def time_after_idle(
    function: Callable[..., object],
    arguments: tuple[Any, ...],
    gap_s: float,
    clock: Clock = time.perf_counter_ns,
    sleep: Callable[[float], None] = time.sleep,
) -> Idle:
    samples: list[float] = []
    deadline = clock() + _COLD_BUDGET_S * 1e9
    while len(samples) < (_COLD_CALLS if clock() < deadline else _MIN_COLD_CALLS):
        sleep(gap_s)
        samples += time_calls(function, arguments, 1, clock)
    return {"gap_s": gap_s, "samples_s": samples, "latency_s": statistics.latency(samples)}


def time_stages(
    stages: Mapping[str, Callable[[], object]], clock: Clock = time.perf_counter_ns
) -> dict[str, Latency] | None:
    timed = {}
    for name, stage in stages.items():
        call_s = time_calls(stage, (), 2, clock)[-1]
        count = max(3, min(_STAGE_CALLS, int(_STAGE_BUDGET_S / max(call_s, 1e-9))))
        timed[name] = statistics.latency(time_calls(stage, (), count, clock))
    return timed or None


@dataclass
class _Window:
    result: Any
    wall_s: float
    cpu_s: float
    joules: float

    def usage(self, joules: float, source: str, idle_watts: float | None) -> Usage:
        energy: Energy = {
            "joules": joules / self.result,
            "source": source,
            "is_estimate": source == _ESTIMATE,
            "watts": joules / self.wall_s,
            "idle_watts": idle_watts,
            "window_s": self.wall_s,
        }
        return Usage(100 * self.cpu_s / self.wall_s, energy)


def _watch(work: Callable[[], object], sensor: Sensor | None) -> _Window:
    stop = sensor.start() if sensor else float
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    try:
        result = work()
        cpu_s, wall_s = time.process_time() - cpu_s, time.perf_counter() - wall_s
    finally:
        joules = stop()
    return _Window(result, wall_s, cpu_s, joules)
