"""`tensortach info`."""

import shlex
import sys
from typing import Annotated

import tensortach
from tensortach.base.errors import InputError
from tensortach.base.text import printable
from tensortach.cli.flags import switch


def info_command(
    cflags: Annotated[
        bool, switch("--cflags", "Print only the C library's compiler flags.")
    ] = False,
    libs: Annotated[
        bool, switch("--libs", "Print only its linker flags, to follow your sources.")
    ] = False,
    cmake_dir: Annotated[
        bool, switch("--cmake-dir", "Print only the folder of its CMake package.")
    ] = False,
) -> None:
    """Show the version, the backend, the GPU and the runtimes."""
    from tensortach.backend import c_library

    if cmake_dir and (cflags or libs):
        raise InputError("--cmake-dir goes with neither --cflags nor --libs")
    if cmake_dir:
        print(c_library.cmake_folder())
    elif cflags or libs:
        flags = c_library.compiler_flags() if cflags else []
        _print_flags(flags + (c_library.linker_flags() if libs else []))
    else:
        _print_overview()


def _print_flags(flags: list[str]) -> None:
    """Print flags for `$(...)`, which keeps quotes, so only a flag with a space is quoted."""
    words = [shlex.quote(flag) if len(flag.split()) > 1 else flag for flag in flags]
    if words != flags:
        print(
            "tensortach: a path has a space, so it is quoted; in a shell, run "
            'eval "cc app.c $(tensortach info --cflags --libs)"',
            file=sys.stderr,
        )
    print(*words)


def _print_overview() -> None:
    from tensortach import backend
    from tensortach.backend import c_library, choice, recording
    from tensortach.base.optional import install_hint

    lines = {
        "tensortach": tensortach.__version__,
        "backend": f"{backend.active.name} ({choice.reason()})",
        "ISA": backend.active.isa or "NumPy's own choice",
        "GPU": _gpu(),
        "NVTX": _nvtx(recording.implementation().has_nvtx()),
        "library": str(c_library.folder() or "none for C programs"),
    }
    for package in ("numpy", "onnxruntime", "openvino", "torch"):
        lines[package] = _version_of(package) or install_hint(package).removeprefix(
            f"{package} is "
        )
    for label, value in lines.items():
        print(f"{label:<12} {printable(value)}")


def _gpu() -> str:
    from tensortach.backend.cuda.device import require_gpu
    from tensortach.base.cuda_driver import visible_gpu
    from tensortach.base.errors import DeviceError

    try:
        version = require_gpu().cuda_ops.cublaslt_version()
    except DeviceError as error:
        cause = str(error).removeprefix("there is no usable GPU: ")
        return f"none ({cause.removeprefix('tensortach was ')})"
    gpu = visible_gpu()
    blas = f"cuBLASLt {version // 10_000}.{version // 100 % 100}" if version else "no cuBLASLt"
    return f"{gpu.name}, {gpu.memory_bytes / 2**30:.0f} GiB, {blas}"


def _nvtx(is_there: bool) -> str:
    if tensortach.HAS_C_BACKEND:
        return "built in" if is_there else "not built in (TENSORTACH_USE_NVTX off, or no headers)"
    return "through the nvtx package" if is_there else "off (the nvtx package is not installed)"


def _version_of(package: str) -> str | None:
    """Find a package's version without importing it, which would take seconds."""
    from importlib import metadata

    from tensortach.base.optional import is_installed

    if not is_installed(package):
        return None
    # A package may come under another name, as onnxruntime-gpu does.
    found = metadata.distributions(name=package)
    names = [package] if any(found) else metadata.packages_distributions().get(package, [])
    return metadata.version(names[0]) if names else "installed"
