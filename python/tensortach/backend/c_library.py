"""Locates the C headers and libraries that are installed beside the extension."""

import importlib.util
from pathlib import Path

from tensortach.backend import choice
from tensortach.base.errors import UserError


def folder() -> Path | None:
    """Return the folder with include/ and lib/. In an editable install it is not the source's."""
    extension = importlib.util.find_spec("tensortach.backend._core")
    return Path(extension.origin).parents[1] if extension and extension.origin else None


def compiler_flags() -> list[str]:
    return [f"-I{_part('include')}"]


def linker_flags() -> list[str]:
    """Return flags for the static library, so that the program does not need this environment."""
    return [f"-L{_part('lib')}", "-l:libtensortach.a", "-lm", "-ldl", "-pthread"]


def cmake_folder() -> Path:
    return _part("lib/cmake/tensortach")


def _part(name: str) -> Path:
    root = folder()
    if root is None:
        raise UserError(f"the C library is not installed: {choice.why_not_built()}")
    return root / name
