"""The adapters and the graphs that they are given, in this process."""

import numpy as np
import onnx
import pytest
from onnx import helper

import tensortach as tt
from onnx_graphs import graph_model, normal_rows
from race_helpers import quick_race
from tensortach.backend import ACTIVATIONS
from tensortach.base.errors import UnsupportedModelError
from tensortach.models.loading import load_model
from tensortach.models.onnx_rewrite import ConversionTarget
from tensortach.results.statistics import relative_error
from tensortach.runtimes import RUNTIMES
from tensortach.runtimes.adapter import Setup
from tensortach.runtimes.threads import Pools

MLP = tt.MLP([9, *[16] * len(ACTIVATIONS)], ACTIVATIONS)


def session_of(source, name, precision, folder, batch_size=4):
    """A loaded session, and a batch of generated rows for it."""
    if isinstance(source, onnx.ModelProto):
        onnx.save(source, folder / "source.onnx")
        source = folder / "source.onnx"
    loaded, runtime, setup = load_model(source), RUNTIMES[name], Setup(precision)
    form = runtime.format_for(loaded.native_format)
    model = loaded.as_format(form, ConversionTarget(loaded.rows, batch_size, folder))
    if convert := runtime.converters.get(precision):
        model = convert(model, setup, loaded.rows, batch_size)
    return runtime.load(model, setup), loaded.rows.batch(batch_size)


def outputs_of(session, feed):
    function, arguments = session.bind(feed)
    with session.running():
        return session.outputs(function(*arguments))


def installed(name):
    return pytest.importorskip(name) and name


@pytest.mark.parametrize("name", ["tensortach", "onnxruntime", "openvino", "torch", "numpy"])
def test_every_runtime_computes_every_activation_in_float32(name, tmp_path):
    session, feed = session_of(MLP, installed(name), "float32", tmp_path)
    original = feed["x"].copy()
    # bfloat16, which OpenVINO prefers where the CPU has it, would be a hundred times further off.
    assert relative_error(outputs_of(session, feed)[0], MLP.forward(original)) < 1e-5
    np.testing.assert_array_equal(feed["x"], original)
    with Pools().all_limited(2), session.running():
        settings = session.read_back()
    assert (settings.precision, settings.threads, settings.device) == ("float32", 1, "cpu")


def test_our_timed_call_is_the_users_own(tmp_path):
    session, feed = session_of(MLP, "tensortach", "int8", tmp_path)
    function, (x, precision) = session.bind(feed)
    assert (function, precision) == (MLP.forward, "int8")
    np.testing.assert_array_equal(x, feed["x"])


def test_onnx_runtimes_int8_is_really_quantized(tmp_path):
    mlp = tt.MLP([64, 32, 8], ["relu", "identity"])
    session, feed = session_of(mlp, "onnxruntime", "int8", tmp_path)
    assert session.read_back().precision == "int8"
    assert 1e-4 < relative_error(outputs_of(session, feed)[0], mlp.forward(feed["x"])) < 0.05

    quantized = onnx.load(tmp_path / "model.dynamic.onnx")
    (tmp_path / "again").mkdir()
    as_it_is, _ = session_of(quantized, "onnxruntime", "float32", tmp_path / "again")
    assert as_it_is.read_back().precision == "int8"


def test_a_graph_with_nothing_to_quantize_has_no_int8_row(tmp_path):
    with pytest.raises(UnsupportedModelError, match="no product to convert"):
        session_of(graph_model(["y = Relu(x)"]), "onnxruntime", "int8", tmp_path)


