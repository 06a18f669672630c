"""Why this process runs the backend that it does."""

import importlib
import os
import sys
from pathlib import Path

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
        return why_not_built()
    except ImportError as error:
        return f"the extension failed to load: {one_line(error)}"
    return "the extension was passed over when tensortach was imported"


def why_not_built() -> str:
    if not sys.platform.startswith("linux"):
        return "the compiled core is for Linux"
    if _is_pure_install():
        return "the package was built with TENSORTACH_PURE=1; reinstall it without"
    return "these sources have not been built: run pip install in tensortach's folder"


def _is_pure_install() -> bool:
    from importlib import metadata

    package_home = str(Path(__file__).parents[2])
    found = metadata.distributions(name="tensortach", path=[package_home, *sys.path])
    wheel = next((distribution.read_text("WHEEL") for distribution in found), None)
    return "Root-Is-Purelib: true" in (wheel or "")
