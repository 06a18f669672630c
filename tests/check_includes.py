"""Fails if a folder of the C library includes a header of a folder that is not below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up, each folder with the public headers that it implements.
LAYERS = {
    "core": ("memory.h", "status.h", "threads.h", "types.h"),
    "profiler": ("profiler.h",),
    # The kernels take the types that tensor.h and ops.h declare, and call none of their functions.
    "kernels": ("isa.h", "ops.h", "tensor.h"),
    "graph": ("graph.h",),
    "ops": (),
    "mlp": ("mlp.h", "train.h"),
    "model_file": (),
    "cuda": ("cuda.h", "cuda_mlp.h", "cuda_ops.h", "cuda_train.h"),
    "all": ("tensortach.h",),
}
_OWNERS = {header: layer for layer, headers in LAYERS.items() for header in headers}
_INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: Path) -> str | None:
    """The layer of a path within csrc/, or None if `LAYERS` does not place it."""
    folder = _OWNERS.get(path.name) if path.parts[0] == "include" else path.parts[0]
    return folder if folder in LAYERS else None


def violations(csrc: Path) -> Iterator[str]:
    rank = list(LAYERS).index
    for file in sorted(csrc.glob("*/**/*")):
        if file.suffix not in (".c", ".h", ".cu", ".cuh"):
            continue
        if not (own := layer_of(file.relative_to(csrc))):
            yield f"{file}: give its folder, or this public header, a place in LAYERS"
            continue
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
            if not (include := _INCLUDE.match(line)):
                continue
            places = (folder / include[1] for folder in (file.parent, csrc, csrc / "include"))
            header = next((place.resolve() for place in places if place.is_file()), None)
            if header is None:  # It is the system's.
                continue
            if not header.is_relative_to(csrc):
                yield f"{file}:{number}: {include[1]} is outside the library"
            elif (other := layer_of(header.relative_to(csrc))) and rank(other) > rank(own):
                yield f"{file}:{number}: {own}/ includes {include[1]}, but {other}/ is above it"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parents[1] / "csrc")) or 0)
