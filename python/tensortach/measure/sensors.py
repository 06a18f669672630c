"""Energy sensors: RAPL, a Jetson's power rails, and NVML."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from tensortach.base import cuda_driver
from tensortach.base.errors import UserError, one_line
from tensortach.base.optional import require
from tensortach.measure.poller import Poller

_SYSFS = Path("/sys")

# These feed all the other rails, which would otherwise be counted twice.
_WHOLE_BOARD = ("VDD_IN", "POM_5V_IN")
# On the AGX Orin this rail is a part of VIN_SYS_5V0.
_INNER_RAILS = ("VDDQ_VDD2_1V8AO",)
_POLL_S = 0.02


class NoSensorError(Exception):
    """There is no usable sensor. The message goes into the record."""


@dataclass(frozen=True)
class Sensor:
    """`start()` returns a function that gives the joules used since. It updates each `step_s`."""

    source: str
    step_s: float
    start: Callable[[], Callable[[], float]]


def find_sensor(device: str, root: Path | None = None) -> Sensor:
    """Find the device's sensor. A Jetson's rails come first: its NVML has no energy counter."""
    root = root or _SYSFS
    if rails := _jetson_rails(root):
        return rails
    return Nvml().sensor() if device == "cuda" else _rapl(root)


def _rapl(root: Path) -> Sensor:
    """Sum the package zones only. The psys, core and mmio zones overlap with them."""
    zones: dict[str, Path] = {}
    for zone in sorted(root.glob("class/powercap/intel-rapl:*")):
        if (name := _text(zone / "name")).startswith("package"):
            zones.setdefault(name, zone)
    if not zones:
        raise NoSensorError("this machine has no RAPL counter or power rail")
    ranges = [_number(zone / "max_energy_range_uj") for zone in zones.values()]

    def read() -> list[float]:
        return [_number(zone / "energy_uj") for zone in zones.values()]

    def start() -> Callable[[], float]:
        before = read()
        return lambda: sum(
            (new - old) % size / 1e6 for old, new, size in zip(before, read(), ranges, strict=True)
        )

    read()
    # The counter moves every millisecond, but unevenly on CPUs that filter it against leaks.
    return Sensor("rapl", 0.02, start)


def _jetson_rails(root: Path) -> Sensor | None:
    """Find the power rails. Newer kernels give mV and mA under hwmon, and older ones mW."""
    rails: dict[str, list[Path]] = {}
    for label in sorted(root.glob("bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[123]_label")):
        channel = label.name[2]
        rails[_text(label)] = [label.with_name(f"{kind}{channel}_input") for kind in ("in", "curr")]
    for label in sorted(root.glob("bus/i2c/drivers/ina3221x/*/iio:device*/rail_name_[012]")):
        rails[_text(label)] = [label.with_name(f"in_power{label.name[-1]}_input")]
    names = [name for name in _WHOLE_BOARD if name in rails][:1]
    names = names or [name for name in rails if name not in ("NC", *_INNER_RAILS)]
    if not names:
        return None

    def watts() -> float:
        return sum(math.prod(_number(file) / 1e3 for file in rails[name]) for name in names)

    watts()
    return Sensor(f"jetson: {' + '.join(names)}", 0.1, partial(_integrate, watts))


class Nvml:
    """The one GPU that CUDA uses, found by its UUID."""

    def __init__(self) -> None:
        try:
            self._nvml = require("pynvml")
            uuid = cuda_driver.visible_gpu().uuid
        except UserError as error:
            raise NoSensorError(str(error)) from error
        self._ask("nvmlInit")
        self._handle = self._ask("nvmlDeviceGetHandleByUUID", uuid)

    def used_bytes(self) -> float:
        return float(self._ask("nvmlDeviceGetMemoryInfo", self._handle).used)

    def sensor(self) -> Sensor:
        """Use the energy counter, or before Volta the power, which may average over a second."""
        try:
            self._joules()
        except NoSensorError:
            self._watts()
            return Sensor("nvml: power", 0.5, partial(_integrate, self._watts))
        return Sensor("nvml", 0.1, self._start)

    def _start(self) -> Callable[[], float]:
        before = self._joules()
        return lambda: self._joules() - before

    def _joules(self) -> float:
        return float(self._ask("nvmlDeviceGetTotalEnergyConsumption", self._handle)) / 1e3

    def _watts(self) -> float:
        return float(self._ask("nvmlDeviceGetPowerUsage", self._handle)) / 1e3

    def _ask(self, function: str, *arguments: object) -> Any:
        try:
            return getattr(self._nvml, function)(*arguments)
        except self._nvml.NVMLError as error:
            raise NoSensorError(f"{function} fails: {one_line(error)}") from error


def joules_of(readings: Sequence[tuple[float, float]]) -> float:
    """Integrate readings of seconds and watts."""
    return sum((end - start) * (a + b) / 2 for (start, a), (end, b) in pairwise(readings))


def _integrate(watts: Callable[[], float]) -> Callable[[], float]:
    poller = Poller(watts, _POLL_S)
    return lambda: joules_of(poller.stop())


def _number(file: Path) -> float:
    try:
        return float(_text(file))
    except ValueError:
        raise NoSensorError(f"{file} holds no number") from None


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except PermissionError:
        raise NoSensorError(f"only root may read {file}: sudo chmod a+r opens it") from None
    except OSError as error:
        raise NoSensorError(f"cannot read {file}: {error.strerror}") from error
