"""The worker's side: build a workload, then answer requests until the pipe closes."""

import ctypes
import os
import pickle
import signal
import sys
from typing import IO

from tensortach.measure.station import Station
from tensortach.measure.task import TaskError

# Whatever comes before this line is start-up noise, such as a sitecustomize's print.
GREETING = b"tensortach worker\n"

_PR_SET_PDEATHSIG = 1


def send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def main(parent: int) -> None:
    _die_with(parent)
    requests, replies = _private_pipes()
    replies.write(b"\n" + GREETING)
    try:
        task, pace = pickle.load(requests)
        station = Station(task, pace)
        send(replies, ("ok", None if task.loads_alone else station.load()))
        _serve(requests, replies, station)
    except Exception as error:
        ending = TaskError.caused_by(error)
        send(replies, (ending.status, ending.reason))


def _serve(requests: IO[bytes], replies: IO[bytes], station: Station) -> None:
    while True:
        try:
            request = pickle.load(requests)
        except EOFError:
            return
        send(replies, ("ok", getattr(station, request)()))


def _private_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Move the pipes off stdin and stdout, so that no runtime can read or print into them."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _die_with(parent: int) -> None:
    if hasattr(os, "setpgid"):
        # Signals to the group reach a runtime's own children. And should the parent die,
        # POSIX wakes and hangs up a stopped group.
        os.setpgid(0, 0)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            sys.exit("the parent has already ended")
