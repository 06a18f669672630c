"""Graph files of version 1 keep opening, and Python and C accept and refuse the same ones."""

import copy
import ctypes
import json
import random

import numpy as np
import pytest

import tensortach as tt
from model_files import fixture, joined, mutated, split
from programs import encoder_reference, filter_reference
from tensortach.backend import c_library
from tensortach.base.errors import InputError
from tensortach.model_file.graph import read_graph

FILES = [fixture(f"graph-{name}") for name in ("float32", "int8", "state")]
IDS, PADDING = np.array([[1, 9, 9, 0], [3, 3, 2, 7]]), np.arange(8).reshape(2, 4) > 5


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.safetensors"


@pytest.fixture
def refusal_by_c(core):
    """The C reader's message for a file, or None if it loads."""
    c = ctypes.CDLL(str(c_library.folder() / "lib/libtensortach.so.0"))
    c.tach_last_error.restype, c.tach_memory_in_use.restype = ctypes.c_char_p, ctypes.c_size_t

    def load(path):
        graph = ctypes.c_void_p()
        status = c.tach_graph_load(bytes(path), 0, ctypes.byref(graph))
        c.tach_graph_free(graph)
        assert c.tach_memory_in_use() == 0
        return c.tach_last_error().decode(errors="replace") if status else None

    return load


def edited(file, edit):
    """The file's content, after `edit` has changed its description in place."""
    header, data = split(file.read_bytes())
    header = json.loads(header)
    edit(description := json.loads(header["__metadata__"]["tensortach.graph"]))
    header["__metadata__"]["tensortach.graph"] = json.dumps(description)
    return joined(header, data)


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(("file", "error"), [(FILES[0], 1e-5), (FILES[1], 2e-2)])
def test_the_encoders_of_version_1(file, error):
    scores, counts = tt.Graph.load(file)(IDS, PADDING)
    wanted_scores, wanted_counts = encoder_reference(IDS, PADDING)
    np.testing.assert_allclose(scores, wanted_scores, rtol=error, atol=error)
    np.testing.assert_array_equal(counts, wanted_counts)


@pytest.mark.usefixtures("each_backend")
def test_the_stream_of_version_1():
    graph, x = tt.Graph.load(FILES[2]), np.random.default_rng(0).standard_normal((6, 3))
    assert graph.state == {"new_history": "history", "new_h": "h", "new_c": "c"}
    stream = graph.stream()
    stream(x[:4])
    for ours, wanted in zip(stream(x[4:]), filter_reference(x), strict=True):
        np.testing.assert_allclose(ours, wanted[4:], atol=1e-3)


@pytest.mark.parametrize("file", FILES)
def test_saving_again_changes_no_byte(file, path):
    tt.Graph.load(file).save(path)
    assert path.read_bytes() == file.read_bytes()


def test_a_weight_beyond_float16_replaces_no_file(path):
    path.write_bytes(b"earlier")
    graph = tt.Graph.from_model(tt.MLP.from_weights([[[7e4]]], [[0]], ["identity"]))
    with pytest.raises(InputError, match="layer 0 has a weight of 70000"):
        graph.save(path, "float16")
    assert path.read_bytes() == b"earlier"


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("g['nodes'].reverse()", "out of order or form a cycle"),
        ("g['nodes'][0][0] = 'loop'", "unknown"),
        ("g['nodes'][5][3][0][2][2] = 5", "wrong shape"),
        ("g['nodes'][6][2][0][2][1] = 5", "shape|fit"),
        ("g['nodes'][3][5][3] = 'arctan'", "unknown operation 'arctan'"),
        ("g['nodes'][3][5][4] = 3", "arguments that come before it"),
        ("g['nodes'][4][4][0] = 0", "is not a constant"),
        ("g['nodes'][4][3][0][0] = 0", "which is an input or a constant"),
        ("g['nodes'].pop(-3)", "no node writes the output 'scores'"),
        ("g['inputs'].pop()", "not listed"),
        ("g['tensors'][2][2] = [2**40, 2]", r"2\^40"),
        ("g['sizes'][0][1] = [40]", "size|entry"),
        ("g['axes'] *= 9", "16"),
        ("del g['states']", "keys|description|graph"),
    ],
)
def test_both_name_the_fault(refusal_by_c, path, statement, cause):
    path.write_bytes(edited(FILES[0], lambda g: exec(statement, {"g": g})))
    with pytest.raises(InputError, match=f"cannot load {path}: .*({cause})"):
        tt.Graph.load(path)
    assert refusal_by_c(path)


def places(value):
    for key, item in enumerate(value) if isinstance(value, list) else value.items():
        yield value, key
        if isinstance(item, list):
            yield from places(item)


def change_a_value(description, chance):
    """Keeps the JSON whole, so that most changes reach the checks of the graph."""
    found = list(places(description))
    (holder, key), (other, other_key) = chance.choice(found), chance.choice(found)
    old = holder[key]
    alike = [h[k] for h, k in found if type(h[k]) is type(old)]
    oddities = [None, -1, 0, 1, 2**40, 2**40 + 1, [0], [], "", 1.0, True, "a\0"]
    near = old + chance.choice([-1, 1]) if type(old) is int else chance.choice(alike)
    choice = chance.choice(
        [near, near, chance.choice(alike), other[other_key], chance.choice(oddities)]
    )
    holder[key] = copy.deepcopy(choice)
    if isinstance(holder, list) and chance.random() < 0.1:
        holder[key : key + 1] = chance.choice([[], [old, old]])


def test_they_agree_on_mutated_files(refusal_by_c, path):
    chance, count, accepted = random.Random(0), 2500, 0
    for _ in range(count):
        file = chance.choice(FILES)
        if chance.random() < 0.3:
            content = mutated(file.read_bytes(), chance)
        else:
            content = edited(file, lambda description: change_a_value(description, chance))
        path.unlink(missing_ok=True)  # Overwriting makes some file systems wait for the disk.
        path.write_bytes(content)
        try:
            read_graph(path)
        except InputError as error:
            assert refusal_by_c(path), (error, content)  # noqa: PT017
        else:
            assert refusal_by_c(path) is None, content
            accepted += 1
    assert 0.1 < accepted / count < 0.9
