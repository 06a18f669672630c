"""Prints the files of a compilation database that clang-tidy can read."""

import json
import sys
from pathlib import Path


def main(build_folder: Path) -> None:
    units = json.loads((build_folder / "compile_commands.json").read_text())
    for path in sorted({Path(unit["file"]) for unit in units}):
        # The kernels are left to nvcc's warnings and GCC's: their flags there are not clang's.
        if path.suffix != ".cu" and path != build_folder.resolve() / "cuda/images.c":
            print(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
