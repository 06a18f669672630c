"""Python and C accept the same model files, compute the same from them, and refuse the rest."""

import json
import os
import random
import re

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import tensortach as tt
from model_files import CReader, RefusedByC, fixture, joined, mutated, split
from tensortach.backend import ACTIVATIONS, PRECISIONS
from tensortach.base.errors import InputError

CONTENT = fixture("int8").read_bytes()
HEADER, DATA = split(CONTENT)
LABELS = ["cat", 'café "🐈"', ""]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def c(core):
    return CReader()


def replaced(old, new):
    assert old in HEADER
    return joined(HEADER.replace(old, new, 1), DATA)


def with_metadata(**fields):
    header = json.loads(HEADER)
    header["__metadata__"] |= {f"tensortach.{key}": value for key, value in fields.items()}
    return joined(header, DATA)


def assert_both_refuse(c, path, cause):
    with pytest.raises(InputError, match=re.escape(cause)) as in_python:
        tt.MLP.load(path)
    with pytest.raises(RefusedByC, match=re.escape(cause)) as in_c:
        c.run(path)
    assert str(path) in str(in_python.value)
    assert str(path) in str(in_c.value)


@pytest.mark.parametrize("stored", PRECISIONS)
def test_both_compute_the_same_bits(c, path, stored):
    mlp = tt.MLP([37, 70, 19, 16, 1, 33, 5, 8, 10, 9, 6], ACTIVATIONS)
    mlp.biases = [np.linspace(-1, 1, size) for size in mlp.layer_sizes[1:]]
    mlp.save(path, stored)
    x = np.random.default_rng(0).standard_normal((5, 37), np.float32)
    assert c.run(path, x, stored)[0].tobytes() == mlp(x, stored).tobytes()
    for precision in PRECISIONS:
        assert c.run(path, x, precision)[0].tobytes() == tt.MLP.load(path)(x, precision).tobytes()


def test_c_reads_every_half(c, path):
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    weights = halves[np.isfinite(halves)][None]
    tt.MLP.from_weights([weights], [np.zeros(weights.size)], ["identity"]).save(path, "float16")
    np.testing.assert_array_equal(c.run(path)[0], weights)


def test_the_deepest_model(c, path):
    tt.MLP.from_weights([[[1]]] * 1024, [[1]] * 1024, ["relu"] * 1024).save(path, "int8")
    assert c.run(path)[0] == tt.MLP.load(path)([1]) == 1025


def test_a_file_that_other_tools_saved_again(c, path):
    expected = c.run(fixture("int8"))[0]
    with safe_open(fixture("int8"), "numpy") as file:
        metadata = file.metadata() | {"format": "pt", "version": "7", "é\0" * 99: '{"a": [\n'}
    save_file(load_file(fixture("int8")), path, metadata)
    reordered = {k: dict(reversed(v.items())) for k, v in reversed(json.loads(HEADER).items())}
    spaced = json.dumps(reordered, indent="\t").replace("layers", "l\\u0061yers").encode()
    for content in (path.read_bytes(), joined(spaced, DATA)):
        path.write_bytes(content)
        assert c.run(path)[1] == LABELS
        assert (
            c.run(path)[0].tobytes() == tt.MLP.load(path)([1] * 4).tobytes() == expected.tobytes()
        )


@pytest.mark.parametrize("labels", [["-3", "0", "7"], ["0.5", "1e+20", "2"], ["true"] * 3])
def test_c_gives_other_labels_as_they_are_spelled(c, path, labels):
    path.write_bytes(with_metadata(labels=f"[ {' , '.join(labels)} ]"))
    assert c.run(path)[1] == labels


