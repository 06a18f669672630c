"""Pins, pauses and kills a process together with all the processes that it starts.

The group is killed when it is closed, or when this process dies, even by SIGKILL. Start its leader
with `creationflags=CREATION_FLAGS`. Outside Windows it must also come to lead a process group.
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from tensortach.measure.cpus import pin

if sys.platform == "win32":
    from tensortach.measure.windows_job import CREATION_FLAGS as CREATION_FLAGS
    from tensortach.measure.windows_job import ProcessGroup as ProcessGroup
else:
    CREATION_FLAGS = 0

    class ProcessGroup:
        def __init__(self, leader: int) -> None:
            self._leader = leader
            # This shell kills as soon as its input gives it a line or is closed by the kernel.
            self._watchdog = subprocess.Popen(
                f"read line; kill -s KILL -- -{leader}",
                shell=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

        def pin(self, cpus: Sequence[int]) -> None:
            pin(self._leader, cpus)

        def pause(self) -> None:
            self._signal(signal.SIGSTOP)

        def resume(self) -> None:
            self._signal(signal.SIGCONT)

        def close(self) -> None:
            self._watchdog.communicate(b"\n")

        def _signal(self, number: int) -> None:
            # Until the leader has made its group there is nothing to stop or wake.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._leader, number)
