"""DLPack both ways, with stand-ins for the other library; and with PyTorch on a real GPU.

The emulator runs a stream only when something waits for it, so a missing wait always shows.
"""

import ctypes
import subprocess
import sys
import threading
from ctypes import c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import numpy as np
import pytest
from streams import Stream

from tensortach import Tensor, nn
from tensortach.backend.cuda.array import CudaArray
from tensortach.base.errors import InputError

Deleter = ctypes.CFUNCTYPE(None, c_void_p)
ONES = np.frombuffer(b"\1" * 4, np.float32).item()
each_version = pytest.mark.parametrize("versioned", [False, True])


class Described(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("device", c_int32 * 2), ("rank", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", ctypes.POINTER(c_int64)), ("strides", ctypes.POINTER(c_int64))),
        ("byte_offset", c_uint64),
    )


class Legacy(ctypes.Structure):
    name = b"dltensor"
    _fields_ = (("tensor", Described), ("context", c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    name = b"dltensor_versioned"
    _fields_ = (
        *(("version", c_uint32 * 2), ("context", c_void_p), ("deleter", Deleter)),
        *(("flags", c_uint64), ("tensor", Described)),
    )


def python_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = python_function("PyCapsule_New", ctypes.py_object, *[c_void_p] * 3)
pointer_in = python_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, ctypes.c_char_p)
rename = python_function("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
USED = {Legacy: b"used_dltensor", Versioned: b"used_dltensor_versioned"}


def opened(capsule, kind):
    managed = kind.from_address(pointer_in(capsule, kind.name))
    rename(capsule, USED[kind])
    return managed


def test_the_stand_ins_read_numpys_capsules():
    array = np.zeros((2, 3), np.int64)
    managed = opened(array.__dlpack__(), Legacy)
    tensor = managed.tensor
    assert (tensor.data, tensor.device[:], tensor.shape[:2]) == (array.ctypes.data, [1, 0], [2, 3])
    assert (tensor.code, tensor.bits, tensor.lanes) == (0, 64, 1)
    managed.deleter(ctypes.addressof(managed))


class Producer:
    """Six values that a stream of its own has yet to write. It spoils them once they are back."""

    def __init__(self, versioned=True, **fields):
        self.memory = CudaArray.full((6,), 0.0)
        self.memory.download()
        self.stream, self.returns, self.device = Stream(), 0, (2, 0)
        self.stream.fill(self.memory, 1)
        described = {"data": self.memory.address, "device": (2, 0), "rank": 2, "lanes": 1}
        described |= {"code": 2, "bits": 32, "shape": (c_int64 * 2)(2, 3), **fields}
        common = {"tensor": Described(**described), "deleter": Deleter(self.take_back)}
        self.managed = Versioned(version=(1, 1), **common) if versioned else Legacy(**common)

    def take_back(self, _):
        self.returns += 1
        self.stream.fill(self.memory, 0xFF)
        self.stream.wait()

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream, **options):
        if options and isinstance(self.managed, Legacy):
            raise TypeError("unexpected keyword")
        self.stream.hold_back(stream)
        return new_capsule(ctypes.addressof(self.managed), self.managed.name, None)


@pytest.fixture
def producer(core):
    """It keeps them until their memory is back."""
    made = []
    yield lambda *args, **fields: made.append(Producer(*args, **fields)) or made[-1]
    for each in made:
        each.stream.wait()
    Tensor.ones(1, device="cuda").item()


@each_version
def test_a_borrowed_tensor_is_read_in_order_and_kept_until_our_work_is_done(producer, versioned):
    source = producer(versioned)
    x = Tensor.from_dlpack(source)
    assert (x.device, x.shape, x._data.address) == ("cuda", (2, 3), source.memory.address)
    view = x[1]
    del x
    assert (view.tolist(), source.returns) == ([ONES] * 3, 0)
    y = view.clone()
    del view
    assert (y.tolist(), source.returns) == ([ONES] * 3, 1)


def test_strides_offsets_and_the_read_only_flag_are_kept(producer):
    source = producer(shape=(c_int64 * 2)(2, 2), strides=(c_int64 * 2)(1, 3), byte_offset=4)
    source.managed.flags = 1
    x = Tensor(source)
    source.memory[...] = CudaArray.upload(np.arange(6))
    assert x.tolist() == [[1, 4], [2, 5]]
    with pytest.raises(InputError, match="read-only"):
        x.zero_()


def test_a_loop_that_runs_ahead_holds_few_tensors(producer):
    sources = [producer() for _ in range(80)]
    for source in sources:
        Tensor(source).clone()
    assert sum(source.returns for source in sources) >= 80 - 65


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"bits": 64, "rank": 1}, "holds float64 on the GPU: convert it"),
        ({"code": 4, "bits": 16}, "holds bfloat16"),
        ({"lanes": 2, "rank": 1}, "in 2 lanes"),
        ({"byte_offset": 2, "rank": 1}, "not aligned"),
        ({"device": (1, 0)}, "not on GPU 0"),
    ],
)
def test_a_tensor_that_we_cannot_use_is_named(producer, fields, message):
    with pytest.raises(InputError, match=message):
        Tensor(producer(**fields))


