"""Model files taken apart and put together, and the C library's view of them."""

import ctypes
import json
from pathlib import Path

import numpy as np

from tensortach.backend import PRECISIONS, c_library

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"


def fixture(precision):
    """Written by version 1 of the format. These must always open, so never write them again."""
    return FIXTURES / f"version-1-{precision}.safetensors"


def split(content):
    """The header's text, and the data."""
    end = 8 + int.from_bytes(content[:8], "little")
    return content[8:end], content[end:]


def joined(header, data):
    header = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(header).to_bytes(8, "little") + header + data


class RefusedByC(Exception):
    pass


class CReader:
    """The installed shared library."""

    def __init__(self):
        self._c = c = ctypes.CDLL(str(c_library.folder() / "lib/libtensortach.so.0"))
        c.tach_last_error.restype = c.tach_mlp_label.restype = ctypes.c_char_p
        c.tach_memory_in_use.restype = ctypes.c_size_t

    def run(self, path, x=None, precision="float32"):
        """The outputs and the labels. Without x, for a row of ones."""
        c, mlp, ws = self._c, ctypes.c_void_p(), ctypes.c_void_p()
        try:
            self._check(
                c.tach_mlp_load(bytes(path), PRECISIONS.index(precision), ctypes.byref(mlp))
            )
            x = np.ones((1, c.tach_mlp_input_size(mlp)), np.float32) if x is None else x
            y = np.empty((len(x), c.tach_mlp_output_size(mlp)), np.float32)
            self._check(c.tach_workspace_create(mlp, ctypes.c_size_t(0), ctypes.byref(ws)))
            self._check(c.tach_mlp_forward(mlp, ws, x.ctypes, ctypes.c_size_t(len(x)), y.ctypes))
            labels = [c.tach_mlp_label(mlp, ctypes.c_size_t(i)) for i in range(y.shape[1] + 2)]
            return y, [label.decode() for label in labels if label is not None]
        finally:
            c.tach_workspace_free(ws)
            c.tach_mlp_free(mlp)
            assert c.tach_memory_in_use() == 0

    def _check(self, status):
        if status != 0:
            raise RefusedByC(self._c.tach_last_error().decode(errors="replace"))