def test_a_label_tail_is_not_run_and_openvino_names_what_it_lacks(tmp_path):
    from skl2onnx import to_onnx
    from sklearn.linear_model import LogisticRegression

    x = normal_rows(40, 3)
    estimator = LogisticRegression().fit(x, np.array(["cat", "dog"])[(x[:, 0] > 0) * 1])
    source = to_onnx(estimator, x[:1])
    session, feed = session_of(source, "onnxruntime", "float32", tmp_path)
    (scores,) = outputs_of(session, feed)
    np.testing.assert_allclose(scores, estimator.predict_proba(feed["X"]), atol=1e-5)
    assert "ZipMap" not in {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    with pytest.raises(UnsupportedModelError, match=r"lacks the operators .*LinearClassifier"):
        session_of(source, installed("openvino"), "float32", tmp_path)


def test_a_graph_that_gives_only_labels_is_raced_on_its_scores(tmp_path):
    source = graph_model(["s = MatMul(x, w)", "y = ArgMax<axis=1>(s)"], w=(4, 3))
    assert outputs_of(*session_of(source, "onnxruntime", "float32", tmp_path))[0].shape == (4, 3)


def test_a_fixed_batch_is_rewritten(tmp_path):
    lines = ["r = Reshape(x, target)", "y = MatMul(r, w)"]
    source = graph_model(lines, shape=(1, 2, 3), target=[1, -1], w=(6, 5))
    session, feed = session_of(source, "onnxruntime", "float32", tmp_path)
    weights = onnx.numpy_helper.to_array(source.graph.initializer[1])
    expected = feed["x"].reshape(4, 6) @ weights
    np.testing.assert_allclose(outputs_of(session, feed)[0], expected, atol=1e-5)


@pytest.mark.parametrize("line", ["y = Reshape(x, target)", "y = Softmax<axis=0>(x)"])
def test_a_rewrite_that_breaks_or_changes_the_model_is_refused(line, tmp_path):
    source = graph_model([line], shape=(1, 6), target=[2, 3])
    with pytest.raises(UnsupportedModelError, match="use --batch-size 1"):
        session_of(source, "onnxruntime", "float32", tmp_path)


@pytest.mark.parametrize("name", ["onnxruntime", "openvino"])
def test_generated_inputs_are_valid_for_a_text_model(name, tmp_path):
    lines = [
        "words = Gather(table, input_ids)",
        "kinds = Gather(table, token_type_ids)",
        "mask = Cast<to=1>(attention_mask)",
        "gate = Unsqueeze(mask, last)",
        "both = Add(words, kinds)",
        "y = Mul(both, gate)",
    ]
    source = graph_model(lines, table=(7, 8), last=[2])
    del source.graph.input[:]
    for key in ("input_ids", "token_type_ids", "attention_mask"):
        value = helper.make_tensor_value_info(key, onnx.TensorProto.INT64, ["batch", "tokens"])
        source.graph.input.append(value)
    session, feed = session_of(source, installed(name), "float32", tmp_path)
    assert {key: set(array.flat) for key, array in feed.items()} == {
        "input_ids": set(range(7)),
        "token_type_ids": {0},
        "attention_mask": {1},
    }
    assert outputs_of(session, feed)[0].shape == (4, 32, 8)


def test_openvinos_int8_is_real_and_a_dynamic_file_is_read_back_as_float32(tmp_path):
    mlp = tt.MLP([784, 128, 64, 10], ["relu", "relu", "identity"])
    session, feed = session_of(mlp, installed("openvino"), "int8", tmp_path, batch_size=1)
    assert session.read_back().precision == "int8"
    assert 1e-4 < relative_error(outputs_of(session, feed)[0], mlp.forward(feed["x"])) < 0.1
    session_of(mlp, "onnxruntime", "int8", tmp_path)
    dynamic = RUNTIMES["openvino"].load(tmp_path / "model.dynamic.onnx", Setup())
    assert dynamic.read_back().precision == "float32"


def test_our_threads_are_set_read_back_and_restored():
    before = tt.get_num_threads()
    session = RUNTIMES["tensortach"].load(MLP, Setup(threads=before % 2 + 1))
    with session.running():
        assert session.read_back().threads == before % 2 + 1
    assert tt.get_num_threads() == before


@pytest.mark.parametrize("shape", [(1, 4), (1, 15)], ids=["at load", "in a call"])
def test_openvinos_errors_give_the_cause_without_its_source(shape, tmp_path):
    onnx.save(graph_model(["y = Reshape(x, s)"], shape, s=[3, 5]), path := tmp_path / "model.onnx")
    runtime = RUNTIMES[installed("openvino")]
    with pytest.raises((UnsupportedModelError, RuntimeError), match=r"shape.*1.4") as caught:
        outputs_of(runtime.load(path, Setup()), {"x": normal_rows(1, 4)})
    assert not any(text in str(caught.value) for text in ("src/", "::", "Check '", "\n"))


def test_onnx_runtime_runs_a_convolution_among_products_at_int8(tmp_path):
    """Such a model is quantized dynamically, and old releases lack that ConvInteger kernel."""
    lines = ["c = Conv(x, w)", "p = Flatten(c)", "h = MatMul(p, a)", "y = MatMul(h, b)"]
    model = graph_model(lines, (1, 2, 4, 4), w=(3, 2, 3, 3), a=(12, 8), b=(8, 4))
    onnx.save(model, tmp_path / "conv.onnx")
    record = quick_race(tmp_path / "conv.onnx", runtimes=["onnxruntime"], precisions=["int8"])
    rows = {row["name"]: (row["status"], row["reason"]) for row in record["measurements"]}
    assert rows["onnxruntime int8"] == ("ok", None)
