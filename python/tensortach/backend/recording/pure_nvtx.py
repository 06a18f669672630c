"""NVTX ranges without the extension, through the `nvtx` package."""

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
    """The package is imported only under a tool, which announces itself by this variable."""
    if os.environ.get("NVTX_INJECTION64_PATH") and has_nvtx():
        return importlib.import_module("nvtx")
    return None


def open_range(nvtx: ModuleType, name: str, may_overlap: bool) -> Callable[[], object]:
    """Returns what ends the range. Stack ranges show nested, but only the others may overlap."""
    if may_overlap:
        return partial(nvtx.end_range, nvtx.start_range(name, domain=_DOMAIN))
    nvtx.push_range(name, domain=_DOMAIN)
    return partial(nvtx.pop_range, domain=_DOMAIN)
