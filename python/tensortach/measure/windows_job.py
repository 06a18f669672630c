"""A Windows job object, which does the work of a POSIX process group."""

import contextlib
import ctypes
import sys
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p, sizeof

import psutil

assert sys.platform == "win32"

# CREATE_SUSPENDED, so that the process starts no other before it is in the job: a virtual
# environment's python.exe only starts the real one. CREATE_NEW_PROCESS_GROUP keeps Ctrl-C from it.
CREATION_FLAGS = 0x4 | 0x200

_PROCESS_IDS, _LIMITS = 3, 9
_KILL_ON_JOB_CLOSE = 0x2000
_PROCESS_SET_QUOTA_AND_TERMINATE = 0x101
_MAX_PROCESSES = 4096

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = _kernel32.OpenProcess.restype = c_void_p


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are used."""

    _fields_ = (("times", c_uint64 * 2), ("flags", c_uint32), ("others", c_uint64 * 15))


class _ProcessIds(ctypes.Structure):
    """JOBOBJECT_BASIC_PROCESS_ID_LIST."""

    _fields_ = (("assigned", c_uint32), ("listed", c_uint32), ("ids", c_size_t * _MAX_PROCESSES))


class ProcessGroup:
    """A job that holds a process that was started with `CREATION_FLAGS`, and lets it run.

    Windows kills the job's processes when its handle is closed, as it is when this process dies.
    """

    def __init__(self, leader: int) -> None:
        self._paused: list[psutil.Process] = []
        self._handle = c_void_p(_call("CreateJobObjectW", None, None))
        limits = _Limits(flags=_KILL_ON_JOB_CLOSE)
        _call("SetInformationJobObject", self._handle, _LIMITS, byref(limits), sizeof(limits))
        process = c_void_p(_call("OpenProcess", _PROCESS_SET_QUOTA_AND_TERMINATE, False, leader))
        try:
            _call("AssignProcessToJobObject", self._handle, process)
        finally:
            _kernel32.CloseHandle(process)
        psutil.Process(leader).resume()

    def pin(self, cpus: Sequence[int]) -> None:
        # A process inherits its parent's CPUs when it starts, which may be during the first pass.
        for _ in range(2):
            for process in self._processes():
                with contextlib.suppress(psutil.Error):
                    process.cpu_affinity(list(cpus))

    def pause(self) -> None:
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                process.suspend()
                self._paused.append(process)

    def resume(self) -> None:
        while self._paused:
            with contextlib.suppress(psutil.Error):
                self._paused.pop().resume()

    def close(self) -> None:
        processes = self._processes()
        _kernel32.TerminateJobObject(self._handle, 1)
        _kernel32.CloseHandle(self._handle)
        # Until they are gone, their open files and current folders cannot be removed.
        psutil.wait_procs(processes, timeout=5)

    def _processes(self) -> list[psutil.Process]:
        found, processes = _ProcessIds(), []
        arguments = self._handle, _PROCESS_IDS, byref(found), sizeof(found), None
        _call("QueryInformationJobObject", *arguments)
        for pid in found.ids[: found.listed]:
            with contextlib.suppress(psutil.NoSuchProcess):
                processes.append(psutil.Process(pid))
        return processes


def _call(function: str, *arguments: object) -> int:
    if not (result := getattr(_kernel32, function)(*arguments)):
        raise ctypes.WinError(ctypes.get_last_error())
    return int(result)
