"""The CUDA paths, on stand-ins for the driver, NVML and the runtimes' devices."""

import sys
import time
import types
import uuid

import numpy as np
import onnxruntime
import pytest
import torch

import tensortach as tt
import torch_models
from race_helpers import Workload, by_name, quick_race
from tensortach import bench
from tensortach.base import cuda_driver
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.measure import metrics
from tensortach.measure.memory import load_and_track
from tensortach.measure.sensors import find_sensor
from tensortach.measure.task import MetricsRequest
from tensortach.models.eager import ModelFunction
from tensortach.racing.candidates import choose_candidates
from tensortach.runtimes import RUNTIMES, conversions
from tensortach.runtimes.adapter import Setup

VISIBLE = 5
FEED = {"x": np.ones((1, 784), np.float32)}


class Driver:
    """Of eight GPUs, CUDA sees the one that NVML numbers 5. Any other function is missing."""

    busy_until = 0.0

    def launch(self, seconds):
        self.busy_until = max(self.busy_until, time.perf_counter()) + seconds

    def cuCtxSynchronize(self):
        time.sleep(max(0, self.busy_until - time.perf_counter()))
        return 0

    def cuDeviceGetUuid_v2(self, identity, device):
        identity.raw = uuid.UUID(int=VISIBLE).bytes
        return 0

    def cuInit(self, flags):
        return 0

    def cuDeviceGet(self, device, ordinal):
        device.contents.value = ordinal
        return 0

    def cuDeviceGetName(self, name, size, device):
        name.value = b"Fake GPU"
        return 0

    def cuDeviceTotalMem_v2(self, size, device):
        size.contents.value = 2**33
        return 0


@pytest.fixture
def driver(monkeypatch):
    fake = Driver()
    monkeypatch.setattr(cuda_driver, "_driver", lambda: fake)
    return fake


@pytest.fixture
def nvml(driver, monkeypatch):
    fake = types.ModuleType("pynvml")
    fake.NVMLError = type("NVMLError", (Exception,), {})
    fake.millijoules, fake.used = [0] * 8, [2**30] * 8
    fake.nvmlInit = lambda: None
    fake.nvmlDeviceGetHandleByUUID = lambda name: uuid.UUID(name.removeprefix("GPU-")).int
    fake.nvmlDeviceGetTotalEnergyConsumption = lambda gpu: fake.millijoules[gpu]
    fake.nvmlDeviceGetPowerUsage = lambda gpu: 1000 * gpu
    fake.nvmlDeviceGetMemoryInfo = lambda gpu: types.SimpleNamespace(used=fake.used[gpu])
    monkeypatch.setitem(sys.modules, "pynvml", fake)
    return fake


def test_a_gpu_that_is_absent_is_an_error(monkeypatch):
    monkeypatch.setattr(cuda_driver, "_LIBRARY", "libabsent.so")
    cuda_driver._driver.cache_clear()
    with pytest.raises(InputError, match="'cuda' was asked for, but there is no usable GPU"):
        bench.race(device="cuda")


def test_the_visible_gpu_is_described(driver):
    assert cuda_driver.visible_gpu() == ("Fake GPU", f"GPU-{uuid.UUID(int=VISIBLE)}", 2**33)


def test_only_the_visible_gpus_energy_and_memory(nvml, tmp_path):
    stop = find_sensor("cuda", tmp_path).start()
    nvml.millijoules = [1000 * gpu for gpu in range(8)]
    assert stop() == VISIBLE

    workload = Workload()
    workload.load = lambda: setattr(nvml, "used", [2**30 + 100 * gpu for gpu in range(8)])
    assert load_and_track(workload, "cuda").memory["gpu_peak_bytes"] == 100 * VISIBLE


