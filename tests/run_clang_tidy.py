"""Runs clang-tidy on each file of a build, except those that have passed with the same content.

usage: run_clang_tidy.py BUILD_FOLDER JOBS

A pass is remembered under a hash of clang-tidy's version and settings, the compile command, and
every file that the compiler reads. All clones share the cache, which may be deleted at any time.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensortach/clang-tidy"


def portable_hash(content: bytes) -> str:
    return hashlib.sha256(content.replace(os.fsencode(ROOT), b"")).hexdigest()


@functools.cache
def file_hash(path: Path) -> str:
    return portable_hash(path.read_bytes())


def inputs_of(unit: dict[str, str]) -> list[str]:
    """A unit's compile command, and the hash of each file that the compiler reads for it."""
    words = shlex.split(unit["command"])
    del words[words.index("-o") : words.index("-o") + 2]
    rule = subprocess.check_output([*words, "-M"], cwd=unit["directory"], text=True)
    files = (name.replace("\\ ", " ") for name in re.findall(r"(?:\\ |[^\s\\])+", rule)[1:])
    return [unit["command"], *(file_hash(Path(unit["directory"], name)) for name in files)]


def main(build_folder: Path, jobs: int) -> None:
    units_by_file: dict[Path, list[dict[str, str]]] = {}
    for unit in json.loads((build_folder / "compile_commands.json").read_text()):
        path = Path(unit["file"])
        # The kernels are left to nvcc's warnings and GCC's: their flags there are not clang's.
        if path.suffix != ".cu" and path != build_folder.resolve() / "cuda/images.c":
            units_by_file.setdefault(path, []).append(unit)
    tidy = ["clang-tidy", "--quiet", "-p", str(build_folder)]
    version = subprocess.check_output([*tidy, "--version"], text=True)
    CACHE.mkdir(parents=True, exist_ok=True)

    def check(path: Path) -> str:
        settings = [folder / ".clang-tidy" for folder in path.parents]
        inputs = [version, *(file_hash(file) for file in settings if file.exists())]
        inputs += [line for unit in units_by_file[path] for line in inputs_of(unit)]
        passed = CACHE / portable_hash("\n".join(inputs).encode())
        if passed.exists():
            return "unchanged"
        done = subprocess.run([*tidy, path], capture_output=True, text=True)
        if done.returncode:
            print(done.stdout, done.stderr, flush=True)
            return "failed"
        passed.touch()
        return "passed"

    # C++ takes longest, so it starts first.
    paths = sorted(units_by_file, key=lambda path: (path.suffix == ".c", path))
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(check, paths))
    counts = (f"{results.count(kind)} {kind}" for kind in ("passed", "unchanged", "failed"))
    print("clang-tidy:", ", ".join(counts))
    sys.exit("failed" in results)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
