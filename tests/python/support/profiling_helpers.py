import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
C_BUILD = Path(os.environ.get("TESTED_BUILD", ROOT / "build/dev"), "tests/c")


def built(name):
    """A file that `make build` makes. CI has every one."""
    if not (C_BUILD / name).exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"make build has not made {name}")
    return C_BUILD / name


def calls_by_path(profiler):
    found, waiting = {}, [(node.name, node) for node in profiler.tree()]
    while waiting:
        path, node = waiting.pop()
        found[path] = node.calls
        waiting += [(f"{path}/{child.name}", child) for child in node.children]
    return found


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)
