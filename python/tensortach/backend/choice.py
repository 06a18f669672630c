"""Chooses this process's backend, and explains the choice."""

import importlib.util
import sys
import warnings
from functools import cache
from pathlib import Path

from tensortach.backend.environment import wants_numpy
from tensortach.backend.numpy_backend import NumpyBackend
from tensortach.backend.protocol import Backend
from tensortach.base.errors import one_line


@cache
def choose() -> tuple[Backend, str | None]:
    """Return the backend and the reason. For an absent extension, `reason()` finds it on demand."""
    if wants_numpy():
        return NumpyBackend(), "TENSORTACH_BACKEND asks for it"
    if importlib.util.find_spec("tensortach.backend._core") is None:
        return NumpyBackend(), None
    try:
        from tensortach.backend.compiled import CompiledBackend
    except ImportError as error:
        cause = one_line(error)
        message = (
            f"tensortach's extension failed to load, so the slower NumPy backend runs: {cause}"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return NumpyBackend(), f"the extension failed to load: {cause}"
    return CompiledBackend(), "the extension loaded"


def reason() -> str:
    return choose()[1] or why_not_built()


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
