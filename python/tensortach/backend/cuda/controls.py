"""The public functions that query and control the GPU as a whole."""

from tensortach.backend.cuda.device import require_gpu
from tensortach.base.errors import DeviceError


def has_gpu() -> bool:
    """Whether "cuda" can be used. `tensortach info` says why not."""
    try:
        require_gpu()
    except DeviceError:
        return False
    return True


def wait_for_gpu() -> None:
    """Return once the GPU has done the work on the default stream."""
    require_gpu().cuda.synchronize()


def trim_gpu_pool() -> None:
    """Wait for the GPU, and hand the memory that our pool keeps for later back to the driver."""
    core = require_gpu()
    core.cuda.synchronize()
    core.cuda_dlpack.return_finished()
    core.cuda.trim_pool()


def allow_tf32(allowed: bool = True) -> None:
    """Let the GPU's float32 products round their inputs to TF32's 11 bits. It is off at first."""
    require_gpu().cuda_ops.set_tf32(bool(allowed))
