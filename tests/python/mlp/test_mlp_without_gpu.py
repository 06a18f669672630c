"""What an MLP does about devices where there is no GPU."""

import os
import pickle
import subprocess
import sys

import pytest

import tensortach as tt
from tensortach.base.errors import InputError

SCRIPT = """
import pickle, sys
import numpy as np
import tensortach as tt
from tensortach.base.errors import DeviceError

def refusal(call, *arguments):
    try:
        call(*arguments)
    except DeviceError as error:
        return str(error)

mlp, unpickled = tt.MLP([2, 3]), pickle.load(sys.stdin.buffer)
assert refusal(mlp.to, "cuda").startswith("there is no usable GPU: ")
assert (mlp.device, unpickled.device) == ("cpu", "cuda")
assert refusal(unpickled, [1, 2]).startswith("there is no usable GPU: ")
assert np.array_equal(unpickled.to("cpu")([1, 2]), mlp([1, 2]))
"""


@pytest.mark.parametrize("backend", ["", "numpy"])
def test_the_gpu_is_refused_and_a_model_from_one_is_not_lost(backend):
    from_a_gpu = tt.MLP([2, 3])
    from_a_gpu._device = "cuda"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TENSORTACH_BACKEND": backend}
    command = [sys.executable, "-c", SCRIPT]
    subprocess.run(command, input=pickle.dumps(from_a_gpu), env=environment, check=True)


def test_the_cpu_is_where_it_starts():
    mlp = tt.MLP([2, 3])
    assert mlp.to("cpu") is mlp
    assert mlp.device == "cpu"


@pytest.mark.parametrize("device", ["gpu", "cuda:1", None, 0])
def test_an_unknown_device(device):
    mlp = tt.MLP([2, 3])
    with pytest.raises(InputError, match="device"):
        mlp.to(device)
    assert mlp.device == "cpu"
