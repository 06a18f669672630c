"""An MLP on the GPU, as Python's users meet it."""

import copy
import ctypes
import gc
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tensortach as tt
from float64_reference import assert_close, mlp_output, random_mlp, random_rows
from model_files import fixture
from profiling_helpers import built
from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.mlp import CudaMlp
from tensortach.backend.training_protocol import TrainOptions
from tensortach.base.errors import DeviceError, InputError, UnsupportedModelError
from tensortach.mlp.readout import Readout

X = random_rows(6, 4)


@pytest.fixture
def mlp():
    return random_mlp([4, 9, 4]).to("cuda")


def on_gpu(values):
    return tt.Tensor(np.asarray(values)).to("cuda")


def on_host(tensor):
    assert tensor.device == "cuda"
    return tensor.cpu().numpy()


def assert_answers(mlp, y, x=X):
    np.testing.assert_allclose(y, mlp_output(mlp, x, "float32"), atol=2e-3, equal_nan=False)


def test_it_moves_in_place_and_gives_its_memory_back(core):
    gc.collect()
    mlp, before = random_mlp([4, 9, 4]), core.cuda.memory_in_use()
    expected = mlp(X)
    assert (mlp.to("cuda:0") is mlp, mlp.device) == (True, "cuda")
    assert_close(mlp(X), expected)
    assert core.cuda.memory_in_use() > before
    assert (mlp.cpu() is mlp, mlp.device, core.cuda.memory_in_use()) == (True, "cpu", before)
    assert np.array_equal(mlp(X), expected)


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("x", [X, X[0], X.reshape(2, 3, 4), X[:0], X[::-2], X.astype(np.float16)])
def test_each_shape_on_the_host_and_on_the_gpu(mlp, precision, x):
    y = mlp(x, precision)
    assert (type(y), y.dtype) == (np.ndarray, np.float32)
    assert_answers(mlp, y, x)
    y = mlp(on_gpu(x), precision)
    assert (type(y), on_host(y).dtype) == (tt.Tensor, np.float32)
    assert_answers(mlp, on_host(y), x)


def test_a_strided_tensor(mlp):
    transposed = on_gpu(X.T.copy()).T
    assert_answers(mlp, on_host(mlp(transposed, "float16")))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_another_librarys_array_is_borrowed(mlp, dtype):
    array = CudaArray.upload(X.astype(dtype))
    foreign = SimpleNamespace(
        __dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__
    )
    assert_answers(mlp, on_host(mlp(foreign, "float16")))
    assert mlp(foreign, "float16", foreign) is foreign
    assert_answers(mlp, array.download())


def test_out(mlp):
    host, x = np.empty_like(X), on_gpu(X)
    assert mlp(X, out=host) is host
    assert_answers(mlp, host)
    assert mlp(x, "float16", out=x) is x
    assert_answers(mlp, on_host(x))


def test_a_graph_notices_that_out_was_written(mlp):
    factor, x = on_gpu(X).requires_grad_(), on_gpu(X)
    loss = (factor * x).sum()
    mlp(on_gpu(X), out=x)
    with pytest.raises(RuntimeError, match="in place"):
        loss.backward()


def test_a_model_on_the_cpu_refuses_a_tensor_on_the_gpu(mlp):
    with pytest.raises(InputError, match=r"to\(.cpu.\)"):
        mlp.cpu()(on_gpu(X))


def test_a_clean_call_is_one_launch_and_nothing_else(mlp, emulator):
    x, out = on_gpu(X), on_gpu(X)
    mlp(x, "float16", out)
    calls = ("cuLaunchKernel", "cuMemAllocFromPoolAsync", "cuStreamSynchronize", "cuEventRecord")
    before = np.array([emulator.call_count(call) for call in calls])
    mlp(x, "float16", out)
    assert list([emulator.call_count(call) for call in calls] - before) == [1, 0, 0, 0]


def test_a_clean_call_runs_no_python_code(mlp):
    x, out = on_gpu(X), on_gpu(X)
    mlp(x, "float16", out)
    functions = []
    sys.setprofile(lambda frame, event, _: event == "call" and functions.append(frame.f_code))
    try:
        mlp(x, "float16", out)
        mlp.forward(x._data, "float16", out=out._data)
    finally:
        sys.setprofile(None)
    assert functions == []


def test_a_model_is_freed_without_the_garbage_collector(core):
    gc.collect()
    before, mlp = core.cuda.memory_in_use(), random_mlp([4, 9, 4]).cuda()
    mlp(X)
    gc.disable()
    try:
        del mlp
        assert core.cuda.memory_in_use() == before
    finally:
        gc.enable()


@pytest.mark.parametrize(("number", "name"), [(8, "elu"), (9, "leaky_relu")])
def test_an_activation_of_the_cpu_alone_is_refused_by_name(core, monkeypatch, number, name):
    mlp, x = random_mlp([4, 4]), CudaArray.upload(X)
    layers, expected = [(mlp.weights[0], mlp.biases[0], number)], mlp(X)
    options = TrainOptions("squared_error", "sgd", 0.1, 0.0, 0.0, 1, False, 0)
    monkeypatch.setattr("tensortach.backend.cuda.mlp.numbered", lambda _: layers)
    for call in (
        mlp.cuda,
        lambda: core.cuda_train.Trainer(layers, options.numbered(), 0, 0),
        lambda: core.cuda_ops.activate(number, x, x),
    ):
        with pytest.raises(UnsupportedModelError, match=f"the GPU lacks the activation {name},"):
            call()
    assert mlp.device == "cpu"
    assert np.array_equal(mlp(X), expected)


