"""Why this process runs the backend that it does."""

import importlib
import os

from tensortach import backend
from tensortach.base.errors import one_line


def reason() -> str:
    if backend.HAS_C_BACKEND:
        return "the extension loaded"
    if os.environ.get("TENSORTACH_BACKEND", "").strip().lower() == "numpy":
        return "TENSORTACH_BACKEND asks for it"
    try:
        importlib.import_module("tensortach.backend._core")
    except ModuleNotFoundError:
        return "the extension was not built; it needs Linux and a C++ compiler"
    except ImportError as error:
        return f"the extension failed to load: {one_line(error)}"
    return "the extension was passed over when tensortach was imported"
