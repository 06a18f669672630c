"""A worker's pipes to its parent. This module uses the standard library alone."""

import ctypes
import os
import pickle
import signal
import sys
from io import BufferedReader
from typing import IO

# The parent skips everything before this line, such as a print in sitecustomize.
GREETING = b"tensortach worker\n"

_PR_SET_PDEATHSIG = 1


def send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def connect(parent: int) -> tuple[BufferedReader, IO[bytes]]:
    """Return the pipes for requests and replies, and make this process end with its parent."""
    if hasattr(os, "setpgid"):
        # The parent signals the group, to reach the processes that the timed code starts too.
        os.setpgid(0, 0)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            sys.exit("the parent has already ended")
    # The pipes move off stdin and stdout, so that the timed code cannot read or print into them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    replies.write(b"\n" + GREETING)
    return requests, replies
