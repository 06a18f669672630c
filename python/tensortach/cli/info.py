"""`tensortach info`."""

import tensortach


def info_command() -> None:
    """Show the version, the backend, and the runtimes that are installed."""
    from tensortach import backend
    from tensortach.backend import choice, recording
    from tensortach.base.optional import install_hint

    lines = {
        "tensortach": tensortach.__version__,
        "backend": f"{backend.active.name} ({choice.reason()})",
        "ISA": backend.active.isa or "NumPy's own choice",
        "NVTX": _nvtx(recording.implementation().has_nvtx()),
    }
    for package in ("numpy", "onnxruntime", "openvino", "torch"):
        lines[package] = _version_of(package) or install_hint(package).removeprefix(
            f"{package} is "
        )
    for label, value in lines.items():
        print(f"{label:<12} {value}")


def _nvtx(is_there: bool) -> str:
    if tensortach.HAS_C_BACKEND:
        return "built in" if is_there else "not built in (TENSORTACH_USE_NVTX off, or no headers)"
    return "through the nvtx package" if is_there else "off (the nvtx package is not installed)"


def _version_of(package: str) -> str | None:
    """Without importing it, which takes seconds."""
    from importlib import metadata

    from tensortach.base.optional import is_installed

    if not is_installed(package):
        return None
    # A package may come under another name, as onnxruntime-gpu does.
    found = metadata.distributions(name=package)
    names = [package] if any(found) else metadata.packages_distributions().get(package, [])
    return metadata.version(names[0]) if names else "installed"
