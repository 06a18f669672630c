"""Fails unless Python runs the extension that was just built in the given folder."""

import filecmp
import sys
from pathlib import Path

import tensortach


def main(build_folder: Path) -> None:
    if not tensortach.HAS_C_BACKEND:
        sys.exit("the extension is not in use: is TENSORTACH_BACKEND set, or did it fail to load?")
    in_use = Path(str(sys.modules["tensortach.backend._core"].__file__))
    built = build_folder / in_use.name
    if not built.exists() or not filecmp.cmp(in_use, built, shallow=False):
        sys.exit(f"the extension in use, {in_use}, is not the one built at {built}")
    sources = Path(__file__).resolve().parents[1] / "python"
    if not Path(tensortach.__file__).resolve().is_relative_to(sources):
        sys.exit(f"the package in use, {tensortach.__file__}, is not the one in {sources}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