def test_other_devices_and_versions_are_refused(producer):
    source = producer()
    source.managed.version[0] = 2
    for source.device, message in [((2, 1), "on GPU 1"), ((10, 0), "type 10"), ((2, 0), "version")]:
        with pytest.raises(InputError, match=message):
            Tensor(source)
    assert source.returns == 0


@each_version
def test_a_consumer_reads_in_order_and_frees_from_its_own_thread(core, versioned):
    stream, seen = Stream(), CudaArray.full((3,), 0.0)
    seen.download()
    before = core.cuda.memory_in_use()
    x = Tensor([1, 2, 3], device="cuda").clone()
    capsule = x.__dlpack__(stream=stream.handle.value, max_version=(1, 0) if versioned else None)
    managed = opened(capsule, Versioned if versioned else Legacy)
    tensor = managed.tensor
    assert (tensor.data, tensor.device[:]) == (x._data.address, [2, 0])
    assert (tensor.shape[0], tensor.strides[0], tensor.code, tensor.bits) == (3, 1, 2, 32)
    del x, capsule
    assert core.cuda.memory_in_use() - before == 12
    stream.copy(seen, tensor.data)
    thread = threading.Thread(target=managed.deleter, args=(ctypes.addressof(managed),))
    thread.start()
    thread.join()
    assert core.cuda.memory_in_use() == before
    Tensor.zeros(3, device="cuda").tolist()
    core.cuda.trim_pool()
    stream.wait()
    assert seen.tolist() == [1, 2, 3]


def test_an_unused_capsule_frees_its_tensor(core):
    before = core.cuda.memory_in_use()
    capsules = [Tensor.ones(4, device="cuda").__dlpack__(max_version=v) for v in (None, (1, 0))]
    assert core.cuda.memory_in_use() - before == 32
    del capsules
    assert core.cuda.memory_in_use() == before


def test_what_a_consumer_may_ask_for():
    x, frozen = Tensor([1, 2], device="cuda"), nn.Linear(2, 2).cuda().freeze().weight
    for tensor, options in ((x, {"copy": True}), (x[::-1], {}), (frozen, {})):
        capsule = tensor.__dlpack__(max_version=(1, 0), **options)
        managed = Versioned.from_address(pointer_in(capsule, Versioned.name))
        assert (managed.flags, managed.tensor.data != tensor._data.address) == (2, True)
    for tensor, options in ((frozen, {}), (x, {"dl_device": (1, 0)}), (x, {"dl_device": (2, 1)})):
        with pytest.raises(BufferError):
            tensor.__dlpack__(copy=False, **options)
    with pytest.raises(InputError, match="stream is None, -1, 1, 2"):
        x.__dlpack__(stream=0)
    capsule = x.__dlpack__(dl_device=(1, 0))
    on_host = Legacy.from_address(pointer_in(capsule, Legacy.name)).tensor
    assert (ctypes.c_float * 2).from_address(on_host.data)[:] == [1, 2]


def test_a_process_ends_cleanly_with_tensors_on_loan():
    script = """
import ctypes
from tensortach import Tensor
x = Tensor.ones(3, device="cuda")
kept, unused = Tensor.from_dlpack(x), x.__dlpack__(stream=-1)
Tensor.from_dlpack(x).clone()
# A consumer that lets go once the interpreter has gone.
late, api = x.__dlpack__(), ctypes.pythonapi
api.PyCapsule_GetPointer.restype = ctypes.c_void_p
managed = api.PyCapsule_GetPointer(ctypes.py_object(late), b"dltensor")
api.PyCapsule_SetName(ctypes.py_object(late), None)
deleter = ctypes.c_void_p.from_address(managed + 56)
getattr(ctypes.CDLL(None), "__cxa_atexit")(deleter, ctypes.c_void_p(managed), None)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_memory_is_shared_with_pytorch(torch_cuda, dtype):
    theirs = torch_cuda.zeros(4, 6, dtype=getattr(torch_cuda, dtype), device="cuda")[1:, ::2].T
    ours = Tensor(theirs)
    ours[2, 1] = 1
    back = torch_cuda.from_dlpack(ours)
    assert (back.data_ptr(), back.stride()) == (theirs.data_ptr(), theirs.stride())
    assert ours.tolist() == theirs.tolist()
    assert theirs.sum() == 1


def test_pytorchs_halves_and_parameters_come_in(torch_cuda):
    weight = torch_cuda.nn.Linear(3, 2).cuda().half().weight
    assert Tensor(weight).tolist() == weight.float().tolist()


def test_pytorchs_side_streams_stay_in_order(torch_cuda):
    side = torch_cuda.cuda.Stream()
    for step in range(5):
        with torch_cuda.cuda.stream(side):
            theirs = torch_cuda.zeros(2**22, device="cuda")
            torch_cuda.cuda._sleep(10**7)
            theirs += step
            ours = Tensor(theirs) + 1
            del theirs
            torch_cuda.full((2**22,), -9.0, device="cuda")
            back = torch_cuda.from_dlpack(ours)
            torch_cuda.cuda._sleep(10**7)
            doubled = back * 2
            del ours, back
            Tensor.zeros(2**22, device="cuda")
            assert (doubled == 2 * step + 2).all()
