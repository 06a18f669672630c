"""Another library's CUDA stream, made through the driver."""

import contextlib
import ctypes
from ctypes import byref, c_size_t, c_uint64, c_void_p

GLOBAL_CAPTURE_MODE = 0


class Stream:
    def __init__(self, is_blocking=False):
        self.driver, self.handle = ctypes.CDLL("libcuda.so.1"), c_void_p()
        self.call("cuStreamCreate", byref(self.handle), int(not is_blocking))

    def call(self, function, *arguments):
        status = getattr(self.driver, function)(*arguments)
        assert status == 0, f"{function} gives CUDA error {status}"

    def fill(self, array, byte):
        size = c_size_t(array.size * array.dtype.itemsize)
        self.call("cuMemsetD8Async", c_void_p(array.address), byte, size, self.handle)

    def copy(self, to, address):
        size = c_size_t(to.size * to.dtype.itemsize)
        self.call(
            "cuMemcpyDtoDAsync_v2", c_void_p(to.address), c_void_p(address), size, self.handle
        )

    def hold_back(self, other):
        event = c_void_p()
        self.call("cuEventCreate", byref(event), 2)
        self.call("cuEventRecord", event, self.handle)
        self.call("cuStreamWaitEvent", c_void_p(other), event, 0)
        self.call("cuEventDestroy_v2", event)

    def wait(self):
        self.call("cuStreamSynchronize", self.handle)

    @contextlib.contextmanager
    def capturing(self):
        """Capture in the strictest mode, as PyTorch does. `replay` then launches the graph."""
        graph, self._executable = c_void_p(), c_void_p()
        self.call("cuStreamBeginCapture_v2", self.handle, GLOBAL_CAPTURE_MODE)
        try:
            yield
        finally:
            self.call("cuStreamEndCapture", self.handle, byref(graph))
        self.call("cuGraphInstantiateWithFlags", byref(self._executable), graph, c_uint64(0))

    def replay(self):
        self.call("cuGraphLaunch", self._executable, self.handle)
        self.wait()
