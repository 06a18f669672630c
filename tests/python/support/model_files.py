"""Model files taken apart and put together, and the C library's view of them."""

import ctypes
import json
import re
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


SNIPPETS = [
    *(bytes([byte]) for byte in b'{}[],:"\\ \t\n\r\x0c\x00\x7f\xff-+.eE0129'),
    *rb'null true NaN {} [] "" 1e0 \u0000 \u0031 \ud800 \\u0000 \\udc00 \" \/ \x F32 F16'.split(),
    *(b"\xc3\xa9", b"\xed\xa0\x80", b"\xf0\x9f\x90\x88", b"\xf4\x90\x80\x80", b"\xe0\x80\x80"),
    *(b"9" * 19, b'"__metadata__":{},', b'"a":"b",', b'"shape":[2],', b'"tensortach.task":"",'),
]


def mutated(content, chance):
    header, data = split(content)
    if chance.random() < 0.15:
        at = chance.randrange(len(data))
        return joined(
            header, data[:at] + chance.choice([b"\xff\xff", b"\x80\x7f"]) + data[at + 2 :]
        )
    tokens = re.findall(rb"\w+|.", header, re.DOTALL)
    for _ in range(chance.choice([1, 1, 1, 2])):
        at = chance.randrange(len(tokens))
        new = chance.choice([chance.choice(SNIPPETS), chance.choice(tokens), b" ", b""])
        tokens[at : at + chance.choice([0, 0, 1, 1, 4])] = [new]
    return joined(b"".join(tokens), data)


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