def test_bad_arguments(mlp):
    x, needs_gradient, read_only = on_gpu(X), on_gpu(X), on_gpu(X)
    needs_gradient.requires_grad, read_only._data.writeable = True, False
    for arguments, words in [
        ((on_gpu(X[:, :3]),), "takes rows of 4 values"),
        ((on_gpu(X[0, 0]),), "takes rows of 4 values"),
        ((on_gpu(X.astype(np.int64)),), "x holds int64"),
        ((x, "half"), "unknown precision"),
        ((x, ["float16"]), "unknown precision"),
        ((x, "float16", X.copy()), "x is on the GPU, but out is on the host"),
        ((X, "float16", x), "x is on the host, but out is on the GPU"),
        ((x, "float16", on_gpu(X[1:])), r"of shape \(6, 4\)"),
        ((x, "float16", on_gpu(X.T.copy()).T), "in C order"),
        ((x, "float16", read_only), "writable"),
        ((x, "float16", on_gpu(X > 0)), "out holds bool"),
        ((x, "float16", needs_gradient), "requires a gradient"),
    ]:
        with pytest.raises(InputError, match=words):
            mlp(*arguments)
    with pytest.raises(UnsupportedModelError, match="int8 does not run on the GPU"):
        mlp(X, "int8")
    assert_answers(mlp, on_host(mlp(x)))


@pytest.mark.parametrize(
    ("readout", "dtype"),
    [
        (None, np.int64),
        (Readout("classification", np.array([5, 6, 7, 9], np.uint8)), np.int64),
        (Readout("classification", np.array([0.5, 1, 2, 3])), np.float32),
        (Readout("classification", np.array([0.1, 1, 2, 3])), None),
        (Readout("classification", np.array(list("abcd"))), None),
        (Readout("multilabel"), np.int64),
        (Readout("regression"), np.float32),
    ],
)
def test_predict_answers_where_x_is(mlp, readout, dtype):
    mlp._readout = readout
    expected, answers = mlp.predict(X), mlp.predict(on_gpu(X))
    assert isinstance(expected, np.ndarray)
    if dtype:
        answers = on_host(answers)
        assert answers.dtype == dtype
    assert np.array_equal(answers, expected)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_no_packed_copy_goes_stale(mlp, precision):
    def assign_weights():
        mlp.weights = [-matrix for matrix in mlp.weights]

    def assign_biases():
        mlp.biases = [2 * bias for bias in mlp.biases]

    for change in (assign_weights, assign_biases, lambda: mlp.fit(X, [0, 1, 2, 3, 0, 1], 2, 1.0)):
        before = mlp(X, precision)
        change()
        assert mlp.device == "cuda"
        assert np.abs(mlp(X, precision) - before).max() > 0.01
        assert_answers(mlp, mlp(X, precision))


def test_work_in_flight_outlives_its_model(mlp):
    y, twin = mlp(on_gpu(X), "float16"), copy.copy(mlp)
    mlp.to("cpu")
    assert_answers(twin, on_host(y))


def test_copies_stay_on_the_gpu_and_files_know_no_device(mlp, tmp_path):
    expected = mlp(X, "float16")
    for twin in (copy.deepcopy(mlp), pickle.loads(pickle.dumps(mlp))):
        assert twin.device == "cuda"
        assert np.array_equal(twin(X, "float16"), expected)
    mlp.save(tmp_path / "gpu")
    mlp.cpu().save(tmp_path / "cpu")
    assert tt.MLP.load(tmp_path / "gpu").device == "cpu"
    assert (tmp_path / "gpu").read_bytes() == (tmp_path / "cpu").read_bytes()


def test_onnx_export(mlp, tmp_path):
    pytest.importorskip("onnx")
    mlp.to_onnx(tmp_path / "model.onnx")
    assert_answers(mlp, tt.MLP.from_model(tmp_path / "model.onnx")(X))


