"""Reads the environment variables that take effect when tensortach is imported."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from tensortach.base.errors import InputError

MAX_THREADS = 256


def wants_numpy() -> bool:
    """Say whether TENSORTACH_BACKEND asks for the NumPy backend."""
    text = os.environ.get("TENSORTACH_BACKEND", "").strip()
    if text.lower() not in ("", "numpy"):
        _refuse(f"TENSORTACH_BACKEND={text!r} is not valid: set it to numpy, or unset it")
    return bool(text)


def wanted_threads() -> int | None:
    """Return TENSORTACH_NUM_THREADS, or None if it is unset or blank."""
    text = os.environ.get("TENSORTACH_NUM_THREADS", "").strip()
    if text and not (text.isascii() and text.isdecimal() and float(text) <= MAX_THREADS):
        _refuse(
            f"TENSORTACH_NUM_THREADS={text!r} is not valid: "
            f"give 1 to {MAX_THREADS}, or 0 for every available CPU"
        )
    return int(text) if text else None


def _refuse(message: str) -> NoReturn:
    # The command imports the package before its own error handler runs. A traceback would exit
    # with 1, which means a regression.
    program = sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-m"] else "".join(sys.argv[:1])
    if Path(program).name == "tensortach":
        print(f"tensortach: {message}", file=sys.stderr)
        raise SystemExit(2)
    raise InputError(message)
