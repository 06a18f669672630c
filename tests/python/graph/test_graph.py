"""What users do with a Graph: import an ONNX model, call it, stream it, save it and pickle it."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import tensortach as tt
from onnx_graphs import (
    assert_within_1e5,
    cell,
    graph_model,
    normal_rows,
    parsed,
    text_model,
    two_heads,
)
from tensortach.backend import PRECISIONS
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.graph import sources

STATE = {"new_h": "h"}


def session(model):
    return onnxruntime.InferenceSession(model.SerializeToString())


def feed_of(rows):
    return {"x": normal_rows(rows, 40), "kind": np.arange(rows) % 5}


def test_a_number_fills_a_constant_input_that_has_axes():
    model = text_model("(float[n, 2] x, float[1, 2] gain) => (float[n, 2] y) { y = Mul(x, gain) }")
    x = normal_rows(3, 2)
    np.testing.assert_array_equal(tt.Graph.from_model(model, constants={"gain": 2})(x), 2 * x)


def test_a_graph_describes_itself():
    graph = tt.Graph.from_model(two_heads())
    assert graph.inputs == (("x", "float32", ("batch", 40)), ("kind", "int64", ("batch",)))
    assert [(y.name, y.dtype, y.shape) for y in graph.outputs] == [
        ("y", "float32", ("batch", 40)),
        ("best", "int64", ("batch",)),
    ]
    assert repr(graph) == "Graph(x: (batch, 40), kind: (batch,) -> y: (batch, 40), best: (batch,))"
    (dense,) = [line for line in str(graph).splitlines() if "dense" in line]
    assert dense.split() == [
        "dense",
        "add",
        "elu",
        "(batch,",
        "40)",
        "->",
        "(batch,",
        "40)",
        "make",
        "p",
    ]


@pytest.mark.usefixtures("each_backend")
def test_call_and_run_agree_with_onnx_runtime():
    graph = tt.Graph.from_model(two_heads())
    for rows in (1, 70, 0, 3):
        feed = feed_of(rows)
        y, best = session(two_heads()).run(None, feed)
        out = np.empty_like(y), np.empty_like(best)
        for results in (
            graph(*feed.values()),
            graph.run(feed),
            graph(*feed.values(), out=out),
            out,
        ):
            assert_within_1e5(results[0], y)
            np.testing.assert_array_equal(results[1], best)
    assert isinstance(graph.run(feed), list)


def test_shapes_and_constants():
    graph = tt.Graph.from_model(two_heads(), shapes={"x": (2, 40)}, constants={"kind": [4, 0]})
    assert graph.inputs == (("x", "float32", (2, 40)),)
    wanted = session(two_heads()).run(None, {"x": normal_rows(2, 40), "kind": np.array([4, 0])})
    assert_within_1e5(graph(normal_rows(2, 40))[0], wanted[0])


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("graph.run({'x': x})", "takes x, kind: 'kind' is missing"),
        ("graph.run({'x': x, 'kind': kind, 'z': x})", "'z' is not one of them"),
        ("graph.run([x, kind])", "a dict of arrays by name"),
        ("graph(x, kind, precision='int4')", "unknown precision 'int4'"),
        ("graph(x, kind + 5)", "make e.*index"),
        ("graph(x, kind, out=x.copy())", r"an array for each output \(y, best\)"),
        ("graph(x, kind, out=(x, kind.copy()))", r"out\[0\] must not share memory"),
        ("graph(x, kind, out=(x.copy(), x.copy()))", r"out\[1\] must be int64 of shape \(3,\)"),
        ("graph(np.ma.masked_less(x, 0), kind)", "masked"),
        ("graph.to('cuda')", "CPU only"),
        ("graph.cuda()", "CPU only"),
        ("graph.stream('half')", "unknown precision"),
        ("tt.Graph.from_model({})", "not dict"),
        ("tt.Graph.from_model(model, shapes=(1, 40))", "shapes= must be a dict"),
        ("tt.Graph.from_model(model, state={'y': 'z'})", "'z'"),
        ("tt.Graph.from_model(model, {'x': x})", "sample has no array for the input 'kind'"),
        ("tt.Graph.from_model(model, pooling='max')", "unknown pooling"),
        ("tt.Graph.from_model(model, pooling='cls')", "pooling needs a first output of shape"),
    ],
)
def test_bad_arguments_are_named(statement, message):
    model, feed = two_heads(), feed_of(3)
    graph = tt.Graph.from_model(model)
    before = graph.run(feed)[0]
    with pytest.raises(InputError, match=message):
        exec(statement, globals(), {"graph": graph, "model": model, **feed})
    np.testing.assert_array_equal(graph.run(feed)[0], before)


@pytest.mark.parametrize("wrong_at", [1, 3])
def test_an_import_that_is_wrong_at_one_size_is_refused(monkeypatch, wrong_at):
    run = sources.OnnxReference.run

    def skewed(self, feed):
        return [y * (1.01 if len(y) == wrong_at else 1) for y in run(self, feed)]

    monkeypatch.setattr(sources.OnnxReference, "run", skewed)
    with pytest.raises(
        UnsupportedModelError, match=f"output 'y', where batch is {wrong_at}.*0.99%"
    ):
        tt.Graph.from_model(graph_model(["y = Sin(x)"]))


def test_a_model_that_needs_positive_inputs_is_checked_on_them():
    graph = tt.Graph.from_model(graph_model(["r = Sqrt(x)", "y = Log(r)"]))
    assert_within_1e5(graph([[1, 4, 9, 16]]), np.log([[1, 2, 3, 4]]))


@pytest.mark.parametrize("pooling", ["mean", "cls"])
@pytest.mark.parametrize("has_mask", [True, False])
def test_pooling(pooling, has_mask):
    mask = ", int64[batch, length] attention_mask" * has_mask
    signature = f"(int64[batch, length] ids{mask}) => (float[batch, length, 6] tokens)"
    model = parsed(signature, "tokens = Gather(table, ids)", table=(9, 6))
    feed = {"ids": np.array([[1, 2, 3], [4, 5, 0]])}
    feed |= {"attention_mask": np.array([[1, 1, 1], [1, 1, 0]])} if has_mask else {}
    (tokens,) = session(model).run(None, feed)
    counts = [1, 1] if pooling == "cls" else [3, 2 if has_mask else 3]
    vectors = [row[:count].mean(axis=0) for row, count in zip(tokens, counts, strict=True)]
    (pooled,) = tt.Graph.from_model(model, pooling=pooling).run(feed)
    assert_within_1e5(pooled, vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    assert [output.name for output in model.graph.output] == ["tokens"]


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(
    ("precision", "error"), list(zip(PRECISIONS, (1e-5, 2e-3, 3e-2), strict=True))
)
def test_a_stream_follows_onnx_runtime_over_a_thousand_steps(precision, error):
    stream, peer = tt.Graph.from_model(cell(), state=STATE).stream(precision), session(cell())
    h, pairs = np.zeros((2, 32), np.float32), []
    for x in normal_rows(1000, 2, 3):
        y, h, z = peer.run(None, {"h": h, "x": x})
        pairs.append((stream(x)[0], y))
    ours, theirs = np.array(pairs)[-100:].swapaxes(0, 1)
    assert np.linalg.norm(ours - theirs) < error * np.linalg.norm(theirs)
    np.testing.assert_array_equal(stream(x)[1], z)


def test_call_and_run_still_take_and_give_the_state():
    graph, peer = tt.Graph.from_model(cell(), state=STATE), session(cell())
    assert [x.name for x in graph.inputs] == ["h", "x"]
    assert [y.name for y in graph.outputs] == ["y", "new_h", "z"]
    assert graph.state == STATE
    assert "new_h, feeds h" in str(graph)
    for rows in (4, 1):
        feed = {"h": normal_rows(rows, 32), "x": normal_rows(rows, 3)}
        wanted = peer.run(None, feed)
        out = tuple(map(np.empty_like, wanted))
        for results in (graph.run(feed), graph(*feed.values(), out=out), out):
            for ours, theirs in zip(results, wanted, strict=True):
                assert_within_1e5(ours, theirs)
    with pytest.raises(InputError, match=r"'x' has shape \(2, 3\).*make \(1, 3\)"):
        graph(feed["h"], normal_rows(2, 3))


def test_a_state_can_be_read_set_copied_and_reset():
    graph, x = tt.Graph.from_model(cell(), state=STATE), normal_rows(2, 3)
    stream = graph.stream()
    first = stream(x)[0].copy()
    saved, twin = stream.state, copy.deepcopy(stream)
    assert saved["h"].shape == (2, 32)
    second = stream(x)[0].copy()
    assert (first != second).all()
    np.testing.assert_array_equal(twin(x)[0], second)
    stream.state = saved
    np.testing.assert_array_equal(stream(x)[0], second)
    with pytest.raises(InputError, match=r"state 'h' has shape \(2, 3\)"):
        stream.state = {"h": x}
    with pytest.raises(InputError, match="state"):
        stream(x[:1])
    stream.state = [saved["h"][:1]]
    assert_within_1e5(stream(x[:1])[0], second[:1])
    stream.reset()
    np.testing.assert_array_equal(stream(x)[0], first)


def test_a_nan_stays_in_its_stream_until_a_reset():
    graph, x = tt.Graph.from_model(cell(), state=STATE), normal_rows(2, 3)
    stream, other = graph.stream(), graph.stream()
    stream(x * [[np.nan], [1]])
    assert np.isnan(stream(x)[0]).tolist() == [[True, True], [False, False]]
    stream.reset()
    np.testing.assert_array_equal(stream(x)[0], other(x)[0])


def test_threads_share_a_graph():
    plain, stateful = tt.Graph.from_model(two_heads()), tt.Graph.from_model(cell(), state=STATE)

    def work(rows):
        stream, h, results = stateful.stream(), np.zeros((rows, 32), np.float32), []
        for x in normal_rows(20, rows, 3):
            y, h, _ = stateful(h, x)
            results += [y.copy(), stream(x)[0].copy(), plain.run(feed_of(rows))[0].copy()]
        return np.concatenate(results, axis=1).tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 9))) == list(map(work, range(1, 9)))


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_file_and_a_pickle_give_the_same_bits(tmp_path, precision):
    graph = tt.Graph.from_model(cell(), state=STATE)
    feed = {"h": normal_rows(5, 32), "x": normal_rows(5, 3)}
    graph.save(path := tmp_path / "graph.safetensors", precision)
    for twin in (tt.Graph.load(path), tt.Graph.from_model(path), pickle.loads(pickle.dumps(graph))):
        assert (twin.inputs, twin.outputs, twin.state) == (graph.inputs, graph.outputs, STATE)
        for ours, theirs in zip(twin.run(feed, precision), graph.run(feed, precision), strict=True):
            assert ours.tobytes() == theirs.tobytes()
    weights = 32 * 32 + 32 * 2
    stored = sum(array.nbytes for array in tt.Graph.load(path)._program.constants.values())
    assert stored < (weights + 200) * np.dtype(precision).itemsize + 600
    with pytest.raises(InputError, match=r"holds a graph.*Graph\.load"):
        tt.MLP.load(path)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_an_mlp_and_its_file_are_graphs(tmp_path, precision):
    mlp, x = tt.MLP([5, 40, 3]), normal_rows(7, 5)
    mlp.save(tmp_path / "mlp.safetensors", precision)
    for graph in (tt.Graph.from_model(mlp), tt.Graph.load(tmp_path / "mlp.safetensors")):
        assert repr(graph) == "Graph(x: (batch, 5) -> y: (batch, 3))"
        assert_within_1e5(graph(x, precision=precision), mlp(x, precision))


def test_loading_a_graph_imports_no_importer(tmp_path):
    tt.Graph.from_model(two_heads()).save(tmp_path / "graph.safetensors")
    script = (
        "import sys, tensortach\n"
        "assert not [name for name in sys.modules if 'graph' in name and 'tensortach' in name]\n"
        "tensortach.Graph.load('graph.safetensors')([[0] * 40], [1])\n"
        "assert not {'onnx', 'onnxruntime', 'tensortach.graph.builder'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