def test_many_threads(mlp):
    batches = [random_rows(3, 4, seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(mlp, batches, ["float16", "float32"] * 6)
    for x, y in zip(batches, results, strict=True):
        assert_answers(mlp, y, x)


def test_the_profile_names_the_kernels():
    mlp, profiler = random_mlp([4, 130, 9, 4]).cuda(), tt.Profiler()
    with tt.Timer(profiler, "request"):
        mlp(X, "float16")
    assert "mlp layer 0: 4x130 relu float16" in profiler.to_json()
    assert "mlp layers 1 to 2: fused float16" in profiler.to_json()


@pytest.mark.parametrize(
    "function",
    [
        "cuLaunchKernel",
        "cuMemAllocFromPoolAsync",
        "cuMemcpyDtoHAsync_v2",
        "cuMemcpyHtoDAsync_v2",
        "cuPointerGetAttributes",
        "cuStreamSynchronize",
    ],
)
def test_each_driver_call_may_fail(core, emulator, function):
    def fresh():
        return random_mlp([4, 130, 9, 4]).cuda()

    fresh()(X, "float16")
    start = emulator.call_count(function)
    expected = fresh()(X, "float16")
    calls = emulator.call_count(function) - start
    assert calls
    gc.collect()
    before = core.cuda.memory_in_use()
    for nth in range(1, calls + 1):
        mlp = fresh()
        emulator.fail_call(function, nth)
        with pytest.raises(DeviceError, match="701"):
            mlp(X, "float16")
        assert np.array_equal(mlp(X, "float16"), expected)
        del mlp
        assert core.cuda.memory_in_use() == before


def test_the_c_example():
    printed = subprocess.check_output([built("example_embed_gpu"), fixture("float32")], text=True)
    mlp = tt.MLP.load(fixture("float32"))
    assert_answers(mlp, np.array(printed.split(), float), np.zeros(4))


class TorchTensor:
    """What we ask of PyTorch's tensors, over the emulator's memory."""

    is_cuda = True

    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype.name

    def data_ptr(self):
        return self.array.address

    def is_contiguous(self):
        return self.array.is_contiguous

    def new_empty(self, shape):
        return TorchTensor(CudaArray.empty(shape, self.dtype))


def test_pytorchs_tensors_run_on_its_stream(mlp, core, emulator, monkeypatch):
    stream = ctypes.c_void_p()
    assert emulator.driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
    torch = SimpleNamespace(Tensor=TorchTensor, float32="float32", float16="float16")
    torch._C = SimpleNamespace(_cuda_getCurrentRawStream=lambda device: stream.value)
    written = []
    torch.autograd = SimpleNamespace(graph=SimpleNamespace(increment_version=written.append))
    monkeypatch.setitem(sys.modules, "torch", torch)
    x = TorchTensor(CudaArray.upload(X.astype(np.float16)))
    y = mlp(x, "float16")
    # The emulator runs a stream only when it is waited for, and fills new memory with NaN.
    assert np.isnan(y.array.download()).all()
    assert emulator.driver.cuStreamSynchronize(stream) == 0
    assert (type(y), y.dtype) == (TorchTensor, "float16")
    assert_answers(mlp, y.array.download())
    assert (mlp(x, "float16", y), written) == (y, [y])
    assert emulator.driver.cuStreamSynchronize(stream) == 0
    for arguments, words in [
        ((TorchTensor(CudaArray.empty((6, 3))),), "takes rows of 4 values"),
        ((TorchTensor(CudaArray.empty((6, 4), np.int64)),), "x holds int64"),
        ((x, "float16", TorchTensor(CudaArray.empty((4, 6)).T)), "in C order"),
    ]:
        with pytest.raises(InputError, match=words):
            mlp(*arguments)


def test_what_we_use_of_pytorch_exists():
    torch = pytest.importorskip("torch")
    library, x = CudaMlp.pytorch_library(), torch.ones(2, 3, requires_grad=True).half().T
    assert isinstance(x, library.array_type)
    y, copied = library.empty(x, (3, 5)), library.copy(x)
    assert (y.shape, y.dtype, y.requires_grad) == ((3, 5), library.float16, False)
    assert (copied.is_contiguous(), copied.equal(x)) == (True, True)
    library.note_write(y)
    assert y._version == 1


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_with_pytorch(mlp, torch_cuda, dtype):
    torch = torch_cuda
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.from_numpy(X).to("cuda", getattr(torch, dtype))
        torch.cuda._sleep(10**7)
        y = mlp(-x.T.contiguous().T, "float16")
        assert (type(y), y.dtype, y.device) == (torch.Tensor, x.dtype, x.device)
        assert_answers(mlp, y.cpu().numpy(), -X)
        assert mlp.predict(x).tolist() == mlp.predict(X).tolist()
        assert mlp(x, "float16", out=x) is x
        assert_answers(mlp, x.cpu().numpy())
    with pytest.raises(InputError, match="bfloat16"):
        mlp(x.bfloat16())


def test_pytorchs_graph_notices_that_out_was_written(mlp, torch_cuda):
    factor, x = (torch_cuda.from_numpy(X).cuda() for _ in range(2))
    loss = (factor.requires_grad_() * x).sum()
    mlp(x.clone(), out=x)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize("hidden", [9, 130])
def test_a_call_is_captured_in_a_cuda_graph(torch_cuda, hidden):
    mlp, x = random_mlp([4, hidden, 4]).cuda(), torch_cuda.zeros(X.shape, device="cuda")
    mlp(x, "float16")
    garbage = [on_gpu(X), random_mlp([4, 4]).cuda()]
    garbage[1](X)
    graph = torch_cuda.cuda.CUDAGraph()
    with torch_cuda.cuda.graph(graph):
        garbage.clear()
        y = mlp(x, "float16")
    x.copy_(torch_cuda.from_numpy(X))
    graph.replay()
    assert_answers(mlp, y.cpu().numpy())
