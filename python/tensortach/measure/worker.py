"""The worker's side: build a workload, then answer requests until the pipe closes."""

import ctypes
import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import IO, Any

from tensortach.base.errors import UserError, one_line
from tensortach.measure.loop import BlockTimer
from tensortach.measure.task import Workload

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
        build, arguments, pace = pickle.load(requests)
        workload: Workload = build(*arguments)
        timer = BlockTimer(workload.function, workload.arguments, pace)
        send(replies, ("ok", timer.warm_up()))
        _serve(requests, replies, {"inspect": workload.inspect, "block": timer.block})
    except UserError as error:
        send(replies, ("skipped", one_line(error)))
    except Exception as error:
        send(replies, ("failed", f"{type(error).__name__}: {one_line(error)}"))


def _serve(requests: IO[bytes], replies: IO[bytes], actions: dict[str, Callable[[], Any]]) -> None:
    while True:
        try:
            request = pickle.load(requests)
        except EOFError:
            return
        send(replies, ("ok", actions[request]()))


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
