"""Frees and other clean-up, while the program captures a CUDA graph or the driver fails."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from streams import Stream

import tensortach as tt
from float64_reference import random_mlp, random_rows
from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.training import CudaMlpTrainer
from tensortach.backend.training_protocol import TrainOptions
from tensortach.base.errors import DeviceError

X = random_rows(6, 4)
OPTIONS = TrainOptions("squared_error", "sgd", 0.1, 0.0, 0.0, len(X), False, 0)


@pytest.fixture(autouse=True)
def _nothing_is_left_to_free():
    gc.collect()
    tt.trim_gpu_pool()


def tensor():
    return tt.Tensor(X, device="cuda")


def model():
    mlp = random_mlp([4, 9, 4]).cuda()
    mlp(X, "float16")
    return mlp


def trainer():
    return CudaMlpTrainer(random_mlp([4, 9, 4])._layers, OPTIONS, "float16")


def borrowed_tensor():
    return tt.Tensor.from_dlpack(CudaArray.upload(X))


def lent_tensor():
    return tensor().__dlpack__(stream=Stream().handle.value)


def profiler():
    with tt.Timer(made := tt.Profiler(), "step"):
        tensor() + 1
    return made


@pytest.mark.parametrize("is_blocking", [False, True], ids=["non-blocking", "blocking"])
@pytest.mark.parametrize("on_thread", [False, True], ids=["same thread", "other thread"])
@pytest.mark.parametrize("make", [tensor, model, trainer, borrowed_tensor, lent_tensor, profiler])
def test_a_free_during_a_capture_disturbs_nothing(core, make, on_thread, is_blocking):
    written = CudaArray.full((2,), False, np.bool_)
    before = core.cuda.memory_in_use()
    held, stream = [make()], Stream(is_blocking)
    tt.wait_for_gpu()
    with stream.capturing(), ThreadPoolExecutor(1) as pool:
        stream.fill(written, 1)
        pool.submit(held.clear).result() if on_thread else held.clear()
    stream.replay()
    assert written.tolist() == [True, True]
    tt.trim_gpu_pool()
    assert core.cuda.memory_in_use() == before


def test_the_emulator_ends_a_capture_as_the_driver_does(emulator):
    stream = Stream()
    with (
        pytest.raises(AssertionError, match="901"),
        stream.capturing(),
        pytest.raises(DeviceError, match="error 900"),
    ):
        tensor()


@pytest.mark.parametrize("make", [tensor, model, lent_tensor])
def test_a_postponed_free_happens_in_the_end(emulator, make):
    def live_blocks():
        calls = map(emulator.call_count, ("cuMemAllocFromPoolAsync", "cuMemFreeAsync"))
        return next(calls) - next(calls)

    before = live_blocks()
    held, stream = [make()], Stream(is_blocking=True)
    with stream.capturing():
        held.clear()
    assert live_blocks() == before + 1
    tt.trim_gpu_pool()
    assert live_blocks() == before


def test_postponed_frees_do_not_add_up(emulator):
    trims, frees = map(emulator.call_count, ("cuMemPoolTrimTo", "cuMemFreeAsync"))
    for _ in range(5):
        CudaArray.empty((2**23,)).__dlpack__(stream=-1)
    assert emulator.call_count("cuMemFreeAsync") - frees == 4
    assert emulator.call_count("cuMemPoolTrimTo") == trims


@pytest.mark.parametrize(
    ("make", "function"),
    [
        (tensor, "cuMemFreeAsync"),
        (tensor, "cuStreamIsCapturing"),
        (tensor, "cuThreadExchangeStreamCaptureMode"),
        (trainer, "cuMemFreeAsync"),
        (borrowed_tensor, "cuEventCreate"),
        (borrowed_tensor, "cuEventRecord"),
        (profiler, "cuEventElapsedTime_v2"),
    ],
)
def test_an_error_in_a_destructor_is_raised_by_the_next_wait(emulator, make, function):
    held = [make()]
    emulator.fail_call(function)
    held.clear()
    message = f"in an earlier clean-up, {function.removesuffix('_v2')} gives CUDA error 701"
    with pytest.raises(DeviceError, match=message):
        tt.wait_for_gpu()
    tt.wait_for_gpu()


@pytest.mark.parametrize("hidden", [9, 130], ids=["fused", "layer by layer"])
def test_a_training_step_on_another_stream_is_captured(hidden):
    layers, x, stream = random_mlp([4, hidden, 4])._layers, CudaArray.upload(X), Stream()
    tt.wait_for_gpu()
    direct, captured = (
        CudaMlpTrainer(layers, OPTIONS, "float16", s) for s in (0, stream.handle.value)
    )
    captured.step(x, x)
    with stream.capturing():
        captured.step(x, x)
    stream.replay()
    for _ in range(2):
        direct.step(x, x)
    np.testing.assert_array_equal(captured.parameters()[0][0], direct.parameters()[0][0])
