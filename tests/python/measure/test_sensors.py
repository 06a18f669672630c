"""Energy sensors and quotas, on made-up trees."""

import time
from pathlib import Path

import pytest

from tensortach.base.cgroups import cpu_quota
from tensortach.measure import metrics
from tensortach.measure.sensors import NoSensorError, Sensor, find_sensor, joules_of

HWMON = "bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1"
IIO = "bus/i2c/drivers/ina3221x/6-0040/iio:device0"


def write(root, folder, **files):
    (root / folder).mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (root / folder / name).write_text(f"{value}\n")


def zone(root, folder, name, joules):
    values = {"energy_uj": joules * 10**6, "max_energy_range_uj": 10**9}
    write(root, f"class/powercap/{folder}", name=name, **values)


def usage(find, device="cpu"):
    return metrics.usage_of_calls(sum, (range(1000),), 1e-5, device, find)


def test_a_counter_that_wraps(tmp_path):
    zone(tmp_path, "intel-rapl:0", "package-0", 990)
    stop = find_sensor("cpu", tmp_path).start()
    zone(tmp_path, "intel-rapl:0", "package-0", 10)
    assert stop() == 20


def test_only_packages_are_summed_and_each_once(tmp_path):
    zones = [
        ("intel-rapl:1", "psys", 10),
        ("intel-rapl:0", "package-0", 4),
        ("intel-rapl:0:0", "core", 1),
        ("intel-rapl-mmio:0", "package-0", 4),
    ]
    for folder, name, _ in zones:
        zone(tmp_path, folder, name, 0)
    stop = find_sensor("cpu", tmp_path).start()
    for arguments in zones:
        zone(tmp_path, *arguments)
    assert stop() == 4


def test_a_counter_for_root_only_gives_a_reason_and_an_estimate(tmp_path, monkeypatch):
    zone(tmp_path, "intel-rapl:0", "package-0", 1)
    read_text = Path.read_text

    def guarded(path, **options):
        if path.name == "energy_uj":
            raise PermissionError(13, "Permission denied")
        return read_text(path, **options)

    monkeypatch.setattr(Path, "read_text", guarded)
    found = usage(lambda device: find_sensor(device, tmp_path))
    assert "only root may read" in found.unmeasured["energy.idle_watts"]
    assert found.energy["source"] == "estimate: CPU seconds x 10 W a core"
    assert found.energy["watts"] == pytest.approx(found.cpu_percent / 10)
    assert (found.energy["is_estimate"], found.energy["idle_watts"]) == (True, None)


@pytest.mark.parametrize(
    ("folder", "files", "source", "watts"),
    [
        (
            HWMON,
            {"in1_label": "VDD_IN", "in1_input": 5000, "curr1_input": 1200}
            | {"in2_label": "VDD_SOC", "in2_input": 5000, "curr2_input": 300},
            "VDD_IN",
            6,
        ),
        (
            HWMON,
            {"in1_label": "GPU", "in1_input": 12000, "curr1_input": 500, "in7_label": "sum"}
            | {"in2_label": "CPU", "in2_input": 12000, "curr2_input": 250, "in3_label": "NC"},
            "GPU + CPU",
            9,
        ),
        (
            IIO,
            {"rail_name_0": "POM_5V_IN", "in_power0_input": 2500}
            | {"rail_name_1": "POM_5V_GPU", "in_power1_input": 900},
            "POM_5V_IN",
            2.5,
        ),
    ],
)
def test_a_jetsons_rails_are_integrated(folder, files, source, watts, tmp_path):
    write(tmp_path, folder, **files)
    sensor = find_sensor("cuda", tmp_path)
    start, stop = time.perf_counter(), sensor.start()
    time.sleep(0.05)
    joules, longest_s = stop(), time.perf_counter() - start
    assert sensor.source == f"jetson: {source}"
    assert 0.05 * watts <= joules <= longest_s * watts


def test_power_that_varies():
    assert joules_of([(0, 2), (1, 4), (3, 4)]) == 11


def test_the_window_spans_ten_steps_and_idle_power_is_apart():
    readings = iter([0.5, 8.0])
    found = usage(lambda device: Sensor("meter", 0.02, lambda: lambda: next(readings))).energy
    assert found["window_s"] >= 0.2
    assert found["watts"] == 8 / found["window_s"]
    assert 0 < found["idle_watts"] <= 0.5 / 0.2
    assert (found["source"], found["is_estimate"]) == ("meter", False)


def test_a_counter_that_stands_still_is_no_sensor():
    found = usage(lambda device: Sensor("rapl", 0.001, lambda: float))
    assert found.energy["is_estimate"]
    assert "does not move" in found.unmeasured["energy.idle_watts"]


def test_a_gpu_without_a_sensor_gets_no_estimate():
    def absent(device):
        raise NoSensorError("no NVML")

    found = usage(absent, "cuda")
    assert (found.energy["joules"], found.unmeasured) == (None, {"energy": "no NVML"})


def test_the_tightest_quota_above_the_process(tmp_path):
    write(tmp_path, "a", **{"cpu.max": "150000 100000"})
    write(tmp_path, "a/b", **{"cpu.max": "max 100000"})
    write(tmp_path, "cpu,cpuacct", **{"cpu.cfs_quota_us": 50000, "cpu.cfs_period_us": 100000})
    write(tmp_path, ".", two="0::/a/b", one="4:cpu,cpuacct:/docker/x", free="0::/")
    write(tmp_path, ".", swapped="4:cpuacct,cpu:/docker/x", other="3:cpuset:/")
    names = ("two", "one", "swapped", "other", "free", "absent")
    quotas = [cpu_quota(tmp_path, tmp_path / name) for name in names]
    assert quotas == [1.5, 0.5, 0.5, None, None, None]