def test_a_gpu_without_an_energy_counter_has_its_power_integrated(nvml, tmp_path):
    def unsupported(gpu):
        raise nvml.NVMLError("Not Supported")

    nvml.nvmlDeviceGetTotalEnergyConsumption = unsupported
    start, stop = time.perf_counter(), find_sensor("cuda", tmp_path).start()
    time.sleep(0.02)
    assert 0.02 * VISIBLE <= stop() <= (time.perf_counter() - start) * VISIBLE


def test_a_kernel_that_returns_at_once_is_waited_for(driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    record = quick_race(
        lambda x: driver.launch(0.005) or x, np.ones((2, 3)), survey=MetricsRequest("cuda")
    )
    row = by_name(record)["python float32"]
    assert (row["device"], row["energy"]["joules"]) == ("cuda", None)
    assert min(row["samples_s"][0]) >= 0.005
    assert "[cuda]" in row["unmeasured"]["energy"]


def test_the_lineup_on_a_gpu():
    entries = choose_candidates(None, None, "cuda", "torch")
    assert {e.runtime.name for e in entries} == {"tensortach", "onnxruntime", "tensorrt", "torch"}
    assert [e.precision for e in entries if e.runtime.name == "tensortach"] == [
        "float32",
        "float16",
    ]
    with pytest.raises(UnsupportedModelError, match="only at float32, float16 on cuda"):
        choose_candidates(["tensortach"], ["int8"], "cuda")[0].check_available("cuda")


def test_torch_waits_in_every_stage(driver, monkeypatch):
    for owner in (torch.Tensor, torch.nn.Module):
        monkeypatch.setattr(owner, "to", lambda self, *where: self)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", driver.cuCtxSynchronize)
    module = torch_models.small_mlp()
    module.register_forward_hook(lambda *arguments: driver.launch(0.005))
    session = RUNTIMES["torch"].load(ModelFunction(module), Setup(device="cuda"))
    with session.running():
        assert not torch.backends.cudnn.allow_tf32
        stages = metrics.time_stages(session.stages(FEED))
    assert torch.backends.cudnn.allow_tf32
    assert list(stages) == ["to_gpu", "compute", "to_cpu"]
    assert stages["compute"]["median"] >= 0.005


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.skipif(onnxruntime.get_device() != "CPU", reason="it needs a build without CUDA")
@pytest.mark.parametrize("name", ["onnxruntime", "tensorrt"])
def test_onnx_runtime_never_falls_back_to_the_cpu(name, monkeypatch, tmp_path):
    tt.MLP([784, 3]).to_onnx(path := tmp_path / "model.onnx")
    with pytest.raises(UnsupportedModelError, match="onnxruntime-gpu"):
        RUNTIMES[name].load(path, Setup(device="cuda"))
    monkeypatch.setattr(onnxruntime, "get_available_providers", onnxruntime.get_all_providers)
    with pytest.raises(UnsupportedModelError, match=r"did not start|cannot load"):
        RUNTIMES[name].load(path, Setup(device="cuda"))


def test_onnx_runtimes_stages_and_float16(monkeypatch, tmp_path):
    """The real library, with the CPU standing in for the device."""
    mlp = tt.MLP([784, 3])
    mlp.to_onnx(tmp_path / "model.onnx")
    half = conversions.float16(tmp_path / "model.onnx", Setup("float16"), None, 1)
    session = RUNTIMES["onnxruntime"].load(half, Setup("float16"))
    assert session.read_back().precision == "float16"
    session._setup = Setup("float16", device="cuda")
    make, bind = onnxruntime.OrtValue.ortvalue_from_numpy, onnxruntime.IOBinding.bind_output
    monkeypatch.setattr(onnxruntime.OrtValue, "ortvalue_from_numpy", lambda a, *_: make(a.copy()))
    monkeypatch.setattr(onnxruntime.IOBinding, "bind_output", lambda b, name, *_: bind(b, name))
    *_, (result,) = (stage() for stage in session.stages(FEED).values())
    np.testing.assert_allclose(result, mlp(FEED["x"]), atol=5e-3)