REFUSALS = [
    (b"", "empty"),
    (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    (CONTENT[:100], "cut off, within its header"),
    (CONTENT[:-3], "cut off, 3 bytes short"),
    (CONTENT + b"\r\n", "2 bytes follow"),
    (b"\x08\x09\x12\x07pytorch\x1a", "make one with tensortach convert"),
    ((2**24 + 1).to_bytes(8, "little") + b"{", "limit of 16 MiB"),
    (joined(b'{"a":' + b"[" * 10**6, b""), "not the JSON"),
    (replaced(b"[4,2]", b"[4.0,2]"), "not the JSON"),
    (replaced(b"[0,8]", b"[-0,8]"), "not the JSON"),
    (replaced(b"[0,8]", b"[18446744073709551616,8]"), "not the JSON"),
    (replaced(b'"mlp"', b'"mlp","note":"\\ud800"'), "not the JSON"),
    (replaced(b'"mlp"', b'"mlp","note":"\xc0\xaf"'), "not the JSON"),
    (replaced(b'"mlp"', b'"mlp","tensortach.format":"mlp"'), "tensortach.format twice"),
    (replaced(b"[4,2]", b"[4294967296,4294967296]"), "two axes, of 1 to 2^28"),
    (replaced(b"[4,2]", b"[268435456,2]"), "do not fit its shape"),
    (replaced(b"[2,3]", b"[3,2]"), "takes 3 inputs, but the layer before it gives 2"),
    (replaced(b"[8,16]", b"[0,8]"), "overlap or leave a gap"),
    (replaced(b"I8", b"BF16"), "layers.0.weights is BF16"),
    (replaced(b"0.scale", b"0.bias"), "'layers.0.bias' twice"),
    (replaced(b"0.scale", b"00.scale"), "'layers.00.scale' belongs to none"),
    (joined(HEADER, b"\xff" * 4 + DATA[4:]), "NaN"),
    (with_metadata(format="other"), "does not describe an MLP"),
    (with_metadata(version="2", activations="new"), "format version 2"),
    (with_metadata(activations="relu,selu"), "unknown activation 'selu'"),
    (with_metadata(activations="relu,softmax\0"), "unknown activation"),
    (with_metadata(activations="relu,relu,relu"), "layers.2.weights is missing"),
    (with_metadata(activations=",".join(["relu"] * 1025)), "limit of 1,024 layers"),
    (with_metadata(task="regression"), "its task is not classification"),
    *(
        (with_metadata(labels=labels), "its labels must be a list of 3")
        for labels in ("", "[1,2]", '[1,2,"3"]', "[1,2,NaN]", "[1,2,true]", '["","","\\u0000"]')
    ),
]


@pytest.mark.parametrize(("content", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_both_name_the_cause(c, path, content, cause):
    path.write_bytes(content)
    assert_both_refuse(c, path, cause)


def test_what_is_no_model_file(c, path):
    assert_both_refuse(c, path, "No such file")
    assert_both_refuse(c, path.parent, "it is a folder")
    tt.nn.Sequential(tt.Linear(2, 2)).save(path)
    assert_both_refuse(c, path, "MLP.from_model(module)")
    os.truncate(path, 2**32 + 1)
    assert_both_refuse(c, path, "limit of 4 GiB")
    path.unlink()
    os.mkfifo(path)
    assert_both_refuse(c, path, "not a regular file")


def test_they_agree_on_mutated_files(c, path):
    chance = random.Random(0)
    originals = [fixture(precision).read_bytes() for precision in PRECISIONS]
    originals += [with_metadata(labels=text) for text in ("[-1,2.5,3e1]", "[true,false,true]")]
    count, accepted = 5000, 0
    for _ in range(count):
        path.unlink(missing_ok=True)  # Overwriting makes some file systems wait for the disk.
        path.write_bytes(content := mutated(chance.choice(originals), chance))
        try:
            y, labels = c.run(path)
        except RefusedByC:
            with pytest.raises(InputError, match=r"\Acannot load .*\Z"):
                print(tt.MLP.load(path), "was accepted from", content)
            continue
        mlp = tt.MLP.load(path)
        assert mlp([1] * 4).tobytes() == y.tobytes(), content
        known = [] if mlp._readout.labels is None else mlp._readout.labels.tolist()
        is_text = all(isinstance(label, str) for label in known)
        assert known == (labels if is_text else list(map(json.loads, labels))), content
        accepted += 1
    assert 0.1 < accepted / count < 0.9
