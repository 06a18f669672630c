"""Measures the peak memory of loading a model and calling it, on the CPU and on the GPU."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tensortach.measure.poller import Poller
from tensortach.measure.sensors import NoSensorError, Nvml
from tensortach.measure.task import Workload
from tensortach.profiling import MemoryTracker
from tensortach.results.measurement import Metrics

# Runtimes plan their memory in the first call, and grow their pools in the second.
_CALLS = 3
_GPU_POLL_S = 0.005


def load_and_track(workload: Workload, device: str) -> Metrics:
    found = Metrics()
    # Old garbage that was freed during the load would lower the measured peak.
    gc.collect()
    with _gpu_peak(device, found), MemoryTracker() as whole:
        workload.load()
        with workload.running(), MemoryTracker() as calls:
            for _ in range(_CALLS):
                workload.function(*workload.arguments)
    found.memory["peak_bytes"], found.memory["call_peak_bytes"] = map(_host_peak, (whole, calls))
    return found


def _host_peak(tracker: MemoryTracker) -> int:
    """Leave out the GPU: the tracker sees only our own pool there, and NVML sees all."""
    return max(p["peak_bytes"] for name, p in tracker.report()["parts"].items() if name != "gpu")


@contextmanager
def _gpu_peak(device: str, found: Metrics) -> Iterator[None]:
    """Record the growth of the whole GPU's memory: in a container, NVML names no process."""

    @contextmanager
    def noting_why_not() -> Iterator[None]:
        try:
            yield
        except NoSensorError as error:
            found.unmeasured["memory.gpu_peak_bytes"] = str(error)

    def finish(poller: Poller) -> None:
        with noting_why_not():
            used = [value for _, value in poller.stop()]
            found.memory["gpu_peak_bytes"] = int(max(used) - used[0])

    with ExitStack() as stack:
        with noting_why_not():
            if device != "cuda":
                raise NoSensorError("it ran on the CPU")
            stack.callback(finish, Poller(Nvml().used_bytes, _GPU_POLL_S))
        yield
