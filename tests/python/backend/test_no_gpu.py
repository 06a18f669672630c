"""The names of devices; and asking for a GPU where there is none."""

import os
import subprocess
import sys

import pytest
import torch

import tensortach as tt
from tensortach import Tensor, backend, nn
from tensortach.backend.cuda.device import parse_device
from tensortach.backend.numpy_backend import NumpyBackend
from tensortach.base.errors import DeviceError, InputError

ASKS = [
    "Tensor.ones(2).to('cuda')",
    "Tensor.zeros(0, device='cuda')",
    "Tensor([1], device='cuda:0')",
    "nn.ReLU().cuda()",
    "model.to('cuda')",
    "tt.allow_tf32()",
    "tt.wait_for_gpu()",
    "tt.trim_gpu_pool()",
]


def test_names_of_devices():
    names = ["cpu", torch.device("cpu"), "cuda", "cuda:0", torch.device("cuda", 0)]
    assert list(map(parse_device, names)) == ["cpu"] * 2 + ["cuda"] * 3
    for device in ("gpu", "CUDA", "cuda:", "", None, 0, torch.device("meta"), torch.float32):
        with pytest.raises(InputError, match="choose 'cpu' or 'cuda'"):
            Tensor(1).to(device)
    for device in ("cuda:1", torch.device("cuda", 7)):
        with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES"):
            nn.ReLU().to(device)


def test_a_move_to_the_cpu_changes_nothing():
    layer = nn.Linear(2, 2)
    weight, values = layer.weight, layer.weight.data
    assert layer.to("cpu").cpu().weight is weight.to("cpu") is weight
    assert (weight.data is values, weight.device) == (True, "cpu")


@pytest.mark.parametrize("ask", ASKS)
def test_the_numpy_backend_has_no_gpu(ask, monkeypatch):
    monkeypatch.setattr(backend, "active", NumpyBackend())
    model = nn.Linear(2, 2)
    with pytest.raises(DeviceError, match="no usable GPU: the NumPy backend"):
        eval(ask)
    assert model([1, 2]).device == "cpu"
    assert not tt.has_gpu()


def test_without_a_card_each_way_to_it_is_an_error():
    script = f"""
import tensortach as tt
from tensortach import Tensor, nn
model = nn.Linear(2, 2)
for ask in {ASKS}:
    try:
        eval(ask)
    except RuntimeError as error:
        print(error)
assert model([1, 2]).device == "cpu"
"""
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.count("there is no usable GPU: ") == len(ASKS)
