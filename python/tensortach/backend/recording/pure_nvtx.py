"""Emits NVTX ranges through the `nvtx` package, where the extension is absent."""

import importlib
import os
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType

from tensortach.base.optional import is_installed

_DOMAIN = "tensortach"


def has_nvtx() -> bool:
    return is_installed("nvtx")


@cache
def attached_tool() -> ModuleType | None:
    """Return the `nvtx` package if a tool such as Nsight Systems is attached, or else None."""
    if os.environ.get("NVTX_INJECTION64_PATH") and has_nvtx():
        return importlib.import_module("nvtx")
    return None


def open_range(nvtx: ModuleType, name: str, may_overlap: bool) -> Callable[[], object]:
    """Open a range and return the function that ends it. Only start/end ranges may overlap."""
    if may_overlap:
        return partial(nvtx.end_range, nvtx.start_range(name, domain=_DOMAIN))
    nvtx.push_range(name, domain=_DOMAIN)
    return partial(nvtx.pop_range, domain=_DOMAIN)
