"""A worker's line to its parent, on the standard library alone."""

import ctypes
import os
import pickle
import signal
import sys
from typing import IO

# Whatever comes before this line is start-up noise, such as a sitecustomize's print.
GREETING = b"tensortach worker\n"

_PR_SET_PDEATHSIG = 1


def send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def connect(parent: int) -> tuple[IO[bytes], IO[bytes]]:
    """The pipes for requests and for replies. From now on, this process ends with its parent."""
    _die_with(parent)
    requests, replies = _private_pipes()
    replies.write(b"\n" + GREETING)
    return requests, replies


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
