"""Finds out which files of a copy were read, from their access times.

The kernel sets these whoever reads a file: Python, compiled code or a child process.
"""

import os
from collections.abc import Iterable
from pathlib import Path


class ReadWatch:
    """Where the file system keeps no access times, every watched file counts as read."""

    def __init__(self, copy: Path) -> None:
        self._copy = copy
        probe = copy.with_name("probe")
        probe.write_text("probe")
        self.watch([probe])
        probe.read_text()
        self._is_reliable = probe.stat().st_atime > 0

    def watch(self, names: Iterable[str | Path]) -> None:
        for path in (self._copy / name for name in names):
            if path.is_file() and path.resolve() == path:
                os.utime(path, ns=(0, path.stat().st_mtime_ns))

    def read(self, names: Iterable[str]) -> list[str]:
        """Return the files that may have been read since they were watched. Any link may have."""
        return [
            name
            for name in names
            if (path := self._copy / name).is_symlink()
            or (path.is_file() and (path.stat().st_atime > 0 or not self._is_reliable))
        ]
