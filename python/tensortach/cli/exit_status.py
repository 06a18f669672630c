"""Turns every way in which a command can end into an exit status, with a message if it needs one.

Python, typer and rich all exit with 1 when something goes wrong. CI reads 1 as a verdict on the
measured code, so here only a command's own `typer.Exit(1)` gives it.
"""

import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Callable

import typer

from tensortach.base.errors import UserError
from tensortach.base.text import printable

_ERROR, _BROKEN_PIPE = 2, 141


class _Signalled(SystemExit):
    """SIGTERM or SIGHUP arrived."""


def run_to_the_end(command: Callable[[], int]) -> int:
    # By default these signals kill at once. Unwinding removes workers and temporary files.
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _unwind)
    try:
        if sys.stdout is None:
            raise OSError("stdout is closed")
        status = command()
        sys.stdout.flush()
    except _Signalled:
        raise
    except (Exception, SystemExit) as error:
        # typer and rich turn a broken pipe into SystemExit(1).
        cause = error.__context__ if isinstance(error, SystemExit) else error
        status = _BROKEN_PIPE if isinstance(cause, BrokenPipeError) else _ERROR
        if status == _ERROR:
            with contextlib.suppress(OSError):
                print(_message(error), file=sys.stderr)
    _discard_unwritable_output()
    return status


def _unwind(number: int, frame: object) -> None:
    raise _Signalled(128 + number)


def _message(error: BaseException) -> str:
    if isinstance(error, typer.TyperException):
        text = getattr(error, "format_message", error.__str__)()
        if context := getattr(error, "ctx", None):
            text += f"{'.' * (text[-1] not in '.?')} See `{context.command_path} -h`."
    elif isinstance(error, UserError):
        text = str(error)
    elif isinstance(error, OSError):
        text = ": ".join(filter(None, (str(error.filename or ""), error.strerror or str(error))))
    elif isinstance(error, MemoryError):
        text = "there is not enough memory"
    elif isinstance(error, SystemExit):
        text = f"the code being measured called sys.exit({error.code!r})"
    else:
        lines = "".join(traceback.format_exception(error)).splitlines()
        return "\n".join([*map(printable, lines), "tensortach: stopped by this unexpected error"])
    return "tensortach: " + printable(" ".join(text.splitlines()))


def _discard_unwritable_output() -> None:
    """Python flushes both streams as it exits, and makes the status 120 if that fails."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
